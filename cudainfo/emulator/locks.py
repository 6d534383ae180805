"""Replays a warp from its start, to find lanes that poll a lock word which they took earlier.

Each compare-and-swap or exchange fails twice and then succeeds. If the second failure leaves the lane as the first did,
any number of them would, so the real lane left that loop in the same state, and with the lock.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from cudainfo.emulator.stepper import Stepper, add_lanes
from cudainfo.emulator.warp import WarpEmulator
from cudainfo.model import lanes_of
from cudainfo.model.assumptions import Assumption
from cudainfo.sass.instruction import INSTRUCTION_SIZE, Op
from cudainfo.sass.opcodes import Space
from cudainfo.sass.statements import Statement, following, is_predicate, memory_operand, size_of, source
from cudainfo.sass.values import APPROXIMATE, FROM_MEMORY, FROM_STACK, INVENTED, WORD, Solution, Value, load_origin

_ATTEMPTS = 3
_WRITERS = ("ST", "STG", "STS", "ATOM", "ATOMG", "ATOMS", "RED", "REDG")
_NOT_COMPARED = APPROXIMATE | INVENTED | FROM_MEMORY | FROM_STACK
_ODD_BITS = 0x5A5A5A5A
_State = dict[str, Value]


class Retaken(NamedTuple):
    lane: int
    space: Space
    address: int
    size: int
    taken_at: tuple[int, ...]
    """The PC of the atomic, and then those of the calls that led to it."""
    waits_at: tuple[int, ...]
    assumptions: frozenset[Assumption]


class _Write(NamedTuple):
    mask: int
    space: Space
    size: int
    address: Value


class _Attempt(NamedTuple):
    write: int
    """Its index among the writes."""
    stack: tuple[int, ...]
    free: int
    taken: int


class _Lane:
    def __init__(self) -> None:
        self.attempts: list[_Attempt] = []
        """Those of the loop that it is in."""
        self.locks: dict[int, list[_Attempt]] = {}
        """The attempts of each loop that it has been through, by the index of the last one's write."""
        self.states: list[_State] = []
        """Each time that it came to where it really is, during these attempts."""
        self.rounds = 0
        """How often it has come there since it last got a lock."""
        self.visits: list[list[_State]] = []
        """The same for the earlier times that it ran this loop."""


