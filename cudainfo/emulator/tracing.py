"""Replays a warp and keeps how each value was computed, so that it can be followed back to its loads."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from cudainfo.analysis.launch_constants import LaunchConstants
from cudainfo.cubin.program import Program
from cudainfo.emulator.collectives import Results, shuffle
from cudainfo.emulator.replay import Replay, Stop
from cudainfo.emulator.stepper import jump_condition
from cudainfo.emulator.warp import WarpEmulator
from cudainfo.model import Dim3, lanes_of
from cudainfo.sass.instruction import INSTRUCTION_SIZE
from cudainfo.sass.opcodes import Space
from cudainfo.sass.statements import Constant, Expression, MemoryOperand, Statement, memory_operand, source
from cudainfo.sass.values import TRACED, Value


class Load(NamedTuple):
    """One register of a load's result."""

    pc: int
    operand: MemoryOperand
    address: Value
    word: int
    is_signed: bool


class SharedStore(NamedTuple):
    value: Value
    lane: int


class TracingEmulator(WarpEmulator):
    """Marks all that is not a literal as TRACED."""

    def __init__(self, program: Program, launch: LaunchConstants, block: Dim3, warp_index: int) -> None:
        super().__init__(program, launch, block, warp_index)
        self.loads: dict[Value, Load] = {}
        self.shuffles: dict[Value, tuple[Value, Value]] = {}
        """For each result, the value that was shuffled and the lanes that it was taken from."""
        self.shared_stores: dict[tuple[int, int | None], SharedStore] = {}
        """The first of each number to each offset."""

    def _unwritten(self, name: str) -> Value:
        return _traced(super()._unwritten(name))

    def _constant(self, constant: Constant) -> Value:
        return _traced(super()._constant(constant))

    def _note_load(self, pc: int, operand: MemoryOperand, address: Value, is_signed: bool, words: list[Value]) -> None:
        self.loads |= {_traced(word): Load(pc, operand, address, at, is_signed) for at, word in enumerate(words)}

    def _beyond_lane(self, pc: int, statement: Statement, mask: int, guard: Value, is_converged: bool) -> Results:
        results, operands = super()._beyond_lane(pc, statement, mask, guard, is_converged), statement.operands
        if statement.name == "SHFL" and results:
            of_lanes = statement._replace(operands=(*operands[:2], "SR_LANEID", *operands[3:]))
            self.shuffles[results[0][1]] = self.value(source(operands[2])), shuffle(of_lanes, self.value, mask)[0][1]
        elif statement.name in ("ST", "STS", "LDGSTS") and (operand := memory_operand(statement, prefers_shared=True)):
            address, count = self.value(operand.address), max(1, operand.size // 4)
            stored = (self.value(source(operands[-1], word)) for word in range(count))
            words = self._load(pc, statement, mask) if statement.name == "LDGSTS" else list(stored)
            for lane in lanes_of(guard.true_and_unknown(mask)[0]):
                space, at = self.launch.windows.resolve(operand.space, address.at(lane) or 0)
                for word, value in enumerate(words if space is Space.SHARED else ()):
                    self.shared_stores.setdefault((at + 4 * word, value.at(lane)), SharedStore(value, lane))
        return results


def _traced(value: Value) -> Value:
    value.origins |= TRACED
    return value


class Trace(Replay):
    """Ends when one lane comes to the target with a wanted value. It is not checked against any registers."""

    def __init__(self, warp: TracingEmulator, target: int, watched: Expression, lanes: Iterable[int]) -> None:
        super().__init__(warp, target, [watched], dict.fromkeys(lanes, Stop(target + INSTRUCTION_SIZE, {})))
        self.warp = warp
        self.value: Value | None = None
        """That of the watched expression, once the lane has come to the target."""
        self.conditions: list[Value] = []
        """Those of the lane's branches, and of the target's guard."""
        self.rounds: list[tuple[Value, int]] = []
        """For each time that the lane ran the target: the watched value, and how many conditions came before."""

    def follow(
        self, start: int, mask: int, most_steps: int, lane: int, is_wanted: Callable[[int | None], bool]
    ) -> None:
        self._lane, self._is_wanted = lane, is_wanted
        self.go(start, mask, most_steps, lambda _number: False)
        self.has_guessed = any(lanes >> lane & 1 for lanes, _, _ in self._guesses)

    def _jump(self, pc: int, statement: Statement, mask: int, guard: Value) -> None:
        condition = jump_condition(self.warp, statement, guard, self.divergent_steps > 0)
        if mask >> self._lane & 1 and (condition.origins or not condition.is_known):
            self.conditions.append(condition)
        super()._jump(pc, statement, mask, guard)

    def _on_breakpoint(self, pc: int, mask: int) -> int:
        if pc != self._target:
            return mask
        self._lanes_past_target |= mask
        guard, value = map(self.warp.value, (self.program.statement(pc).guard, self._watched[0]))
        if not mask >> self._lane & 1 or guard.at(self._lane) == 0:
            return mask
        self.conditions.append(guard)
        self.rounds.append((value, len(self.conditions)))
        if not self._is_wanted(value.at(self._lane)):
            return mask
        self.value = value
        self.at.clear()
        return 0
