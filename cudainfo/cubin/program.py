"""The code that a kernel can run, as statements, with the control flow between its functions."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Mapping
from functools import cached_property
from heapq import heappop, heappush
from typing import NamedTuple

from cudainfo.cubin.calls import Calls
from cudainfo.cubin.disassembly.listing import disassemble_ahead, instructions_of_all
from cudainfo.cubin.elf import FunctionSymbol
from cudainfo.cubin.image import Cubin
from cudainfo.model import Unavailable
from cudainfo.sass.cfg import Cfg, reachable
from cudainfo.sass.defuse import EVERYTHING, PREDICATES, Bank, may_write
from cudainfo.sass.instruction import INSTRUCTION_SIZE, Op
from cudainfo.sass.semantics import assignments
from cudainfo.sass.statements import Statement, parse
from cudainfo.support.caching import cached_on_self
from cudainfo.support.grouping import grouped

_MOST_CODE = 1 << 19
"""Bytes of other functions' code that are disassembled along with the first."""
_LONGEST_RUN_UP = 300
RETURN_STEPS = 10_000
"""A way through a return may be behind another call than the lane's, so any other way counts as shorter."""
_KEPT_BY_CALLS = Bank.R.of(1, 2, *range(16, 32))
_WRITE_NOTHING = re.compile(
    r"FENCE|\w*ERRBAR|UCGABAR_\w+|UTMA\w+|UBLK\w+|WARPGROUP|USETMAXREG|ARRIVES|CCTL\w*|STAS|REDAS"
)
_FEW_RESULTS = re.compile(
    r"LEPC|RPCMOV|SYNCS|T(EX|LD|LD4|XD)|SULD|IPA|LDG|FS\w+|I2I|U\w*F\w+|VABSDIFF4?|UP2UR|UR2UP|UCLEA"
)


class Skip(NamedTuple):
    """How to get past a branch whose direction is not known."""

    join: int
    written: int
    """The registers that either side may write, as a set of sass/defuse.py."""
    stores: bool


