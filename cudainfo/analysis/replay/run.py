"""Follows a warp's lanes through the code, until their registers equal those at which the warp was stopped."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from cudainfo.analysis.replay.jumps import JUMPS, destination, jump_condition, taken_and_unknown
from cudainfo.analysis.replay.machine import Machine
from cudainfo.cubin.program import RETURN_STEPS
from cudainfo.model import lanes_of
from cudainfo.model.assumptions import Assumption
from cudainfo.sass.instruction import INSTRUCTION_SIZE
from cudainfo.sass.statements import Expression, Statement
from cudainfo.sass.values import APPROXIMATE, FROM_MEMORY, INVENTED, Solution, Value

_MOST_SOLVED = 8
"""A lane's latest visits, whose values its registers can still show."""


class Stop(NamedTuple):
    """A lane as the source shows it."""

    pc: int
    registers: Mapping[str, int]


class Use(NamedTuple):
    """One lane's execution of the watched instruction."""

    visit: int
    lane: int
    numbers: tuple[int | None, ...]
    """Of the watched expressions."""
    origins: int
    assumptions: frozenset[Assumption]


class _Visit(NamedTuple):
    mask: int
    guard: Value
    values: list[Value]
    guesses: int
    condition: int


class _Match(NamedTuple):
    visits: int
    guesses: int
    registers: Mapping[str, Value]


