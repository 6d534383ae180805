"""Register pressure: the number of live registers at each instruction."""

from collections.abc import Mapping
from typing import NamedTuple

from cudainfo.analysis.code import is_own
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.elf import FunctionSymbol
from cudainfo.cubin.image import Cubin, Frame
from cudainfo.model import Unavailable, Warp

UNREACHED = Unavailable("nvdisasm finds no path to that instruction, so it has no register count")


class Peak(NamedTuple):
    registers: int
    pc: int
    """The first PC with that many live registers."""


def _of_section(cubin: Cubin, function: FunctionSymbol, is_scanning: bool = False) -> Mapping[int, int] | Unavailable:
    # Imported here, so that plain pages do not pay for subprocess and hashlib.
    from cudainfo.cubin.disassembly.liveness import live_registers

    return live_registers(cubin, function, is_scanning)


def of_function(cubin: Cubin, function: FunctionSymbol, is_scanning: bool = False) -> dict[int, int] | Unavailable:
    """Returns live registers by PC, never empty. Functions compiled into this one's section are included."""
    counts = _of_section(cubin, function, is_scanning)
    if isinstance(counts, Unavailable):
        return counts
    span = range(function.address, function.address + function.size)
    return {pc: count for pc, count in counts.items() if pc in span} or UNREACHED


def peak(counts: Mapping[int, int]) -> Peak:
    pc = max(counts, key=counts.__getitem__)
    return Peak(counts[pc], pc)


def of_warp(gpu: Snapshot, warp: Warp) -> int | Unavailable:
    place = gpu.code.place(warp.device, warp.pc)
    counts = place if isinstance(place, Unavailable) else _of_section(place.cubin, place.function)
    return counts if isinstance(counts, Unavailable) else counts.get(warp.pc, UNREACHED)


def own_frame(cubin: Cubin, function: FunctionSymbol, pc: int) -> Frame:
    """Returns the innermost inlined frame outside the toolkit's headers. The function need not be loaded."""
    holders = (inner for inner in reversed(cubin.in_section_of(function)) if 0 <= pc - inner.address < inner.size)
    frames = cubin.frames(next(holders, function), pc)
    return next(filter(is_own, frames), frames[0])