class Program:
    def __init__(self, cubin: Cubin, cfgs: list[Cfg], text: Mapping[int, str]) -> None:
        self.cubin, self.text, self._cfgs = cubin, text, cfgs
        self._calls = Calls(cubin)

    def statement(self, pc: int) -> Statement:
        return parse(self.text[pc])

    @cached_on_self
    def cfg(self, pc: int) -> Cfg:
        return next(cfg for cfg in self._cfgs if pc in cfg.pcs)

    def op(self, pc: int) -> Op:
        return self.cfg(pc).at(pc).op

    @cached_on_self
    def callees(self, pc: int) -> list[int]:
        """Empty for a call into the driver."""
        caller = self.cubin.function_at(pc)
        targets = self._calls.targets(caller, self.cfg(pc), pc) if caller else ()
        return [function.address for function in targets if function.address in self.text]

    @cached_on_self
    def written(self, pc: int) -> int:
        """The registers that an instruction may write. A call into the driver keeps those that the ABI saves."""
        statement = self.statement(pc)
        if (found := assignments(statement)) is not None:
            return sum({register_bit(register) for register, _ in found})
        if self.op(pc) is Op.CALL:
            return ~_KEPT_BY_CALLS
        if statement.name.endswith("GMMA") and (shape := re.search(r"\.64x(\d+)x", self.text[pc])):
            accumulators = int(shape[1]) // (4 if "F16" in statement.modifiers else 2)
            return (register_bit(statement.operands[0]) << accumulators) - register_bit(statement.operands[0])
        if (mask := may_write(self.cfg(pc).at(pc))) != EVERYTHING or _WRITE_NOTHING.fullmatch(statement.name):
            # The opcode table allows for predicates that only some variants write, and the text tells which.
            named = {register_bit(name) for name in statement.operands if re.fullmatch(r"P\d", name)}
            return max(mask, 0) & (EVERYTHING if "PR" in statement.operands else ~PREDICATES | sum(named))
        if not _FEW_RESULTS.fullmatch(statement.name):
            return EVERYTHING
        results = [operand for operand in statement.operands[:3] if re.fullmatch(r"U?[RP]\d+", operand)]
        return sum({register_bit(name) << at for name in results for at in range(1 if "P" in name else 4)})

    def _within(self, pc: int) -> list[int]:
        return [other for other in self.cfg(pc).successors(pc) if other in self.text]

    def onward(self, pc: int) -> list[int]:
        """Where a lane can be next. A return may lead behind any call."""
        if self.op(pc) is Op.LEAVE and not self.cfg(pc).at(pc).is_exit:
            return [*self._within(pc), *self._return_sites]
        return [*self._within(pc), *(self.callees(pc) if self.op(pc) is Op.CALL else ())]

    @cached_property
    def _return_sites(self) -> list[int]:
        return [pc + INSTRUCTION_SIZE for cfg in self._cfgs for pc in cfg.pcs_of(Op.CALL)]

    def calls_driver(self, pc: int) -> bool:
        caller = self.cubin.function_at(pc)
        named = self._calls.named(caller, self.cfg(pc), pc) if caller else None
        return named is not None and not named.section

    @cached_property
    def _predecessors(self) -> dict[int, list[int]]:
        return grouped((other, pc) for pc in self.text for other in self.onward(pc))

    @cached_on_self
    def distances(self, goal: int) -> dict[int, int]:
        """For each instruction from which `goal` can be reached, in how many steps."""
        found, pending = dict[int, int](), [(0, goal)]
        while pending:
            distance, pc = heappop(pending)
            for other in () if pc in found else self._predecessors.get(pc, ()):
                is_return = other != pc - INSTRUCTION_SIZE and self.op(other) is Op.LEAVE
                heappush(pending, (distance + (RETURN_STEPS if is_return else 1), other))
            found.setdefault(pc, distance)
        return found

    def run_up(self, pc: int) -> int:
        """The earliest instruction from which the only way leads to `pc`."""
        cfg = self.cfg(pc)
        for _ in range(_LONGEST_RUN_UP):
            before = cfg.predecessors(pc)
            if len(before) != 1 or cfg.is_entry(pc) or before[0] >= pc:
                break
            pc = before[0]
        return pc

    @cached_on_self
    def called_code(self, call: int) -> set[int]:
        """The instructions that can run within a call."""

        def onward(pc: int) -> list[int]:
            return self._within(pc) if self.op(pc) is Op.LEAVE else self.onward(pc)

        return {pc for entry in self.callees(call) for pc in (entry, *reachable(entry, onward))}

    @cached_on_self
    def skip(self, branch: int, fault: int, now: int | None) -> Skip | None:
        """The first instruction that both sides come to before either can reach `fault`, `now` or the function's end.

        A lane that stands at `now` has not exited, so ways that cannot lead there are left out.
        """
        alive = self.text if now is None else self.distances(now)

        def onward(pc: int) -> list[int]:
            return [other for other in self._within(pc) if other in alive]

        def is_goal(pc: int) -> bool:
            name = self.statement(pc).name
            is_end = name == "RET" or (name == "EXIT" and now is None)
            return (
                is_end or pc in (fault, now) or (name == "CALL" and not self.called_code(pc).isdisjoint((fault, now)))
            )

        came_from, pending, goal = {branch: branch}, deque([branch]), None
        while pending and goal is None:
            for other in onward(pc := pending.popleft()):
                if other not in came_from and goal is None:
                    came_from[other] = pc
                    pending.append(other)
                    goal = other if is_goal(other) else None
        if goal is None or is_goal(branch):
            return None
        path = [goal]
        while path[-1] != branch:
            path.append(came_from[path[-1]])
        # Along that path, the join is the first instruction that no detour from an earlier one passes by.
        place, region, furthest = {pc: at for at, pc in enumerate(reversed(path))}, set[int](), 0
        for pc, at in place.items():
            if at and at >= furthest:
                return self._skip_to(pc, region)
            detours = [pc]
            region.add(pc)
            while detours:
                for other in onward(detours.pop()):
                    furthest = max(furthest, place.get(other, 0))
                    if other not in place and other not in region:
                        if is_goal(other):
                            return None
                        region.add(other)
                        detours.append(other)
        return None

    def _skip_to(self, join: int, region: set[int]) -> Skip:
        code, written = region.union(*(self.called_code(pc) for pc in region if self.op(pc) is Op.CALL)), 0
        for pc in code:
            written |= 0 if self.op(pc) is Op.CALL and len(self.callees(pc)) == 1 else self.written(pc)
        # A function leaves the stack pointer as it found it.
        moves_stack = any(self.written(pc) & Bank.R.of(1) for pc in region)
        stores = any(self.statement(pc).name in ("ST", "STL") for pc in code)
        return Skip(join, written if moves_stack else written & ~Bank.R.of(1), stores)


def register_bit(name: str) -> int:
    bank = name.rstrip("0123456789")
    return Bank[bank].of(int(name[len(bank) :]))


@cached_on_self
def _code(cubin: Cubin, *starts: FunctionSymbol) -> dict[FunctionSymbol, Cfg | Unavailable]:
    code = {cubin.owner(start): cubin.cfg(start) for start in starts}
    for function, cfg in (pair for start in starts for pair in Calls(cubin).reached_from(start, _MOST_CODE)):
        if function.address and sum(other.size for other in code) + function.size < _MOST_CODE:
            code[function] = cfg
    return code


def prepare(cubin: Cubin, *starts: FunctionSymbol) -> None:
    """Starts nvdisasm for `program_of`. Other work can be done while it runs."""
    disassemble_ahead(cubin, tuple(_code(cubin, *starts)))


def program_of(cubin: Cubin, *starts: FunctionSymbol) -> Program | Unavailable:
    """The functions, and those that they can call. It takes one run of nvdisasm."""
    code = _code(cubin, *starts)
    if failure := next((cfg for cfg in code.values() if isinstance(cfg, Unavailable)), None):
        return failure
    text = instructions_of_all(cubin, tuple(code))
    return (
        text
        if isinstance(text, Unavailable)
        else Program(cubin, [c for c in code.values() if isinstance(c, Cfg)], text)
    )
