"""Tells whether a lane executed an instruction, and which definitions may have reached its PC since.

Everything on any path from the instruction to the lane's PC counts as executed, and a load counts as complete. A loop
on the path counts as run any number of times.
"""

from collections.abc import Sequence
from typing import NamedTuple

from cudainfo.sass.cfg import Cfg, reachable
from cudainfo.sass.dataflow import solve
from cudainfo.sass.defuse import Bank, may_write
from cudainfo.sass.instruction import INSTRUCTION_SIZE, TRUE_PREDICATE, Op

EdgeSet = frozenset[tuple[int, int]]


class Execution(NamedTuple):
    """An instruction that a lane may have executed."""

    cfg: Cfg
    pc: int
    is_certain: bool
    """Whether every path to the lane's PC executes it."""
    since: frozenset[int]
    """The instruction itself, and all that may have run after it."""

    def overwriter(self, registers: int) -> int | None:
        """The nearest instruction that may have changed one of the registers since."""
        writers = (pc for pc in self.since if may_write(self.cfg.at(pc)) & registers)
        return min(writers, key=lambda pc: (pc < self.pc, pc), default=None)


def execution(cfg: Cfg, entry: int, pc: int, end: int, not_taken: EdgeSet) -> Execution | None:
    """Whether a lane at `end`, within one call of the function at `entry`, ran `pc`. None if it cannot have."""

    def successors(node: int) -> list[int]:
        return [other for other in cfg.successors(node) if (node, other) not in not_taken]

    def predecessors(node: int) -> list[int]:
        return [other for other in cfg.predecessors(node) if (other, node) not in not_taken]

    before = reachable(end, predecessors)
    if pc != end and pc not in before:
        return None
    dominates = pc in (end, entry) or entry not in reachable(end, predecessors, lambda node: node != pc)
    return Execution(cfg, pc, dominates, frozenset(reachable(pc, successors) & before | {pc}))


def branches_with_intact_guard(cfg: Cfg, end: int) -> dict[int, tuple[int, bool]]:
    """The branches, with their guards, whose predicate nothing writes on a path to `end`."""
    written = dict(solve(cfg.predecessors(end), cfg.predecessors, lambda pc, later: later | may_write(cfg.at(pc))))
    guards = {pc: guard for pc in cfg.pcs_of(Op.BRANCH) if pc in written and (guard := cfg.at(pc).guard)}
    return {
        pc: (number, wanted)
        for pc, (number, wanted) in guards.items()
        if number != TRUE_PREDICATE and not written[pc] & Bank.P.of(number)
    }


def edges_not_taken(cfg: Cfg, guards: dict[int, tuple[int, bool]], predicates: Sequence[bool | None]) -> EdgeSet:
    """The edges of those branches that a lane with these values of P0 to P6 did not take."""
    edges = set()
    for pc, (number, wanted) in guards.items():
        branch, following, is_taken = cfg.at(pc), pc + INSTRUCTION_SIZE, predicates[number] == wanted
        if predicates[number] is not None and branch.branch_distance and not (is_taken and branch.has_second_condition):
            edges.add((pc, following if is_taken else following + branch.branch_distance))
    return frozenset(edges)
