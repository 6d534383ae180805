"""One declaration for each page: its typed columns and where its rows come from."""

from cudainfo.pages.declaration import Column, Page, Style
from cudainfo.pages.hardware import DEVICES, SMS
from cudainfo.pages.lanes import LANES
from cudainfo.pages.launches import BLOCKS, GRIDS
from cudainfo.pages.program import CONTEXTS, FUNCTIONS, MODULES
from cudainfo.pages.warps import WARPS

PAGES = {page.name: page for page in (DEVICES, SMS, CONTEXTS, MODULES, FUNCTIONS, GRIDS, BLOCKS, WARPS, LANES)}

__all__ = ["PAGES", "Column", "Page", "Style"]
