"""Finds the loops of a module, and those among them that may wait for another warp.

A loop may wait if it sleeps, tests an mbarrier, compares and swaps, or lets a volatile or atomic read decide a
branch. The read's value is followed through plain arithmetic; anywhere else, it is taken to decide.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from cudainfo.cubin import operands
from cudainfo.cubin.calls import Calls
from cudainfo.cubin.elf import FunctionSymbol
from cudainfo.cubin.image import Cubin
from cudainfo.sass.cfg import Cfg, reachable
from cudainfo.sass.instruction import Op

_ARGUMENT_REGISTERS = 0xFFFF << 4
_ABSOLUTE_CALL = 0x143


class BackEdge(NamedTuple):
    branch_pc: int
    """The jump back, which every round passes."""
    may_wait: bool


class _Fate(NamedTuple):
    """What becomes of the values that a stretch of code reads from other warps."""

    decides: bool = False
    returned_in: int = 0


class WaitingLoops:
    def __init__(self, cubin: Cubin) -> None:
        self._cubin = cubin
        self.calls = Calls(cubin)
        self._in_section: dict[int, list[BackEdge]] = {}
        self._fates: dict[FunctionSymbol, _Fate] = {}

    def reached_from(self, kernel: FunctionSymbol) -> list[BackEdge]:
        return [loop for function, cfg in self.calls.reached_from(kernel) for loop in self._of(function, cfg)]

    def may_wait(self, function: FunctionSymbol, cfg: Cfg, body: Collection[int]) -> bool:
        return self._follow(function, cfg, body, is_loop=True).decides

    def _of(self, function: FunctionSymbol, cfg: Cfg) -> list[BackEdge]:
        if function.section not in self._in_section:
            jumps = cfg.pcs_of(Op.BRANCH) + cfg.pcs_of(Op.INDIRECT_BRANCH)
            bodies = {pc: _body(cfg, pc) for pc in jumps}
            self._in_section[function.section] = [
                BackEdge(pc, self.may_wait(function, cfg, body)) for pc, body in bodies.items() if body
            ]
        return self._in_section[function.section]

    def _fate_in(self, function: FunctionSymbol) -> _Fate:
        if function not in self._fates:
            # A recursive call adds nothing to what is being worked out.
            self._fates[function] = _Fate()
            if isinstance(cfg := self._cubin.cfg(function), Cfg):
                body = {function.address} | reachable(function.address, cfg.successors, lambda _pc: True)
                self._fates[function] = self._follow(function, cfg, body, is_loop=False)
        return self._fates[function]

    def _follow(self, function: FunctionSymbol, cfg: Cfg, body: Collection[int], is_loop: bool) -> _Fate:
        instructions = [cfg.at(pc) for pc in body]
        fresh: dict[int, int] = {}
        for pc, instruction in zip(body, instructions, strict=True):
            if operands.is_made_for_waiting(instruction):
                return _Fate(decides=True)
            if instruction.op is Op.CALL:
                for fate in map(self._fate_in, self.calls.targets(function, cfg, pc)):
                    if fate.decides:
                        return fate
                    fresh[pc] = fresh.get(pc, 0) | fate.returned_in
            elif operands.reads_others_writes(instruction) or (
                is_loop and operands.rereads_shared_memory(instruction, instructions)
            ):
                fresh[pc] = operands.results(instruction)
        return _spread(cfg, body, fresh)


def _spread(cfg: Cfg, body: Collection[int], fresh: dict[int, int]) -> _Fate:
    """Follows the registers that `fresh` gives for each reading instruction."""
    before = dict.fromkeys(fresh, 0)
    pending = list(fresh)
    returned = 0
    while pending:
        pc = pending.pop()
        instruction, marked = cfg.at(pc), before[pc]
        after = marked & ~operands.replaces(instruction) | fresh.get(pc, 0)
        if marked & operands.reads(instruction):
            if not operands.only_carries(instruction):
                return _Fate(decides=True)
            after |= operands.results(instruction)
        # Optimised calls within a section pass their arguments in any register.
        elif instruction.op is Op.CALL and marked & (
            _ARGUMENT_REGISTERS if instruction.bits(0, 9) == _ABSOLUTE_CALL else -1
        ):
            return _Fate(decides=True)
        elif instruction.op is Op.LEAVE:
            returned |= after
        for following in cfg.successors(pc):
            if following in body and after & ~before.get(following, 0):
                before[following] = before.get(following, 0) | after
                pending.append(following)
    return _Fate(returned_in=returned)


def _body(cfg: Cfg, branch_pc: int) -> set[int]:
    """What lies on a way from the branch's backward targets round to it again; empty if it closes no loop."""
    heads = {pc for pc in cfg.successors(branch_pc) if pc <= branch_pc}
    is_padding = cfg.predecessors(branch_pc) == [branch_pc]
    if not heads or (is_padding and not cfg.is_entry(branch_pc)):
        return set()
    if heads == {branch_pc}:
        return heads
    onward = set().union(*(reachable(head, cfg.successors, lambda pc: pc != branch_pc) for head in heads))
    if branch_pc not in onward:
        return set()
    return onward & reachable(branch_pc, cfg.predecessors, lambda pc: pc not in heads) | heads | {branch_pc}
