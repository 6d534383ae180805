"""The control-flow graph of one code section. Each instruction is a node."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property

from cudainfo.sass.instruction import INSTRUCTION_SIZE, Instruction, Op, decode
from cudainfo.support.grouping import grouped

Edges = Callable[[int], Iterable[int]]
"""A node's successors, or its predecessors for a backward search."""


class Cfg:
    """The graph steps over calls. An indirect branch is taken to reach every label, and whatever nothing else does."""

    def __init__(self, code: bytes | memoryview, start: int, sm_version: int, entries: Iterable[int]) -> None:
        self._code = code
        self._sm_version = sm_version
        self._entries = frozenset(entries)
        self.pcs = range(start, start + len(code) // INSTRUCTION_SIZE * INSTRUCTION_SIZE, INSTRUCTION_SIZE)
        self._decoded: dict[int, Instruction] = {}

    def at(self, pc: int) -> Instruction:
        """Decodes the instruction. Outside the section, it is an unknown one."""
        if pc not in self._decoded:
            if pc not in self.pcs:
                return decode(0x1FF, self._sm_version)
            offset = pc - self.pcs.start
            word = int.from_bytes(self._code[offset : offset + INSTRUCTION_SIZE], "little")
            self._decoded[pc] = decode(word, self._sm_version)
        return self._decoded[pc]

    def is_entry(self, pc: int) -> bool:
        return pc in self._entries

    def pcs_of(self, op: Op) -> list[int]:
        return self._pcs_by_op.get(op, [])

    @cached_property
    def _pcs_by_op(self) -> dict[Op, list[int]]:
        return grouped((self.at(pc).op, pc) for pc in self.pcs)

    def successors(self, pc: int) -> list[int]:
        return self._edges[0].get(pc, [])

    def predecessors(self, pc: int) -> list[int]:
        return self._edges[1].get(pc, [])

    def is_jumped_to(self, pc: int) -> bool:
        return any(source != pc - INSTRUCTION_SIZE for source in self.predecessors(pc))

    def is_in_loop(self, pc: int) -> bool:
        return pc in reachable(pc, self.successors)

    @cached_property
    def _edges(self) -> tuple[dict[int, list[int]], dict[int, list[int]]]:
        forward = {pc: self._direct_successors(pc) for pc in self.pcs}
        indirect = self.pcs_of(Op.INDIRECT_BRANCH)
        if indirect:
            reached = {target for targets in forward.values() for target in targets}
            labels = {t for pc, targets in forward.items() for t in targets if t != pc + INSTRUCTION_SIZE}
            anywhere = [pc for pc in self.pcs if pc in labels or not (pc in reached or self.is_entry(pc))]
            for pc in indirect:
                forward[pc] += anywhere
        return forward, grouped((target, pc) for pc, targets in forward.items() for target in targets)

    def _direct_successors(self, pc: int) -> list[int]:
        instruction = self.at(pc)
        following = pc + INSTRUCTION_SIZE
        transfers = instruction.op in (Op.BRANCH, Op.INDIRECT_BRANCH, Op.LEAVE)
        targets = [following] if not transfers or instruction.is_conditional else []
        if instruction.op is Op.BRANCH:
            targets.append(following + instruction.branch_distance)
        return [target for target in targets if target in self.pcs and not self.is_entry(target)]


def reachable(start: int, neighbours: Edges, passable: Callable[[int], bool] | None = None) -> set[int]:
    """The nodes one or more edges from `start`. The search includes impassable nodes, but stops at them."""
    seen: set[int] = set()
    pending = [start]
    while pending:
        for pc in neighbours(pending.pop()):
            if pc not in seen:
                seen.add(pc)
                if passable is None or passable(pc):
                    pending.append(pc)
    return seen