class LockReplay(Stepper):
    def __init__(
        self,
        emulator: WarpEmulator,
        stacks: Mapping[int, tuple[int, ...]],
        registers: Callable[[int], Mapping[str, int]],
        in_outer_loop: int,
        has_odd_owner: bool = False,
    ) -> None:
        """`stacks` and `registers` tell where each lane really is. Those of `in_outer_loop` may have been there before.

        A taken word holds what the lane itself would store. With `has_odd_owner` it holds another value, which shows
        whether a loop can end without the lock.
        """
        super().__init__(emulator)
        self._stacks, self._registers, self._has_odd_owner = stacks, registers, has_odd_owner
        self._in_outer_loop = in_outer_loop
        self._breakpoints = {stack[0] for stack in stacks.values()}
        self._lanes = {lane: _Lane() for lane in stacks}
        self._writes: list[_Write] = []
        self._guesses: list[tuple[int, Value, int]] = []
        self._before: dict[int, _State] = {}
        self._spun: dict[int, int] = defaultdict(int)
        """The lanes that have jumped to each PC between two attempts."""
        self._failing = self._leaving = self._unsure = 0
        self.found: list[Retaken] = []
        self.without_lock = 0
        """The lanes whose loop turns out to wait for no lock, such as one that retries an update or probes a table."""
        self.has_unknown_address = False
        """Whether a lane may hold the word that it polls, and its registers do not tell."""

    def go(self, start: int, most_steps: int) -> None:
        self.emulator.running = self.at[start] = sum(1 << lane for lane in self._stacks)
        self.advance(most_steps)

    def _on_breakpoint(self, pc: int, mask: int) -> int:
        state = self._state()
        for lane in lanes_of(mask):
            if (pc, *self.calls[lane]) == self._stacks[lane]:
                own = self._lanes[lane]
                own.rounds += 1
                own.states += [state] if self._failing >> lane & 1 else []
                self.without_lock |= (own.rounds > 2 * _ATTEMPTS) << lane
        self._retire(mask & self.without_lock)
        return mask & ~self.without_lock

    def _state(self) -> _State:
        words = self.emulator.local_memory.items()
        return {f"{at} {part}": v for at, parts in words for part, v in parts.items()} | self.emulator.registers

    def _execute(self, pc: int, statement: Statement, mask: int, guard: Value) -> None:
        runs, may_run = guard.true_and_unknown(mask)
        words = self._swapped(statement) if runs and self.program.cfg(pc).at(pc).may_take_lock else None
        if statement.name in _WRITERS and runs | may_run:
            operand = memory_operand(statement)
            address = self.emulator.value(operand.address) if operand else Value()
            space = operand.space if operand else Space.GENERIC
            self._writes.append(_Write(runs | may_run, space, size_of(statement), address))
        if runs | may_run:
            self.emulator.execute(pc, statement, mask, guard)
        if words:
            mask &= ~self._attempt(pc, statement, runs, *words)
        add_lanes(self.at, pc + INSTRUCTION_SIZE, mask)

    def _swapped(self, statement: Statement) -> tuple[list[int | None], list[int | None]] | None:
        """By lane, what the word holds while it is free, and what the lane stores."""
        if "SPIN" in statement.modifiers or size_of(statement) > 8:
            return None

        def numbers(operand: str) -> list[int | None]:
            halves = [self.emulator.value(source(operand, half)) for half in range(size_of(statement) // 4)]
            words = ([half.at(lane) for half in halves] for lane in range(32))
            return [None if None in each else sum((n or 0) << 32 * at for at, n in enumerate(each)) for each in words]

        return numbers(statement.operands[-2] if "CAS" in statement.modifiers else "RZ"), numbers(
            statement.operands[-1]
        )

    def _attempt(
        self, pc: int, statement: Statement, mask: int, free: list[int | None], taken: list[int | None]
    ) -> int:
        """Gives the atomic its results. Returns the lanes that need go no further."""
        state, results, done = self._state(), list[int | None]([None] * 32), 0
        is_repeated: dict[int, bool] = {}
        for lane in lanes_of(mask):
            own, bit, before, after = self._lanes[lane], 1 << lane, free[lane], taken[lane]
            if before is None or after is None or before == after:
                continue
            attempt = _Attempt(len(self._writes) - 1, (pc, *self.calls[lane]), before, after)
            if own.attempts and not self._is_retry(lane, own.attempts[-1], attempt):
                # It went on after a failure that was only supposed.
                self._unsure |= bit
                own.attempts, own.states = [], []
            own.attempts.append(attempt)
            done |= self._leaving & bit
            if len(own.attempts) < _ATTEMPTS:
                self._failing |= bit
                is_odd = self._has_odd_owner and "CAS" in statement.modifiers
                results[lane] = after ^ _ODD_BITS if is_odd else after
            else:
                earlier = self._before[lane]
                if id(earlier) not in is_repeated:
                    is_repeated[id(earlier)] = not _changed(earlier, state, mask)
                is_sure = is_repeated[id(earlier)] and own.attempts[-2].stack == attempt.stack
                results[lane], done = before, done | self._succeed(lane, is_sure)
        self._before |= dict.fromkeys(lanes_of(mask), state)
        if starting := sum(1 << lane for lane in lanes_of(mask) if len(self._lanes[lane].attempts) == 1):
            self._spun = defaultdict(int, {at: lanes & ~starting for at, lanes in self._spun.items()})
        target = next(operand for operand in statement.operands if not is_predicate(operand))
        for half in range(size_of(statement) // 4):
            words = [None if result is None else result >> 32 * half & WORD for result in results]
            self.emulator.write(following(target, half), Value(words, load_origin(pc)), mask)
        self._retire(done)
        return done

    def _is_retry(self, lane: int, first: _Attempt, second: _Attempt) -> bool:
        one, other = (self._writes[attempt.write].address.at(lane) for attempt in (first, second))
        return one == other and (first.free, first.taken) == (second.free, second.taken)

    def _succeed(self, lane: int, is_sure: bool) -> int:
        """Ends a lane's attempts. Returns its bit if it waits here for itself, or has passed where it really is."""
        own, bit = self._lanes[lane], 1 << lane
        found = self._retaken(lane, own) if own.states else None
        is_past = False
        if own.states and own.visits and not found:
            real = self._registers(lane)
            is_past = _misses(own.visits[-1], real, lane) == 0 < _misses(own.states, real, lane)
        own.visits += [own.states] if own.states else []
        own.locks[own.attempts[-1].write], own.attempts, own.states = own.attempts, [], []
        own.rounds = 0
        self._failing, self._leaving = self._failing & ~bit, self._leaving | bit
        self._unsure |= 0 if is_sure else bit
        self.found += [found] if found else []
        return bit if found or is_past else 0

    def _go_on(self, mask: int, pc: int) -> None:
        self._spun[pc] |= mask & self._failing
        self._leaving &= ~(mask & ~self._spun[pc])
        add_lanes(self.at, pc, mask)

    def _on_unknown_branch(self, pc: int, statement: Statement, mask: int, condition: Value) -> int:
        """Takes the shorter way to where the lane really is. That is a guess if the other way leads there too."""
        taken, after = 0, pc + INSTRUCTION_SIZE
        goals: dict[int, int] = {}
        for lane in lanes_of(mask):
            # Each call leads to the same few functions, so the goal is within the function that the lane is in.
            stack, calls = self._stacks[lane], self.calls[lane]
            is_on_the_way = len(calls) < len(stack) and calls == stack[len(stack) - len(calls) :]
            add_lanes(goals, stack[-1 - len(calls)] if is_on_the_way else stack[0], 1 << lane)
        for goal, lanes in goals.items():
            distances = self.program.distances(goal)
            ways = [to for to in self.program.onward(pc) if to in distances and self.program.op(to) is not Op.TRAP]
            if not ways or pc not in distances:
                self._retire(lanes)
                continue
            falls = min(ways, key=distances.__getitem__) == after
            self._guesses += [(lanes, condition, int(not falls))] if len(ways) > 1 else []
            self._go_on(lanes if falls else 0, after)
            taken |= 0 if falls else lanes
        return taken

    def _retaken(self, lane: int, own: _Lane) -> Retaken | None:
        """Reads the lane's registers only if the word may be one that it holds."""
        if not any(at in own.locks for at, _ in self._possible_writes(lane, own, lambda value: value.at(lane))):
            return None
        real = self._registers(lane)
        misses = [_misses(states, real, lane) for states in (*own.visits, own.states)]
        is_repeated = self._in_outer_loop >> lane & 1
        if is_repeated and misses[-1]:
            return None
        observed = [(value, real[name]) for name, value in _steady(own.states, real, lane) if value.at(lane) is None]
        solution, assumptions = Solution(lane, observed), set()
        guesses = [(solution.of(condition), way) for mask, condition, way in self._guesses if mask >> lane & 1]
        if not solution.is_consistent or any(number not in (None, way) for number, way in guesses):
            return None
        writes = dict(self._possible_writes(lane, own, solution.of))
        at = next((at for at, is_same in writes.items() if is_same), None)
        # A thread that waits for another value than the one that it replaced is waiting for an answer.
        if at not in own.locks or at is None or own.locks[at][-1].free != own.attempts[0].free:
            self.has_unknown_address |= any(each in own.locks and not writes[each] for each in writes)
            return None
        last = self._writes[own.attempts[-1].write]
        addresses = {solution.of(self._writes[each.write].address) for each in (*own.locks[at], *own.attempts)}
        if len(addresses) > 1 or (address := addresses.pop()) is None:
            return None
        # The registers may be those of another round, unless a known one tells the rounds apart.
        since = (write for write in self._writes[at:] if write.mask >> lane & 1)
        is_solved = any(write.address.at(lane) is None for write in since)
        is_ambiguous = 0 in misses[:-1] or (is_repeated and is_solved and not own.visits)
        if (
            (misses[-1] and not self._unsure >> lane & 1)
            or is_ambiguous
            or any(number is None for number, _ in guesses)
        ):
            assumptions.add(Assumption.PATH)
        assumptions |= {Assumption.LOCK_TAKEN} if self._unsure >> lane & 1 else set()
        assumptions |= {Assumption.LOCK_KEPT} if len(writes) > 1 else set()
        space, address = self.emulator.launch.windows.resolve(last.space, address)
        return Retaken(
            lane, space, address, last.size, own.locks[at][-1].stack, own.attempts[-1].stack, frozenset(assumptions)
        )

    def _possible_writes(
        self, lane: int, own: _Lane, number: Callable[[Value], int | None]
    ) -> Iterator[tuple[int, bool]]:
        """The lane's earlier writes that may be to the polled word, latest first, and whether each surely is."""
        resolve, polled = self.emulator.launch.windows.resolve, self._writes[own.attempts[0].write]
        address = number(polled.address)
        for at in reversed(range(own.attempts[0].write)):
            if not (write := self._writes[at]).mask >> lane & 1:
                continue
            if address is None or (other := number(write.address)) is None:
                if Space.GENERIC in (write.space, polled.space) or write.space is polled.space:
                    yield at, False
                continue
            (space, start), (other_space, other) = resolve(polled.space, address), resolve(write.space, other)
            if space is other_space and -write.size < other - start < polled.size:
                yield at, True
                return


def _changed(first: _State, second: _State, mask: int) -> bool:
    """Whether a known value differs. An unknown one makes a guess of any branch that it decides."""
    pairs = ((first[name], value) for name, value in second.items() if first.get(name, value) is not value)
    return any(one.at(lane) != other.at(lane) for one, other in pairs for lane in lanes_of(mask))


def _steady(states: list[_State], real: Mapping[str, int], lane: int) -> Iterator[tuple[str, Value]]:
    """The registers that depend neither on the number of attempts nor on what these read."""
    for name in real:
        first, last = states[0].get(name), states[-1].get(name)
        if first and last and not last.origins & _NOT_COMPARED:
            is_same = first is last or first.at(lane) == last.at(lane) is not None
            yield from [(name, last)] if is_same else []


def _misses(states: list[_State], real: Mapping[str, int], lane: int) -> int:
    return sum(value.at(lane) not in (None, real[name]) for name, value in _steady(states, real, lane))
