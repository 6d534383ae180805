"""Reads the emulator's inputs from a real launch: its constants, and global memory."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from cudainfo.analysis.arguments import passed
from cudainfo.analysis.hierarchy import ResidentGrid
from cudainfo.analysis.launch_constants import LaunchConstants, Windows
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.image import Cubin
from cudainfo.model import Source, known

_PAGE = 4096


def constants_of(gpu: Snapshot, grid: ResidentGrid, cubin: Cubin, windows: Windows | None) -> LaunchConstants:
    layout, data = known(passed(gpu, grid)) or (None, b"")
    constants = LaunchConstants(cubin, grid.raw, layout.start if layout else 0, data, windows)
    constants.cluster_dims = {block.idx: block.cluster_dim for block in grid.blocks}
    return constants


def paged_reader(source: Source) -> Callable[[int, int], bytes]:
    """Like `global_memory`, but it asks for each page once."""
    page = cache(lambda number: source.global_memory(number * _PAGE, _PAGE))
    # Kept memory need not start at a page.
    return lambda address, size: page(address // _PAGE)[address % _PAGE :][:size] or source.global_memory(address, size)
