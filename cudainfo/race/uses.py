"""Which bytes of a load a thread goes on to use.

Compilers read more than the source does: they widen three loads into one of four words, and load a variable ahead of
the condition that selects it. Such a read races with nothing.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import or_
from random import Random

from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.cubin.program import Program, register_bit
from cudainfo.emulator.stepper import JUMPS, destination, jump_condition
from cudainfo.emulator.warp import WarpEmulator
from cudainfo.model import Source, Warp
from cudainfo.race.launch import Launch
from cudainfo.race.sites import ORDERS_LANES, Site
from cudainfo.sass import statements
from cudainfo.sass.defuse import reads
from cudainfo.sass.instruction import INSTRUCTION_SIZE, Op
from cudainfo.sass.opcodes import Space
from cudainfo.sass.semantics import assignments
from cudainfo.sass.statements import Computed, Constant, Expression, Statement
from cudainfo.sass.values import SELECT, Value

_MOST_STEPS, _MOST_STATES, _SAMPLES = 400, 5000, 8
_MOVES_BYTES = re.compile(r"U?(PRMT|SHF|LOP3|SGXT|IMAD|LEA)")
_PARTS = {"B0": (0,), "B1": (1,), "B2": (2,), "B3": (3,), "H0": (0, 1), "H1": (2, 3), "H0_H0": (0, 1), "H1_H1": (2, 3)}

Taint = tuple[int, ...]
"""For each byte of a register, the mask of the loaded bytes that it depends on."""
Taints = dict[str, Taint]
Known = Callable[[Expression], "int | None"]
_CLEAN = (0, 0, 0, 0)


def used_bytes(launch: Launch, warp: ResidentWarp, lane: int, site: Site) -> frozenset[int]:
    """The offsets in a load that can reach memory, a branch or another lane. In doubt, a byte counts as used."""
    size, target = site.access.size, site.statement.operands[0]
    if site.statement.name not in ("LD", "LDG", "LDS") or not re.fullmatch(r"R\d+", target):
        return frozenset(range(size))
    flow = _TaintAnalysis(launch.program, (1 << size) - 1)
    taints = {
        statements.following(target, word): tuple(1 << min(4 * word + byte, size - 1) for byte in range(4))
        for word in range(max(1, size // 4))
    }
    emulator = _HeldLane(launch, warp.raw, lane, warp.index)
    emulator.execute(site.pc, site.statement, emulator.running, Value(1))
    flow.along_any_path(flow.along_own_path(emulator, site.pc + INSTRUCTION_SIZE, taints), taints)
    return frozenset(offset for offset in range(size) if not flow.unused >> offset & 1)


class _HeldLane(WarpEmulator):
    """Emulates one lane onward from its real registers."""

    def __init__(self, launch: Launch, warp: Warp, lane: int, warp_index: int) -> None:
        super().__init__(launch.program, launch.constants, warp.block_idx, warp_index)
        self._source, self._warp, self.lane, self.running = launch.controller.snapshot().source, warp, lane, 1 << lane
        self.read_memory = lambda space, at, size: (
            self._source.global_memory(at, size) if space is Space.GLOBAL else None
        )

    def _is_uninitialised(self, operand: str) -> bool:
        return False

    def _unwritten(self, name: str) -> Value:
        if name.startswith("SR_") or register_bit(name) & self.maybe_written:
            return super()._unwritten(name)
        return self.registers.setdefault(name, Value(_read(self._source, self._warp, self.lane, name)))


def _read(source: Source, warp: Warp, lane: int, name: str) -> int | None:
    bank = name.rstrip("0123456789")
    number = int(name[len(bank) :])
    if bank in ("R", "P"):
        found = source.register(warp, lane, number) if bank == "R" else source.predicate(warp, lane, number)
    else:
        found = source.uniform_register(warp, number) if bank == "UR" else source.uniform_predicate(warp, number)
    return None if found is None else int(found)


class _TaintAnalysis:
    def __init__(self, program: Program, loaded: int) -> None:
        self._program, self.unused, self._random = program, loaded, Random(0)

    def along_own_path(self, emulator: _HeldLane, pc: int, taints: Taints) -> int:
        """Follows the lane for as long as its branches can be worked out, and returns where that ends."""
        for _ in range(_MOST_STEPS):
            if not taints or pc not in self._program.text:
                break
            statement, after = self._program.statement(pc), pc + INSTRUCTION_SIZE
            guard = emulator.value(statement.guard)
            if statement.name in JUMPS:
                taken = jump_condition(emulator, statement, guard, has_diverged=True).at(emulator.lane)
                target = destination(emulator, statement).at(emulator.lane) if statement.name == "BRA" else None
                if taken != 0 and (taken is None or target is None):
                    break
                after = target if taken and target is not None else after
            self._step(pc, taints, lambda expression: emulator.value(expression).at(emulator.lane))
            if statement.name not in JUMPS and guard.at(emulator.lane) != 0:
                emulator.execute(pc, statement, emulator.running, Value(guard.at(emulator.lane)))
            if self._program.op(pc) is Op.BARRIER:
                # Other warps will have written by then.
                emulator.read_memory = None
            pc = after
        return pc

    def along_any_path(self, start: int, first: Taints) -> None:
        pending, seen = [(start, first)], set[object]()
        while pending and self.unused:
            pc, taints = pending.pop()
            if not taints or (state := (pc, frozenset(taints.items()))) in seen:
                continue
            seen.add(state)
            if len(seen) > _MOST_STATES or pc not in self._program.text:
                self.unused = 0
                break
            self._step(pc, taints, lambda expression: expression if isinstance(expression, int) else None)
            pending += ((other, dict(taints)) for other in self._program.onward(pc))

    def _step(self, pc: int, taints: Taints, known: Known) -> None:
        program = self._program
        statement, guard = program.statement(pc), known(program.statement(pc).guard)
        decides = _union(self._of(statement.guard, taints, known, False))
        if guard == 0 and not decides:
            return
        results: Taints = {}
        if (found := assignments(statement)) is not None:
            moves_bytes = bool(_MOVES_BYTES.fullmatch(statement.name))
            results = {name: self._of(value, taints, known, moves_bytes, "P" in name) for name, value in found}
        else:
            read, written = decides | _read_by(program, pc, taints), program.written(pc)
            if program.op(pc) is not Op.ARITHMETIC or ORDERS_LANES.fullmatch(statement.name) or written < 0:
                self.unused &= ~read
                read = decides = 0
            if written > 0:
                names = _names(written) if read else (name for name in taints if register_bit(name) & written)
                results = dict.fromkeys(names, (read,) * 4)
        for name, taint in results.items():
            old = taints.get(name, _CLEAN) if guard is None or decides else _CLEAN
            taints[name] = tuple(new | before | decides for new, before in zip(taint, old, strict=True))
        for name in [name for name, taint in taints.items() if not _union(taint) & self.unused]:
            del taints[name]

    def _of(self, value: Expression, taints: Taints, known: Known, moves_bytes: bool, is_test: bool = False) -> Taint:
        if isinstance(value, Constant):
            return (_union(taints.get(value.register or "", _CLEAN)),) * 4
        if not isinstance(value, Computed):
            return taints.get(value, _CLEAN) if isinstance(value, str) else _CLEAN
        inputs = [self._of(each, taints, known, moves_bytes) for each in value.inputs]
        if not (everything := _union(map(_union, inputs))):
            return _CLEAN
        if value.rule is SELECT and not any(inputs[0]):
            condition = known(value.inputs[0])
            return tuple(map(or_, inputs[1], inputs[2])) if condition is None else inputs[1 if condition else 2]
        if moves_bytes and not is_test:
            fixed = [None if any(taint) else known(each) for each, taint in zip(value.inputs, inputs, strict=True)]
            return self._probed(value.rule.compute, fixed, inputs)
        return (everything,) * 4

    def _probed(self, compute: Callable[..., int], fixed: Sequence[int | None], inputs: Sequence[Taint]) -> Taint:
        """Changes one byte at a time, and sees which bytes of the result follow."""
        found = [0] * 4
        for sample in range(_SAMPLES):
            # A small number may be a shift count.
            numbers = [self._random.getrandbits(32 if sample % 2 else 4) if each is None else each for each in fixed]
            for at, byte in ((at, byte) for at, taint in enumerate(inputs) for byte in range(4) if taint[byte]):
                changed = [*numbers[:at], numbers[at] ^ 0xFF << 8 * byte, *numbers[at + 1 :]]
                for place, differs in enumerate((compute(*numbers) ^ compute(*changed)).to_bytes(4, "little")):
                    found[place] |= inputs[at][byte] if differs else 0
        return tuple(found)


def _read_by(program: Program, pc: int, taints: Taints) -> int:
    """The loaded bytes that an instruction without a rule reads. A call into the driver reads them all."""
    statement, registers = program.statement(pc), reads(program.cfg(pc).at(pc))
    if statement.name == "CALL" and not program.callees(pc):
        registers = -1
    read = ((name, taint) for name, taint in taints.items() if register_bit(name) & registers)
    return _union(taint[byte] for name, taint in read for byte in _bytes_read(statement, name))


def _bytes_read(statement: Statement, register: str) -> Sequence[int]:
    named = [each for each in statement.operands[1:] if re.search(rf"\b{register}\b", each)]
    if len(named) == 1 and (part := _PARTS.get(named[0].strip("-|").partition(".")[2])):
        return part
    is_data = named == [register] and re.fullmatch(r"ST[GSL]?|I2F", statement.name)
    return range(min(4, statements.size_of(statement)) if is_data and register not in statement.operands[0] else 4)


def _names(registers: int) -> list[str]:
    banks = (("R", 255), ("UR", 255), ("P", 7), ("UP", 7))
    starts = ((bank, count, register_bit(f"{bank}0").bit_length() - 1) for bank, count in banks)
    return [f"{bank}{n}" for bank, count, start in starts for n in range(count) if registers >> start + n & 1]


def _union(masks: Iterable[int]) -> int:
    return reduce(or_, masks, 0)
