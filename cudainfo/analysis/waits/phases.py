"""Tells from the control flow whether a warp has yet to reach a barrier, or has been through it."""

from __future__ import annotations

from enum import Enum, auto

from cudainfo.analysis.code import CodeMap
from cudainfo.model import Unavailable
from cudainfo.sass.cfg import Cfg, reachable
from cudainfo.sass.instruction import Op
from cudainfo.support.caching import cached_on_self

_ENTRY = -1


class Side(Enum):
    __hash__ = object.__hash__  # Enum's own is slow.

    BEFORE = auto()
    AFTER = auto()
    EITHER = auto()


class Phases:
    """A phase is the code between two barriers of one number. A block's warps are all in the same phase."""

    def __init__(self, code: CodeMap) -> None:
        self._code = code

    @cached_on_self
    def side(self, device: int, barrier: tuple[int, ...], other: tuple[int, ...], number: int | None) -> Side:
        """Both places are call stacks, outermost first."""
        for depth, (pivot, pc) in enumerate(zip(barrier, other, strict=False)):
            cfg = self._code.cfg(device, pivot)
            if isinstance(cfg, Unavailable) or pc not in cfg.pcs:
                break
            if pivot == pc and depth + 1 < min(len(barrier), len(other)):
                if cfg.is_in_loop(pc):
                    break
                continue
            ends_phase = all(self._is_unavoidable(device, inner) for inner in barrier[depth + 1 :])
            theirs = phase_starts(cfg, pc, pivot, number, ends_phase)
            may_be_before = theirs == {_ENTRY} or bool(theirs & phase_starts(cfg, pivot, pivot, number, ends_phase))
            if may_be_before != (pivot in theirs):
                return Side.BEFORE if may_be_before else Side.AFTER
            break
        return Side.EITHER

    def _is_unavoidable(self, device: int, pc: int) -> bool:
        """Whether the function around `pc` cannot return without executing it."""
        place, cfg = self._code.place(device, pc), self._code.cfg(device, pc)
        if isinstance(place, Unavailable) or isinstance(cfg, Unavailable) or cfg.at(pc).guard:
            return False
        entry = place.function.address
        reached = set() if entry == pc else reachable(entry, cfg.successors, lambda other: other != pc)
        return all(cfg.at(other).op is not Op.LEAVE for other in reached)


def phase_starts(cfg: Cfg, pc: int, pivot: int, number: int | None, pivot_ends_phase: bool = True) -> set[int]:
    """The barriers that a warp at `pc` may have passed last. `pivot` is a barrier, or a call that leads to one."""

    def always_blocks(other: int) -> bool:
        instruction = cfg.at(other)
        if instruction.guard:
            return False
        if other == pivot:
            return pivot_ends_phase
        return number is not None and instruction.barrier.number == number and instruction.barrier.threads == 0

    blocking = set(filter(always_blocks, (pivot, *cfg.pcs_of(Op.BARRIER))))
    earlier = reachable(pc, cfg.predecessors, lambda other: other not in blocking)
    starts = earlier & (blocking | {pivot})
    if cfg.is_entry(pc) or any(map(cfg.is_entry, earlier - blocking)):
        starts.add(_ENTRY)
    return starts
