"""The parts of cuda-gdb's Python API that cudainfo uses, and the feature that is lost if a version lacks each."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from types import ModuleType
from typing import Any

import gdb

from cudainfo.errors import SourceError, Unavailable

REMEDY = "upgrade cudainfo, use cuda-gdb 13.1, or read a dump with --core"
FOR_WARPS = (
    *("cuda.device", "cuda.warp", "cuda.Device.sms", "cuda.Sm.sm_id", "cuda.Sm.warps"),
    *(f"cuda.Warp.{name}" for name in ("is_valid", "warp_id", "grid_id", "block_idx", "valid_lanes", "active_lanes")),
    *(f"cuda.Lane.{name}" for name in ("lane_id", "thread_idx", "pc")),
)
FOR_FREEZING = (
    *FOR_WARPS,
    *("execute_mi", "cuda.sm", "cuda.get_focus_physical", "cuda.Device.has_exception"),
    *("cuda.Warp.is_broken", "cuda.Warp.registers_allocated", "cuda.Lane.exception", "cuda.Lane.logical"),
)
_LOSSES = {
    **dict.fromkeys(FOR_FREEZING, "freezing"),
    **dict.fromkeys(FOR_WARPS, "reading grids and warps"),
    "execute_mi": "reading the debugged program",
    "cuda.read_global_memory": "reading global memory",
    "cuda.Sm.exception": "finding exceptions whose warps have exited",
    "cuda.Sm.errorpc": "the Error PC of warps that have exited",
    "cuda.Warp.errorpc": "the location of a fault (Error PC, Error Line)",
    "cuda.Warp.is_broken": "detecting breakpoints and traps (Status, summaries, freezing)",
    "cuda.Warp.cluster_dim": "the shape of clusters (clusterDim, clusterIdx)",
    "cuda.Warp.cluster_exception_block_idx": "the target block of a cluster fault",
    "cuda.Warp.read_shared_memory": "the state of an mbarrier",
    "cuda.Warp.registers_allocated": "counting a warp's registers (occupancy, freezing)",
    "cuda.Warp.shared_memory_size": "the size of shared memory (occupancy)",
    "cuda.Lane.exception": "detecting exceptions (warps after a fault, freezing)",
}


@cache
def lacks(name: str) -> bool:
    """Whether gdb.NAME is missing. False if its class is not exposed either, since it cannot be checked then."""
    *owners, last = name.split(".")
    owner: Any = gdb
    for part in owners:
        owner = getattr(owner, part, None)
    return owner is not None and not hasattr(owner, last)


def why(name: str) -> Unavailable:
    return Unavailable(f"this cuda-gdb has no gdb.{name}", remedy=REMEDY)


@cache
def losses() -> Mapping[str, str]:
    """Maps each missing API name to the feature that is lost."""
    return {name: loss for name, loss in _LOSSES.items() if lacks(name)}


def caveats() -> list[str]:
    return [f"This cuda-gdb has no gdb.{name}, so {loss} is unavailable." for name, loss in losses().items()]


def error(what: str) -> SourceError:
    return SourceError(f"This cuda-gdb has no {what}", REMEDY)


def require(*names: str) -> None:
    if missing := [f"gdb.{name}" for name in names if lacks(name)]:
        raise error(" and no ".join(missing))


def missing_attribute_error(failure: AttributeError) -> SourceError | None:
    """Returns the error for a missing gdb attribute that is not listed above; None if cudainfo has a bug."""
    owner = failure.obj
    name = owner.__name__ if isinstance(owner, ModuleType) else f"{type(owner).__module__}.{type(owner).__name__}"
    return error(f"{name}.{failure.name}") if name.partition(".")[0] in ("gdb", "_gdb", "cuda") else None


class Row(dict[str, Any]):
    """A row of an `info cuda` table. A missing column raises SourceError."""

    def __init__(self, table: str, cells: Mapping[str, Any]) -> None:
        super().__init__(cells)
        self._table = table

    def __missing__(self, key: str) -> Any:
        raise error(f"column {key} in `info cuda {self._table}`")
