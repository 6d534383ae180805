"""Finds the caller of a wait on an mbarrier whose loop ptxas has moved to the end of the function.

Such a loop often has no line entry, and so inherits the caller of the loop before it, which is another wait.
"""

from __future__ import annotations

from cudainfo.cubin.elf import FunctionSymbol
from cudainfo.cubin.image import Cubin, Frame
from cudainfo.sass.cfg import Cfg
from cudainfo.sass.instruction import INSTRUCTION_SIZE, Op
from cudainfo.support.caching import cached_on_self

Frames = tuple[Frame, ...]


def corrected_frames(cubin: Cubin, function: FunctionSymbol, pc: int) -> Frames:
    frames = cubin.frames(function, pc)
    if len(frames) == 1 or not isinstance(cfg := cubin.cfg(function), Cfg) or (first := _first_try(cfg, pc)) is None:
        return frames
    if cubin.frames(function, pc - INSTRUCTION_SIZE) != frames:
        return frames
    # The first try has no entry either, but follows code of the wait itself or of the line that calls it.
    near = cubin.frames(function, first)
    calls = [each for each in _all_frames(cubin, function) if each[0] == frames[0] and each[-len(near) :] == near]
    return calls[0] if calls and frames not in calls else frames


def _first_try(cfg: Cfg, pc: int) -> int | None:
    """For the test in `YIELD; test; branch to the YIELD`, the test elsewhere whose failure enters that loop."""
    if cfg.at(pc).op is not Op.MBARRIER_TEST:
        return None
    ways_in = sorted(cfg.predecessors(pc - INSTRUCTION_SIZE))
    if ways_in[1:] != [pc + INSTRUCTION_SIZE] or cfg.at(ways_in[0]).op is not Op.BRANCH:
        return None
    return max((test for test in cfg.pcs_of(Op.MBARRIER_TEST) if test < ways_in[0]), default=None)


@cached_on_self
def _all_frames(cubin: Cubin, function: FunctionSymbol) -> list[Frames]:
    pcs = range(function.address, function.address + function.size, INSTRUCTION_SIZE)
    return list(dict.fromkeys(cubin.frames(function, pc) for pc in pcs))
