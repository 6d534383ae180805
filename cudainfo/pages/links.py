"""Follows the links that pages declare, and writes the filters that they lead to."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.errors import SourceError
from cudainfo.model import Unavailable
from cudainfo.pages import PAGES
from cudainfo.pages.declaration import Column, Link, Page, Style
from cudainfo.pages.warps import WARPS
from filter_lang.spelling import equals, spell_name

_NAMED = {column: page for page in PAGES.values() for column in page.named_by}
_COUNTED = {page.counted_by: page for page in PAGES.values()}


def link_of(page: Page, column: str) -> Link | None:
    if column in page.links:
        return page.links[column]
    if column in _COUNTED:
        return Link(_COUNTED[column].name, {name: name for name in page.identity})
    if column in _NAMED and column not in page.named_by:
        return Link(_NAMED[column].name, {name: name for name in _NAMED[column].identity})
    return None


def link_from(page: Page, column: str | None, gpu: Snapshot, row: Any) -> Link:
    """Returns the cell's link, or the row's if the cell has none."""
    link = next(filter(None, (link_of(page, name) for name in (column, page.row_link) if name)))
    if link.otherwise and all(page.column(name).read(gpu, row) is None for name in link.equal.values()):
        return page.links[link.otherwise]
    return link


def filter_for(link: Link, page: Page, gpu: Snapshot, row: Any) -> str:
    conditions = []
    for name, source in link.equal.items():
        value = page.column(source).read(gpu, row)
        if isinstance(value, Unavailable):
            raise SourceError(f"The link cannot be followed, since {source} is unavailable: {value.reason}.")
        if name != "Device" or len(link.equal) == 1 or len(gpu.source.devices()) > 1:
            conditions.append(condition(PAGES[link.page].column(name), value))
    return " && ".join(filter(None, (*conditions, link.condition)))


def condition(column: Column, value: Any) -> str:
    """Returns a filter that matches the rows with this value in the column."""
    name = spell_name(column.name)
    if isinstance(value, Unavailable):
        return f"unavailable({name})"
    if column.style is Style.STRIP and value is not None:
        if len(set(value)) == 1:
            return f'{name}.Count("{value[0]}") == {len(value)}'
        return " && ".join(f'{name}[{lane}] == "{status}"' for lane, status in enumerate(value))
    return equals(column.name, value, in_hex=column.style.is_hex)


def identifier(page: Page, gpu: Snapshot, like: Page | None = None) -> Callable[[Any], tuple[Any, ...]]:
    """Returns a function for a row's identity or, with `like`, for that of its parent row on that page."""
    reads = [page.column(name).read for name in (like or page).identity]
    return lambda row: tuple(read(gpu, row) for read in reads)


def warps_in(page: Page, gpu: Snapshot, rows: Sequence[Any]) -> Sequence[ResidentWarp] | None:
    """The warps that the rows consist of or belong to; None on a page whose rows have none."""
    if page.threads:
        return list(dict.fromkeys(warp for warp, _ in map(page.threads.lane_of, rows)))
    if not set(page.identity) <= {column.name for column in WARPS.columns}:
        return None
    wanted, owner = set(map(identifier(page, gpu), rows)), identifier(WARPS, gpu, like=page)
    return [warp for block in gpu.blocks if owner(block.warps[0]) in wanted for warp in block.warps]
