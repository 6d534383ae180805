"""One declaration for each page: its typed columns and where its rows come from."""

from cudainfo.pages.allocations import ALLOCATIONS
from cudainfo.pages.arguments import ARGUMENTS
from cudainfo.pages.collectives import COLLECTIVES
from cudainfo.pages.declaration import Column, Page, Style
from cudainfo.pages.disassembly import DISASSEMBLE
from cudainfo.pages.grids import BLOCKS, GRIDS
from cudainfo.pages.hardware import DEVICES, SMS
from cudainfo.pages.lanes import LANES
from cudainfo.pages.modules import CONTEXTS, FUNCTIONS, MODULES
from cudainfo.pages.registers import REGISTERS
from cudainfo.pages.tensors import TENSORS
from cudainfo.pages.textures import ARRAYS, SURFACES, TEXTURES
from cudainfo.pages.warps import WARPS

STATE_PAGES = {page.name: page for page in (DEVICES, SMS, CONTEXTS, MODULES, FUNCTIONS, GRIDS, BLOCKS, WARPS, LANES)}
RESOURCE_PAGES = {page.name: page for page in (ALLOCATIONS, TENSORS, ARRAYS, TEXTURES, SURFACES)}
"""These need a record of the program's driver calls."""
CODE_PAGES = {page.name: page for page in (ARGUMENTS, REGISTERS, DISASSEMBLE)}
PAGES = STATE_PAGES | RESOURCE_PAGES | {COLLECTIVES.name: COLLECTIVES} | CODE_PAGES

__all__ = ["PAGES", "RESOURCE_PAGES", "STATE_PAGES", "Column", "Page", "Style"]
