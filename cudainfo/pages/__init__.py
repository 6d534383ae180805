"""One declaration for each page: its typed columns and where its rows come from."""

from importlib import import_module

from cudainfo.pages.declaration import Column, Page, Style
from cudainfo.support.lazy import LazyMapping

# The file that declares each page, under its name in capitals.
_OF_STATE = {
    **dict.fromkeys(("devices", "sms"), "hardware"),
    **dict.fromkeys(("contexts", "modules", "functions"), "modules"),
    **dict.fromkeys(("grids", "blocks"), "grids"),
    "warps": "warps",
    "lanes": "lanes",
}
_OF_RESOURCES = {
    "allocations": "allocations",
    "tensors": "tensors",
    **dict.fromkeys(("arrays", "textures", "surfaces"), "textures"),
}
_OF_CODE = {"arguments": "arguments", "registers": "registers", "disassemble": "disassembly"}
_FILES = _OF_STATE | _OF_RESOURCES | {"collectives": "collectives"} | _OF_CODE


def _load(name: str) -> Page:
    page: Page = getattr(import_module(f"{__name__}.{_FILES[name]}"), name.upper())
    return page


PAGES, STATE_PAGES, CODE_PAGES = (LazyMapping(names, _load) for names in (_FILES, _OF_STATE, _OF_CODE))
RESOURCE_PAGES = LazyMapping(_OF_RESOURCES, _load)
"""These need a record of the program's driver calls."""

__all__ = ["PAGES", "RESOURCE_PAGES", "STATE_PAGES", "Column", "Page", "Style"]
