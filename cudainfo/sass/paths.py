"""Tells whether a lane ran an instruction, and whether registers are still as they were then.

Everything on any way from the instruction to the lane's PC counts as executed, and a load counts as complete. A loop
on the way counts as run any number of times.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from cudainfo.cubin.writes import Registers, may_write
from cudainfo.sass.cfg import Cfg, reachable
from cudainfo.sass.instruction import INSTRUCTION_SIZE, Op

_PREDICATES = range(7)
Predicates = tuple[bool | None, ...]
"""A lane's P0 to P6, as they are now."""
Edges = frozenset[tuple[int, int]]


class Passage(Enum):
    SURELY = auto()
    PERHAPS = auto()
    NEVER = auto()


class Way(NamedTuple):
    passage: Passage
    since: frozenset[int]
    """The instruction itself, and all that may have run after it."""


def way_between(cfg: Cfg, entry: int, start: int, end: int, cut: Edges) -> Way:
    """For a lane that has stayed within one call of the function at `entry`, and now stands at `end`."""

    def onward(pc: int) -> list[int]:
        return [other for other in cfg.successors(pc) if (pc, other) not in cut]

    def backward(pc: int) -> list[int]:
        return [other for other in cfg.predecessors(pc) if (other, pc) not in cut]

    before = reachable(end, backward, _anywhere)
    if start != end and start not in before:
        return Way(Passage.NEVER, frozenset())
    since = frozenset(reachable(start, onward, _anywhere) & before | {start})
    bypass = reachable(end, backward, lambda pc: pc != start)
    is_unavoidable = start in (end, entry) or entry not in bypass
    return Way(Passage.SURELY if is_unavoidable else Passage.PERHAPS, since)


def first_writer(cfg: Cfg, way: Way, start: int, wanted: Registers) -> int | None:
    """The nearest instruction that may have changed one of them."""
    writers = (pc for pc in way.since if any(may_write(cfg.at(pc)) & wanted))
    return min(writers, key=lambda pc: (pc < start, pc), default=None)


def _anywhere(_pc: int) -> bool:
    return True


def telling_branches(cfg: Cfg, end: int) -> list[int]:
    """Those whose predicate nothing writes on the way to `end`, so that it still shows which way a lane went."""
    before = reachable(end, cfg.predecessors, _anywhere)
    branches = [pc for pc in cfg.pcs_of(Op.BRANCH) if pc in before and cfg.at(pc).guard]
    written = {pc: may_write(cfg.at(pc)).predicates for pc in before} if branches else {}
    telling: list[int] = []
    for number in _PREDICATES:
        if deciding := {pc for pc in branches if cfg.at(pc).bits(12, 3) == number}:
            writers = [pc for pc, mask in written.items() if mask >> number & 1]
            telling += deciding - _leading_to(writers, cfg.predecessors)
    return telling


def edges_not_taken(cfg: Cfg, telling: list[int], predicates: Predicates) -> Edges:
    cut = set()
    for pc in telling:
        branch, following = cfg.at(pc), pc + INSTRUCTION_SIZE
        number = branch.bits(12, 3)
        is_taken = branch.guard == (number, predicates[number])
        if predicates[number] is not None and branch.branch_distance and not (is_taken and branch.has_second_condition):
            cut.add((pc, following if is_taken else following + branch.branch_distance))
    return frozenset(cut)


def _leading_to(targets: list[int], backward: Callable[[int], list[int]]) -> set[int]:
    return reachable(-1, lambda pc: targets if pc == -1 else backward(pc), _anywhere)
