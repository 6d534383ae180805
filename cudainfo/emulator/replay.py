"""Runs a stopped warp again until its registers equal the real ones. What rests on a guess carries an assumption."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from math import inf, prod
from typing import NamedTuple

from cudainfo.cubin.program import RETURN_STEPS
from cudainfo.emulator.stepper import Stepper, add_lanes
from cudainfo.emulator.warp import WarpEmulator, lanes_by_value
from cudainfo.model import ALL_LANES, WARP_SIZE, lanes_of
from cudainfo.model.assumptions import Assumption
from cudainfo.sass.instruction import INSTRUCTION_SIZE
from cudainfo.sass.statements import Expression, Statement, source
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
    is_tainted: bool


class _Match(NamedTuple):
    visits: int
    guesses: int
    registers: Mapping[str, Value]


class _Solved(NamedTuple):
    solution: Solution
    known: list[tuple[Value, int]] | None
    """The registers and guesses that it was solved from. None for a visit too early for them to tell anything."""
    first_guess: float
    has_unconfirmed_guess: bool


class Replay(Stepper):
    """At an unknown branch it skips to where both sides meet. It guesses only if the target or a stop lies between."""

    def __init__(self, warp: WarpEmulator, target: int, watched: Sequence[Expression], stops: Mapping[int, Stop]):
        """`watched` is evaluated each time that a lane comes to `target`. A lane without a stop has exited."""
        super().__init__(warp)
        warp.faulting_pc, self._target, self._watched, self._stops = target, target, watched, stops
        stop_pcs = Value([stops[lane].pc if lane in stops else None for lane in range(WARP_SIZE)])
        self._stopped_at = lanes_by_value(stop_pcs, ALL_LANES)
        self._breakpoints = {target, *(stop.pc for stop in stops.values())}
        self._visits: list[_Visit] = []
        self._guesses: list[tuple[int, Value, int]] = []
        self._matches: dict[int, list[_Match]] = defaultdict(list)
        self._lanes_past_target = self._with_bad_use = 0
        self._not_exited = (1 << min(WARP_SIZE, prod(warp.launch.grid.block_dim) - WARP_SIZE * warp.warp_index)) - 1
        self._converged_at: int | None = None
        """The value of `divergent_steps` when the hardware was last sure to have all lanes together."""
        self._whole_barriers: dict[str, bool] = {}
        """For each convergence barrier, whether all lanes set it up together."""
        self._is_tainted = False
        """Whether a shuffle may have carried a guess to another lane, whose registers cannot confirm it."""
        self._last_mismatch = "R1"
        """The register that differed last, and so is compared first."""
        self.stack_error: int | None = None
        """How far the real stack pointer was from the replay's, when a lane first came to its stop."""

    def go(self, start: int, mask: int, most_steps: int, is_bad: Callable[[int], bool], once: bool = False) -> None:
        """Ends early once a lane is at its stop after a use whose first value `is_bad`. With `once`, at any stop."""
        self._is_bad, self._once, self._is_settled, self._converged_at = is_bad, once, once, None if once else 0
        self.emulator.running = self.at[start] = mask
        self.advance(most_steps)
        self.is_cut_short, self.has_diverged = bool(self.at), bool(self.divergent_steps)
        self.has_agreed, self.has_guessed = any(map(self._matches.get, self._stops)), bool(self._guesses)
        self._lose(self.emulator.running)

    def _execute(self, pc: int, statement: Statement, mask: int, guard: Value) -> None:
        if guard.lanes != 0:
            is_converged = self._converged_at == self.divergent_steps and mask == self._not_exited and not self._guesses
            if statement.name in ("BSSY", "BSYNC", "WARPSYNC", "BREAK", "YIELD", "NANOSLEEP"):
                self._note_convergence(statement, mask if guard.lanes == 1 else 0, is_converged)
            elif statement.name == "SHFL" and self._guesses:
                self._is_tainted |= self.emulator.value(source(statement.operands[2])).lanes is not None
            self.emulator.execute(pc, statement, mask, guard, is_converged)
        add_lanes(self.at, pc + INSTRUCTION_SIZE, mask)

    def _note_convergence(self, statement: Statement, mask: int, is_converged: bool) -> None:
        """Lanes at one PC may still run apart on the hardware, and a vote counts only those that run together."""
        name, operand = statement.name, statement.operands[0] if statement.operands else "RZ"
        if name == "WARPSYNC":
            members = ALL_LANES if "ALL" in statement.modifiers else self.emulator.value(source(operand)).lanes
            is_converged = type(members) is int and not mask & ~members
        elif name == "BSYNC":
            is_converged = self._whole_barriers.pop(operand, False)
        elif name == "BSSY":
            self._whole_barriers[operand] = is_converged and bool(mask)
        else:
            is_converged, self._whole_barriers = False, {}
        self._converged_at = self.divergent_steps if is_converged and mask == self._not_exited else None

    def _exit(self, mask: int) -> None:
        for lane in lanes_of(mask & self._stopped_at.get(None, 0)):
            self._matches[lane].append(_Match(len(self._visits), len(self._guesses), {}))
        self._is_settled |= bool(mask & self._with_bad_use) and not self._stops
        self._not_exited &= ~mask
        self._retire(mask)

    def _on_breakpoint(self, pc: int, mask: int) -> int:
        if stopped := mask & self._stopped_at.get(pc, 0):
            mask &= ~self._arrive(pc, stopped)
        if mask and pc == self._target:
            self._visit(mask)
        return mask

    def _visit(self, mask: int) -> None:
        guard, *values = map(self.emulator.value, (self.program.statement(self._target).guard, *self._watched))
        self._visits.append(_Visit(mask, guard, values, len(self._guesses), self._last_condition, self._is_tainted))
        self._lanes_past_target |= mask
        for value in (guard, *values):
            self.origins_used |= value.origins
        for number, lanes in lanes_by_value(values[0], guard.true_and_unknown(mask)[0]).items():
            if lanes and number is not None and not values[0].origins & INVENTED and self._is_bad(number):
                self._with_bad_use |= lanes

    def _compared(self, registers: Mapping[str, Value]) -> list[tuple[str, Value]]:
        """The registers that must equal the real ones. Memory may have changed, so only loads that matter count."""
        excused = APPROXIMATE | INVENTED | FROM_MEMORY & ~self.origins_used
        named = ((name, value) for name, value in registers.items() if not (name[0] == "U" and self.divergent_steps))
        return [(name, value) for name, value in named if not value.origins & excused]

    def _arrive(self, pc: int, mask: int) -> int:
        """Notes the lanes whose registers are those of their stop, and returns those that need go no further."""
        if self._once and not (mask := mask & self._lanes_past_target):
            return 0
        self._lanes_past_target &= ~mask
        registers, matched = self.emulator.registers, 0
        known = [pair for pair in self._compared(registers) if pair[1].lanes is not None]
        known.sort(key=lambda pair: pair[0] != self._last_mismatch)
        for lane in lanes_of(mask):
            real = self._stops[lane].registers
            if self.stack_error is None and "R1" in real and (ours := self.emulator.value("R1").at(lane)) is not None:
                self.stack_error = real["R1"] - ours
            for name, value in known:
                if (number := value.at(lane)) is not None and real.get(name, number) != number:
                    self._last_mismatch = name
                    break
            else:
                matched |= 1 << lane
        match = _Match(len(self._visits), len(self._guesses), dict(registers) if matched else {})
        for lane in lanes_of(matched):
            self._matches[lane].append(match)
        self._is_settled |= bool(matched & self._with_bad_use)
        ahead = self.program.distances(pc) if pc in self.program.text else {}
        can_return = pc in ahead and any(other in ahead for other in self.program.onward(pc))
        if can_return and self._is_settled:
            self._lose(done := mask if self._once else matched)
            return done
        self._retire(done := 0 if can_return else mask)
        return done

    def _by_stop(self, mask: int) -> list[tuple[int | None, int]]:
        return [(pc, mask & lanes) for pc, lanes in self._stopped_at.items() if mask & lanes]

    def _go_on(self, mask: int, pc: int) -> None:
        """Sends lanes to `pc`, but retires those that could not reach their stop from there."""
        for stop, lanes in self._by_stop(mask):
            is_past = stop is not None and stop in self.program.text and pc not in self.program.distances(stop)
            self._retire(lanes if is_past else 0)
            add_lanes(self.at, pc, 0 if is_past else lanes)

    def _on_unknown_branch(self, pc: int, statement: Statement, mask: int, condition: Value) -> int:
        self._converged_at, self._whole_barriers, taken = None, {}, 0
        for stop, lanes in self._by_stop(mask):
            is_in_code = stop is not None and stop in self.program.text
            if (is_in_code or stop is None) and (skip := self.program.skip(pc, self._target, stop)):
                self.emulator.forget(skip.written, lanes)
                if skip.stores:
                    self.emulator.local_memory.clear()
                self._go_on(lanes, skip.join)
            elif stop is not None and is_in_code:
                taken |= self._guess(pc, lanes & self._lanes_past_target, condition, stop, stop)
                taken |= self._guess(pc, lanes & ~self._lanes_past_target, condition, self._target, stop)
            else:
                self._lose(lanes)
        return taken

    def _guess(self, pc: int, mask: int, condition: Value, goal: int, stop: int) -> int:
        """Sends the lanes the shorter way to `goal`, or else to their stop. Returns them if they are to jump."""
        distances, to_stop, after = self.program.distances(goal), self.program.distances(stop), pc + INSTRUCTION_SIZE
        if pc not in distances or distances[pc] >= RETURN_STEPS > to_stop.get(pc, RETURN_STEPS):
            distances = to_stop
        falls = distances.get(after, -2) + 1 == distances.get(pc)
        self._guesses += [(mask, condition, int(not falls))] if mask else []
        self._go_on(mask if falls else 0, after)
        return 0 if falls else mask

    def first_values(self, lane: int) -> tuple[list[int | None], int, bool] | None:
        """A lane's first visit, unchecked: its values, the last condition's origins, and whether it took a guess."""
        visit = next((visit for visit in self._visits if visit.mask >> lane & 1), None)
        return visit and ([value.at(lane) for value in visit.values], visit.condition, bool(visit.guesses))

    def uses(self, lane: int) -> list[Use] | None:
        """The lane's executions of the target, or None if the replay never agreed with its registers."""
        if not (matches := self._matches.get(lane)):
            return None
        visits = [at for at, visit in enumerate(self._visits) if visit.mask >> lane & 1]
        # Where rounds of a loop cannot be told apart, the one after a bad use, or else after any use, stands for all.
        later = [match for match in matches if visits and visits[0] < match.visits]
        match = matches[-1] if self._with_bad_use >> lane & 1 else (later or matches)[0]
        if (solved := self._solve(lane, match)) is None:
            return None
        visits = [at for at in visits if at < match.visits]
        unsolved = solved._replace(solution=Solution(lane, []), known=None)
        uses = (self._use(at, lane, solved if at >= visits[-_MOST_SOLVED:][0] else unsolved) for at in visits)
        return [use for use in uses if use]

    def _solve(self, lane: int, match: _Match) -> _Solved | None:
        """Works out unknown values from the lane's real registers. None if those contradict the replay."""
        real = self._stops[lane].registers if lane in self._stops else {}
        compared = self._compared(match.registers)
        known = [(value, real[name]) for name, value in compared if name in real and value.at(lane) is None]
        solution = Solution(lane, known)
        guesses = {at: guess[1:] for at, guess in enumerate(self._guesses[: match.guesses]) if guess[0] >> lane & 1}
        if any(solution.of(condition) not in (None, way) for condition, way in guesses.values()):
            return None
        if unconfirmed := [guess for guess in guesses.values() if solution.of(guess[0]) is None]:
            solution = Solution(lane, known := [*known, *unconfirmed[-_MOST_SOLVED:]])
        solved = _Solved(solution, known, min(guesses, default=inf), bool(unconfirmed))
        return solved if solution.is_consistent else None

    def _use(self, at: int, lane: int, solved: _Solved) -> Use | None:
        """What the lane did at that visit. None if its guard was false."""
        (_, guard, values, guessed, _, is_tainted), solution = self._visits[at], solved.solution
        if (runs := solution.of(guard)) is None and solved.known is not None:
            # The guard is lost, so the registers decide whether the lane can have run the instruction.
            solution, otherwise = (Solution(lane, [*solved.known, (guard, way)]) for way in (1, 0))
            runs = None if solution.is_consistent and otherwise.is_consistent else int(solution.is_consistent)
        if runs == 0:
            return None
        matches = self._matches[lane]
        is_unique = len(matches) == 1 and not self.lost >> lane & 1
        is_solved = None in (guard.at(lane), values[0].at(lane)) or solved.first_guess < guessed
        rests_on = {
            Assumption.PATH: runs is None or is_tainted or (is_solved and solved.has_unconfirmed_guess),
            Assumption.SAME_ROUND: (is_solved and not is_unique) or at >= matches[0].visits,
            Assumption.UNCHANGED_MEMORY: self.origins_used & FROM_MEMORY,
        }
        numbers, assumptions = tuple(map(solution.of, values)), frozenset(filter(rests_on.get, rests_on))
        return Use(at, lane, numbers, values[0].origins, assumptions)
