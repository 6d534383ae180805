"""Tells which loops of a module may wait for another warp.

A loop may wait if it sleeps, tests an mbarrier, compares and swaps, or lets a volatile or atomic read decide a
branch. A taint analysis follows the read's value through plain arithmetic; any other use is taken to decide.
"""

from collections.abc import Collection
from typing import NamedTuple

from cudainfo.cubin.calls import Calls
from cudainfo.cubin.elf import FunctionSymbol
from cudainfo.cubin.image import Cubin
from cudainfo.sass.accesses import access, is_atomic
from cudainfo.sass.cfg import Cfg, reachable
from cudainfo.sass.dataflow import last_definition, solve
from cudainfo.sass.defuse import EVERYTHING, GENERAL, PREDICATES, Bank, address_registers, may_write, must_write, reads
from cudainfo.sass.instruction import Instruction, Op
from cudainfo.sass.loops import Loop, LoopForest, has_effect
from cudainfo.support.caching import cached_on_self

_ARGUMENT_REGISTERS = Bank.R.of(*range(4, 20))
_CARRIERS = {"MOV", "SEL", "SHF", "LOP3", "LEA", "IADD", "IADD3", "VIADD", "IMAD", "IMAD.WIDE", "FADD", "FMUL", "FFMA"}


class BackEdge(NamedTuple):
    branch_pc: int
    may_wait: bool


class _Taint(NamedTuple):
    """What some code does with the values that it reads from other warps."""

    decides: bool = False
    returned_in: int = 0


class WaitingLoops:
    def __init__(self, cubin: Cubin) -> None:
        self._cubin = cubin
        self.calls = Calls(cubin)
        self._callees: dict[FunctionSymbol, _Taint] = {}

    def reached_from(self, kernel: FunctionSymbol) -> list[BackEdge]:
        return [edge for function, cfg in self.calls.reached_from(kernel) for edge in self._back_edges(function, cfg)]

    def may_wait(self, function: FunctionSymbol, cfg: Cfg, body: Collection[int]) -> bool:
        return self._taint(function, cfg, body, is_loop=True).decides

    @cached_on_self
    def _back_edges(self, function: FunctionSymbol, cfg: Cfg) -> list[BackEdge]:
        return [BackEdge(pc, self.may_wait(function, cfg, body)) for pc, body in LoopForest(cfg).back_edges()]

    def _of_callee(self, function: FunctionSymbol) -> _Taint:
        if function not in self._callees:
            # A recursive call adds nothing to the result that is being computed.
            self._callees[function] = _Taint()
            if isinstance(cfg := self._cubin.cfg(function), Cfg):
                body = {function.address} | reachable(function.address, cfg.successors)
                self._callees[function] = self._taint(function, cfg, body, is_loop=False)
        return self._callees[function]

    def _taint(self, function: FunctionSymbol, cfg: Cfg, body: Collection[int], is_loop: bool) -> _Taint:
        instructions = [cfg.at(pc) for pc in body]
        repeated = _repeated_shared_loads(instructions) if is_loop else set()
        sources: dict[int, int] = {}
        for pc, instruction in zip(body, instructions, strict=True):
            name = instruction.opcode.name
            if instruction.op is Op.MBARRIER_TEST or name == "NANOSLEEP" or name.endswith(".CAS"):
                return _Taint(decides=True)
            if instruction.op is Op.CALL:
                for callee in map(self._of_callee, self.calls.targets(function, cfg, pc)):
                    if callee.decides:
                        return callee
                    if callee.returned_in:
                        sources[pc] = sources.get(pc, 0) | callee.returned_in
            elif reads_others_writes(instruction) or (name == "LDS" and instruction in repeated):
                sources[pc] = may_write(instruction) & GENERAL
        return _propagate(cfg, body, sources)


def _propagate(cfg: Cfg, body: Collection[int], sources: dict[int, int]) -> _Taint:
    """`sources` has the registers that each reading instruction taints."""

    def transfer(pc: int, tainted: int) -> int:
        if tainted:
            instruction = cfg.at(pc)
            results = may_write(instruction) & GENERAL if tainted & reads(instruction) else 0
            tainted = tainted & ~must_write(instruction) | results
        return tainted | sources.get(pc, 0)

    returned = 0
    for pc, tainted in solve(sources, lambda pc: [to for to in cfg.successors(pc) if to in body], transfer):
        if tainted and tainted & _deciding_reads(cfg.at(pc)):
            return _Taint(decides=True)
        if cfg.at(pc).op is Op.LEAVE:
            returned |= tainted
    return _Taint(returned_in=returned)


def _deciding_reads(instruction: Instruction) -> int:
    """What it reads, unless that goes only into its result or out to memory that plain loads do not read back."""
    name = instruction.opcode.name
    if instruction.op is Op.CALL:
        # Optimised calls within a section pass their arguments in any register.
        return _ARGUMENT_REGISTERS if name == "CALL.ABS" else EVERYTHING
    if name in _CARRIERS:
        return reads(instruction) if may_write(instruction) & PREDICATES else 0
    may_be_read_back = name in ("STL", "STS") or (name == "ST" and not instruction.is_strong)
    return 0 if instruction.opcode.memory and not may_be_read_back else reads(instruction)


def reads_others_writes(instruction: Instruction) -> bool:
    """Whether it is an atomic, or a volatile or atomic load. A shared load's encoding does not say."""
    return instruction.opcode.memory == "atomic" or (instruction.opcode.name in ("LD", "LDG") and instruction.is_strong)


def _repeated_shared_loads(loop: list[Instruction]) -> set[Instruction]:
    """Shared loads with a loop-invariant address. The compiler would have hoisted them, were they not volatile."""
    loads = [instruction for instruction in loop if instruction.opcode.name == "LDS"]
    if not loads or any(instruction.op is Op.BARRIER for instruction in loop):
        return set()
    # A store also prevents hoisting, but heeding it for address registers other than R0 would change stored signatures.
    changed = Bank.R.of(0) if any(other.opcode.name == "STS" for other in loop) else 0
    for other in loop:
        # The compiler repeats S2R, LDC and R2UR in a loop to save registers, with the same result each time.
        is_computed = other.opcode.memory or (other.op in (Op.ARITHMETIC, Op.MATRIX) and other.opcode.name != "R2UR")
        changed |= may_write(other) if is_computed and other.opcode.defs else 0
    return {load for load in loads if not address_registers(access(load)) & changed}


def is_scan(loop: Loop) -> bool:
    """Whether it passes once over some flags: it reads what other warps write, but only a counter ends it."""
    body = loop.instructions
    if not any(map(reads_others_writes, body)) or loop.inner:
        return False
    if any(has_effect(other) or is_atomic(other) or other.op is Op.CALL for other in body):
        return False
    return bool(loop.exits) and all(_tests_a_counter(loop, pc) for pc in loop.exits)


def _tests_a_counter(loop: Loop, pc: int) -> bool:
    """Whether the branch at `pc` depends on a comparison of an induction variable with a loop invariant."""
    branch = loop.cfg.at(pc)
    if branch.op is not Op.BRANCH or branch.guard is None or branch.has_second_condition:
        return False
    test_pc = last_definition(loop.cfg, pc, Bank.P.of(branch.guard[0]))
    if test_pc is None or test_pc not in loop.body or not (test := loop.cfg.at(test_pc)).is_plain_comparison:
        return False
    writers = [other for other in loop.instructions if may_write(other) & reads(test) & GENERAL]
    return bool(writers) and all(writer.is_increment for writer in writers)