class Run:
    def __init__(self, machine: Machine, target: int, watched: Sequence[Expression], stops: Mapping[int, Stop]) -> None:
        """A lane without a stop has exited. `watched` is evaluated each time that a lane comes to `target`."""
        self._machine, self._program = machine, machine.program
        self._target, self._watched, self._stops = target, watched, stops
        self._standing: dict[int, int] = defaultdict(int)
        for lane, stop in stops.items():
            self._standing[stop.pc] |= 1 << lane
        self._at: dict[int, int] = {}
        self._visits: list[_Visit] = []
        self._guesses: list[tuple[int, Value, int]] = []
        self._matches: dict[int, list[_Match]] = defaultdict(list)
        self._returns: dict[int, list[int]] = defaultdict(list)
        self._heading_home = self._unfinished = self._with_bad_use = self._relied = self._condition = 0
        self.has_diverged = self._is_settled = False
        self._telling = "R1"
        """The register that differed last, and so is compared first."""
        self.steps, self.is_cut_short = 0, False
        self.stack_error: int | None = None
        """How far the real stack pointer was from the replay's, when a lane first came to its stop."""

    def go(self, start: int, mask: int, most_steps: int, is_bad: Callable[[int], bool], once: bool = False) -> None:
        """Ends early once a lane is at its stop after a use whose first value `is_bad`. With `once`, at any stop."""
        machine, at, text = self._machine, self._at, self._program.text
        self._is_settled, machine.running, at[start] = once, mask, mask
        while at and self.steps < most_steps:
            self.steps += 1
            mask = at.pop(pc := min(at))
            self.has_diverged |= bool(at)
            if mask & self._standing.get(pc, 0):
                mask &= ~self._arrive(pc, mask & self._standing[pc], once)
            if pc not in text or not mask:
                self._lose(mask)
                continue
            statement = self._program.statement(pc)
            guard = machine.value(statement.guard)
            if pc == self._target:
                self._visit(mask, guard, is_bad)
            if statement.name in JUMPS:
                self._jump(pc, statement, mask, guard)
                continue
            if guard.lanes != 0:
                machine.execute(pc, statement, mask, guard, may_fault=pc == self._target)
            self._send(mask, pc + INSTRUCTION_SIZE)
        self.is_cut_short = bool(at)
        self._unfinished |= machine.running

    def _send(self, mask: int, pc: int) -> None:
        if mask:
            self._at[pc] = self._at.get(pc, 0) | mask

    def _retire(self, mask: int) -> None:
        self._machine.running &= ~mask

    def _lose(self, mask: int) -> None:
        self._unfinished |= mask
        self._retire(mask)

    def _visit(self, mask: int, guard: Value, is_bad: Callable[[int], bool]) -> None:
        values = list(map(self._machine.value, self._watched))
        self._visits.append(_Visit(mask, guard, values, len(self._guesses), self._condition))
        self._heading_home |= mask
        for value in (guard, *values):
            self._relied |= value.origins & FROM_MEMORY
        if values[0].lanes is not None and not values[0].origins & INVENTED:
            for lane in lanes_of(mask):
                if guard.at(lane) and (number := values[0].at(lane)) is not None and is_bad(number):
                    self._with_bad_use |= 1 << lane

    def _compared(self, registers: Mapping[str, Value]) -> list[tuple[str, Value]]:
        """Memory that has changed since may have left any value in a register, unless the uses depend on it."""
        excused = APPROXIMATE | INVENTED | FROM_MEMORY & ~self._relied
        named = ((name, value) for name, value in registers.items() if not (name[0] == "U" and self.has_diverged))
        return [(name, value) for name, value in named if not value.origins & excused]

    def _arrive(self, pc: int, mask: int, once: bool) -> int:
        """Notes the lanes whose registers are those of their stop, and returns those that need go no further."""
        if once and not (mask := mask & self._heading_home):
            return 0
        self._heading_home &= ~mask
        registers, matched = self._machine.registers, 0
        known = [pair for pair in self._compared(registers) if pair[1].lanes is not None]
        known.sort(key=lambda pair: pair[0] != self._telling)
        for lane in lanes_of(mask):
            real = self._stops[lane].registers
            if self.stack_error is None and "R1" in real and (ours := self._machine.value("R1").at(lane)) is not None:
                self.stack_error = real["R1"] - ours
            for name, value in known:
                if (number := value.at(lane)) is not None and real.get(name, number) != number:
                    self._telling = name
                    break
            else:
                matched |= 1 << lane
        match = _Match(len(self._visits), len(self._guesses), dict(registers) if matched else {})
        for lane in lanes_of(matched):
            self._matches[lane].append(match)
        self._is_settled |= bool(matched & self._with_bad_use)
        ahead = self._program.distances(pc) if pc in self._program.text else {}
        can_return = pc in ahead and any(other in ahead for other in self._program.onward(pc))
        if can_return and (once or self._is_settled):
            self._lose(done := mask if once else matched)
            return done
        self._retire(done := 0 if can_return else mask)
        return done

    def _jump(self, pc: int, statement: Statement, mask: int, guard: Value) -> None:
        guard = jump_condition(self._machine, statement, guard, self.has_diverged)
        self._relied |= guard.origins & FROM_MEMORY
        self._condition = guard.origins or self._condition
        taken, unknown = taken_and_unknown(guard, mask)
        self._go_on(mask & ~taken & ~unknown, pc + INSTRUCTION_SIZE)
        for now, lanes in self._by_stop(unknown):
            taken |= self._without_condition(pc, statement, lanes, guard, now)
        if taken:
            self._take(pc, statement, taken)

    def _by_stop(self, mask: int) -> Iterator[tuple[int | None, int]]:
        for pc, standing in self._standing.items() if mask else ():
            if mask & standing:
                yield pc, mask & standing
                mask &= ~standing
        if mask:
            yield None, mask

    def _go_on(self, mask: int, pc: int) -> None:
        """Lanes that have passed their stop for the last time are done."""
        for now, lanes in self._by_stop(mask):
            is_past = now is not None and now in self._program.text and pc not in self._program.distances(now)
            self._retire(lanes if is_past else 0)
            self._send(0 if is_past else lanes, pc)

    def _without_condition(self, pc: int, statement: Statement, mask: int, guard: Value, now: int | None) -> int:
        """Skips both sides of the branch, or else guesses. Returns the lanes that are to take it."""
        if now is not None and now not in self._program.text:
            self._lose(mask)
        elif skip := self._program.skip(pc, self._target, now):
            self._machine.forget(skip.written, mask)
            if skip.stores:
                self._machine.forget_local_memory()
            self._go_on(mask, skip.join)
        elif now is None:
            self._lose(mask)
        else:
            taken = 0
            for goal, lanes in ((now, mask & self._heading_home), (self._target, mask & ~self._heading_home)):
                distances, after = self._program.distances(goal), pc + INSTRUCTION_SIZE
                home = self._program.distances(now)
                if pc not in distances or distances[pc] >= RETURN_STEPS > home.get(pc, RETURN_STEPS):
                    distances = home
                falls = distances.get(after, -2) + 1 == distances.get(pc)
                self._guesses += [(lanes, guard, int(not falls))] if lanes else []
                self._go_on(lanes if falls else 0, after)
                taken |= 0 if falls else lanes
            return taken
        return 0

    def _take(self, pc: int, statement: Statement, mask: int) -> None:
        name, after = statement.name, pc + INSTRUCTION_SIZE
        if name in ("EXIT", "KILL"):
            for lane in lanes_of(mask):
                if lane not in self._stops:
                    self._matches[lane].append(_Match(len(self._visits), len(self._guesses), {}))
            self._is_settled |= bool(mask & self._with_bad_use) and not self._stops
            return self._retire(mask)
        groups: dict[int | None, int] = defaultdict(int)
        target = destination(self._machine, statement)
        if name == "BRA":
            groups[target.lanes] = mask
        for lane in () if name == "BRA" else lanes_of(mask):
            to, returns = target.at(lane), self._returns[lane]
            if name == "RET" and "ABS" in statement.modifiers and returns:
                to = to or returns[-1]
            if name == "RET":
                del returns[-1:]
            elif name == "CALL" and to in self._program.text:
                returns.append(after)
            groups[to] |= 1 << lane
        for to, lanes in groups.items():
            if to is not None and to in self._program.text:
                self._go_on(lanes, to)
            elif name == "CALL" and self._program.calls_driver(pc):
                self._machine.forget(self._program.written(pc), lanes)
                self._go_on(lanes, after)
            else:
                self._lose(lanes)
        return None

    @property
    def has_agreed(self) -> bool:
        return any(self._matches.get(lane) for lane in self._stops)

    @property
    def has_guessed(self) -> bool:
        return bool(self._guesses)

    def first_values(self, lane: int) -> tuple[list[int | None], int, bool] | None:
        """Unchecked: a lane's first visit, the origins of the last condition before it, and whether it took a guess."""
        visit = next((visit for visit in self._visits if visit.mask >> lane & 1), None)
        return visit and ([value.at(lane) for value in visit.values], visit.condition, bool(visit.guesses))

    def uses(self, lane: int) -> list[Use] | None:
        """None if the replay never agreed with the lane's registers."""
        if not (matches := self._matches.get(lane)):
            return None
        visits = [at for at, visit in enumerate(self._visits) if visit.mask >> lane & 1]
        # Where rounds of a loop cannot be told apart, the one after a bad use, or else after any use, stands for all.
        later = [match for match in matches if visits and visits[0] < match.visits]
        match = matches[-1] if self._with_bad_use >> lane & 1 else (later or matches)[0]
        real = self._stops[lane].registers if lane in self._stops else {}
        compared = self._compared(match.registers)
        observed = [(value, real[name]) for name, value in compared if name in real and value.at(lane) is None]
        solution = Solution(lane, observed)
        guesses = {at: guess[1:] for at, guess in enumerate(self._guesses[: match.guesses]) if guess[0] >> lane & 1}
        unconfirmed = {at: guess for at, guess in guesses.items() if solution.of(guess[0]) is None}
        assumed = [*observed, *list(unconfirmed.values())[-_MOST_SOLVED:]]
        if any(solution.of(condition) not in (None, way) for condition, way in guesses.values()):
            return None
        if not (solution := Solution(lane, assumed) if unconfirmed else solution).is_consistent:
            return None
        unsolved = Solution(lane, [])
        is_unique = len(matches) == 1 and not self._unfinished >> lane & 1
        visits, uses = [at for at in visits if at < match.visits], []
        for at in visits:
            _, guard, values, guessed, _ = self._visits[at]
            own = solution if at >= visits[-_MOST_SOLVED:][0] else unsolved
            if (runs := own.of(guard)) is None and own is solution:
                # The guard is lost, so the registers decide whether the lane can have run the instruction.
                own = Solution(lane, [*assumed, (guard, 1)])
                runs = (
                    0 if not own.is_consistent else None if Solution(lane, [*assumed, (guard, 0)]).is_consistent else 1
                )
            if runs == 0:
                continue
            is_solved = None in (guard.at(lane), values[0].at(lane)) or min(guesses, default=guessed) < guessed
            rests_on = {
                Assumption.PATH: runs is None or (is_solved and bool(unconfirmed)),
                Assumption.SAME_ROUND: (is_solved and not is_unique) or at >= matches[0].visits,
                Assumption.UNCHANGED_MEMORY: bool(self._relied),
            }
            numbers = tuple(map(own.of, values))
            uses.append(Use(at, lane, numbers, values[0].origins, frozenset(filter(rests_on.get, rests_on))))
        return uses
