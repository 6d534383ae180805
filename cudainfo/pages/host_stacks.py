"""Columns that name a line of the host's code. They are empty where there is no record with stacks."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from cudainfo.analysis.hierarchy import ResidentGrid
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.model import Unavailable
from cudainfo.pages.declaration import Column, Style
from cudainfo.support.caching import cached_on_self
from cudainfo.support.phrases import listed

if TYPE_CHECKING:
    from cudainfo.analysis.origins import Place


def _has_stacks(gpu: Snapshot) -> bool:
    return not isinstance(gpu.recorded, Unavailable) and gpu.recorded.has_stacks


def _cell(place: Place | None) -> str | Unavailable | None:
    from cudainfo.analysis.host.frames import leading_frame
    from cudainfo.analysis.origins import Several

    if isinstance(place, Several):
        return Unavailable(f"launches from {listed([frame.location for frame in place.places])} match the grid")
    if place is None or isinstance(place, Unavailable):
        return place
    frame = leading_frame(place)
    return f"{frame.location} in {frame.function}" if frame.function else frame.location


@cached_on_self
def _cell_of_stack(gpu: Snapshot, stack: int) -> str | Unavailable | None:
    if isinstance(gpu.recorded, Unavailable) or not gpu.recorded.has_stacks:
        return None
    return _cell(gpu.recorded.host.stack(stack))


def stack_column(name: str, rank: int, what: str, stack_of: Callable[[Any], int | None]) -> Column:
    def read(gpu: Snapshot, row: Any) -> str | Unavailable | None:
        return None if (stack := stack_of(row)) is None else _cell_of_stack(gpu, stack)

    return Column(name, Style.TEXT, rank, f"The host's line {what}", read, is_occasional=True)


def _origin_column(name: str, rank: int, description: str, is_capture: bool) -> Column:
    def read(gpu: Snapshot, grid: ResidentGrid) -> str | Unavailable | None:
        if not _has_stacks(gpu):
            return None
        from cudainfo.analysis.origins import origin_of

        origin = origin_of(gpu.recorded, grid)
        cell = _cell(origin.captured if is_capture else origin.launched)
        return f"{cell} (probably)" if origin.assumption and not is_capture and isinstance(cell, str) else cell

    return Column(name, Style.TEXT, rank, description, read, is_occasional=True)


ORIGIN_COLUMNS = (
    _origin_column("Launched From", 4, "The host's line that launched it, or replayed its graph", False),
    _origin_column("Captured From", 5, "The host's line that captured it into a graph", True),
)
