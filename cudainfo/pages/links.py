"""Where a cell leads: another page, and the filter that picks out what the cell names or counts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.errors import SourceError
from cudainfo.model import Unavailable
from cudainfo.pages import PAGES, RESOURCE_PAGES, Column, Page, Style
from filter_lang.spelling import equals, spell_name

_GRID = ("Device", "Grid ID")
_WARP = (*_GRID, "blockIdx", "Warp Index")
_IDENTITIES = {
    "devices": ("Device",),
    "sms": ("Device", "SM"),
    "contexts": ("CUcontext",),
    "modules": ("CUmodule",),
    "functions": ("CUmodule", "Mangled Name"),
    "grids": _GRID,
    "blocks": (*_GRID, "blockIdx"),
    "warps": _WARP,
    "lanes": (*_WARP, "Lane"),
    "allocations": ("Device Ptr", "Host Ptr", "API"),
    "arrays": ("CUarray",),
    "textures": ("CUcontext", "CUtexObject"),
    "surfaces": ("CUcontext", "CUsurfObject"),
}
"""The columns that tell a page's rows apart, also from one stop to the next."""
_NAMED = {
    "Device": "devices",
    "SM": "sms",
    "CUcontext": "contexts",
    "CUmodule": "modules",
    "Grid ID": "grids",
    "Kernel": "grids",
    "blockIdx": "blocks",
    "FlatBlockIdx": "blocks",
    "Warp Index": "warps",
    "CUarray": "arrays",
}
_COUNTED = {
    "# SMs": "sms",
    "# Contexts": "contexts",
    "# Modules": "modules",
    "# Functions": "functions",
    "# Grids": "grids",
    "# Blocks": "blocks",
    "# Warps": "warps",
    "Lanes": "lanes",
    "# Textures": "textures",
    "# Surfaces": "surfaces",
}
OF_WHOLE_ROW = {
    "devices": "# SMs",
    "sms": "# Warps",
    "contexts": "# Modules",
    "modules": "# Functions",
    "functions": "CUmodule",
    "grids": "# Blocks",
    "blocks": "# Warps",
    "warps": "Lanes",
    "lanes": "Warp Index",
    "allocations": "CUcontext",
    "arrays": "# Textures",
    "textures": "Resource",
    "surfaces": "CUarray",
}
"""The column whose link is the row's."""


class Link(NamedTuple):
    page: str
    equal: dict[str, str]
    """For columns of that page, the column of this one whose value they must have."""
    condition: str = ""


_OTHERS = {
    ("devices", "# Active SMs"): Link("sms", {"Device": "Device"}, "NumWarps > 0"),
    ("grids", "Parent Grid ID"): Link("grids", {"Device": "Device", "Grid ID": "Parent Grid ID"}),
    ("grids", "Name"): Link("functions", {"CUmodule": "CUmodule", "Full Name": "Full Name"}),
    ("arrays", "Level Of"): Link("arrays", {"CUarray": "Level Of"}),
    ("textures", "Resource"): Link("arrays", {"CUarray": "CUarray"}),
    ("textures", "Allocation"): Link("allocations", {"Device Ptr": "Allocation"}),
    ("blocks", "clusterIdx"): Link("blocks", {name: name for name in (*_GRID, "clusterIdx")}),
}


def link_of(page: str, column: str) -> Link | None:
    if column in _COUNTED:
        return Link(_COUNTED[column], {name: name for name in _IDENTITIES[page]})
    if _NAMED.get(column, page) != page:
        return Link(_NAMED[column], {name: name for name in _IDENTITIES[_NAMED[column]]})
    return _OTHERS.get((page, column))


def link_of_row(page: str) -> Link:
    link = link_of(page, OF_WHOLE_ROW[page])
    assert link is not None
    return link


def link_from(page: str, column: str | None, gpu: Snapshot, row: Any) -> Link:
    """The cell's link, or else the row's."""
    link = (link_of(page, column) if column else None) or link_of_row(page)
    if page == "textures" and link.page == "arrays" and _column(page, "CUarray").read(gpu, row) is None:
        return _OTHERS[page, "Allocation"]
    return link


def _column(page: str, name: str) -> Column:
    return next(column for column in PAGES[page].columns if column.name == name)


def filter_for(link: Link, page: str, gpu: Snapshot, row: Any) -> str:
    conditions = []
    for name, source in link.equal.items():
        value = _column(page, source).read(gpu, row)
        if isinstance(value, Unavailable):
            raise SourceError(f"The link cannot be followed, since {source} is unavailable: {value.reason}.")
        if name != "Device" or len(link.equal) == 1 or len(gpu.source.devices()) > 1:
            conditions.append(condition(_column(link.page, name), value))
    return " && ".join(filter(None, (*conditions, link.condition)))


def condition(column: Column, value: Any) -> str:
    """Holds for the rows that have this value in the column."""
    name = spell_name(column.name)
    if isinstance(value, Unavailable):
        return f"unavailable({name})"
    if column.style is Style.STRIP and value is not None:
        if len(set(value)) == 1:
            return f'{name}.Count("{value[0]}") == {len(value)}'
        return " && ".join(f'{name}[{lane}] == "{status}"' for lane, status in enumerate(value))
    return equals(column.name, value, in_hex=column.style.is_hex)


def identifier(page: Page, gpu: Snapshot, like: str | None = None) -> Callable[[Any], tuple[Any, ...]]:
    """Gives a row's identity, or that of the row on the page `like` to which it belongs."""
    reads = [_column(page.name, name).read for name in _IDENTITIES[like or page.name]]
    return lambda row: tuple(read(gpu, row) for read in reads)


def warps_in(page: Page, gpu: Snapshot, rows: Sequence[Any]) -> Sequence[ResidentWarp] | None:
    """The warps that the rows consist of or belong to; None on a page whose rows have none."""
    if page.name == "warps":
        return rows
    if page.name == "lanes":
        return list(dict.fromkeys(warp for warp, _ in rows))
    if page.name in ("modules", "functions", *RESOURCE_PAGES):
        return None
    wanted, owner = set(map(identifier(page, gpu), rows)), identifier(PAGES["warps"], gpu, like=page.name)
    return [warp for block in gpu.blocks if owner(block.warps[0]) in wanted for warp in block.warps]
