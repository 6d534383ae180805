"""Works out which addresses a launch's warps will touch, by running their integer instructions on the host.

A forecast only chooses what to try. Where it lacks a value it guesses, and no race is reported on its word.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from math import prod
from typing import NamedTuple

from cudainfo.analysis.hierarchy import ResidentBlock
from cudainfo.analysis.replay.jumps import JUMPS, destination, jump_condition, taken_and_unknown
from cudainfo.analysis.replay.launch import LaunchConstants
from cudainfo.cubin.program import Program
from cudainfo.model import lanes_of, lowest_lane
from cudainfo.race.findings import Line, WarpId
from cudainfo.race.machine import Memory, Place, SharingMachine
from cudainfo.race.sites import Site, Strength, lane_ordering
from cudainfo.sass.cfg import reachable
from cudainfo.sass.instruction import INSTRUCTION_SIZE, Op
from cudainfo.sass.statements import Statement
from cudainfo.sass.values import Value, load_origin
from cudainfo.support.caching import cached_on_self

MOST_INSTRUCTIONS, LEAST_BLOCKS = 120_000, 3
"""Of a whole forecast, in which at least that many blocks get their share."""
MOST_VISITS = 128
"""Of one access by one warp. Each visit that a warp is let past costs two calls of the driver."""
_MOST_POLLS = 40
_COST_OF_ACCESS = 4
"""In instructions. Each of its lanes is worked out and paired by itself."""

Clock = Mapping[WarpId, int]
"""A vector clock: the warps that have had a say in getting here, and how many of their steps are known to be past."""


class Step(NamedTuple):
    """One warp's execution of one access."""

    warp: WarpId
    order: int
    site: Site
    line: Line
    lanes: int
    """Those that came, whatever their guard."""
    places: Mapping[int, Place]
    origins: int
    stored: Value | None
    phase: int
    """How many block barriers the warp has passed."""
    lane_phase: int
    """How many instructions it has passed that may order its lanes."""
    clock: Clock
    has_competed: bool
    """Whether it has read a flag or a counter, whose value depends on who comes first."""
    is_guess: bool

    @property
    def blind_lanes(self) -> list[int]:
        return [lane for lane, place in self.places.items() if place.address is None]

    def follows(self, other: Step) -> bool:
        return self.clock.get(other.warp, 0) > other.order


class _Warp:
    def __init__(self, warp: WarpId, number: int, machine: SharingMachine, at: dict[int, int], allowance: int) -> None:
        self.id, self.number, self.machine, self.allowance = warp, number, machine, allowance
        machine.running = sum(at.values())
        self.at, self.polling, self.at_barrier = at, dict[int, int](), dict[int, int]()
        """Masks of lanes, by PC."""
        self.calls: dict[int, tuple[int, ...]] = defaultdict(tuple)
        self.steps: list[Step] = []
        self.visits: Counter[int] = Counter()
        self.last_read: dict[int, tuple[Mapping[int, Place], bytes | None]] = {}
        self.polls: Counter[int] = Counter()
        self.clock: Clock = {}
        self.phase = self.lane_phase = 0
        self.has_competed = self.has_guessed = False

    @property
    def own_clock(self) -> Clock:
        return {**self.clock, self.id: len(self.steps)}


def _merged(clock: Clock, *others: Clock) -> Clock:
    """It stays the same object unless something is new."""
    for other in others:
        if news := {warp: steps for warp, steps in other.items() if steps > clock.get(warp, -1)}:
            clock = {**clock, **news}
    return clock


def _add(lanes_at: dict[int, int], pc: int, mask: int) -> None:
    if mask:
        lanes_at[pc] = lanes_at.get(pc, 0) | mask


class Forecast:
    """Blocks run one after the other, and a block's warps from barrier to barrier."""

    def __init__(
        self,
        program: Program,
        launch: LaunchConstants,
        memory: Memory,
        sites: Mapping[int, Site],
        line_of: Callable[[tuple[int, ...]], Line],
    ) -> None:
        """`line_of` takes a PC and the calls that led there."""
        self._program, self._launch, self._memory, self._sites, self._line_of = program, launch, memory, sites, line_of
        self._lane_ordering = lane_ordering(program, sites)
        self._blocks: list[list[_Warp]] = []
        self._signals: dict[Place, Clock] = {}
        """What a synchronising read of that place comes after."""
        self._instructions = self._deciding = 0
        self.is_cut_short = False
        self._seeds: set[int] = set()
        self.reached: set[int] = set()

    def run(self, entry: int, blocks: Sequence[ResidentBlock]) -> None:
        numbers = count()
        for block in blocks:
            if self._instructions >= MOST_INSTRUCTIONS:
                break
            allowance = MOST_INSTRUCTIONS // min(LEAST_BLOCKS, len(blocks)) // len(block.warps)
            self._blocks.append([])
            for resident in block.warps:
                warp = WarpId(block.idx, resident.index)
                machine = SharingMachine(self._program, self._launch, warp, self._memory)
                self._blocks[-1].append(_Warp(warp, next(numbers), machine, {entry: resident.launched_mask}, allowance))
            self._run_block(self._blocks[-1])
        # What is left polls for another block, or for another warp of its own.
        while waiting := [warps for warps in self._blocks if any(warp.polling for warp in warps)]:
            for warps in waiting:
                self._run_block(warps)

    @property
    def blocks(self) -> int:
        return len(self._blocks)

    @property
    def paths(self) -> dict[WarpId, list[Step]]:
        return {warp.id: warp.steps for warps in self._blocks for warp in warps}

    @property
    def waiting(self) -> set[int]:
        """The loads that give a compare-and-swap its first value, and the volatile ones that are part of a protocol.

        Those decide a branch, or read from a warp that has read such a word itself, as in a relaxation.
        """
        steps = [step for path in self.paths.values() for step in path if step.site.strength is Strength.VOLATILE]
        replies = {place for step in steps if step.site.writes and step.has_competed for place in step.places.values()}
        exchanging = {step.site.pc for step in steps if not replies.isdisjoint(step.places.values())}
        volatile = (pc for pc, site in self._sites.items() if site.strength is Strength.VOLATILE and not site.writes)
        return self._seeds.union(pc for pc in volatile if load_origin(pc) & self._deciding or pc in exchanging)

    def _run_block(self, warps: list[_Warp]) -> None:
        while True:
            for warp in warps:
                warp.at, warp.polling = {**warp.at, **warp.polling}, {}
                self._run_warp(warp)
            if any(warp.polling for warp in warps) or not any(warp.at_barrier for warp in warps):
                return
            clock = _merged(*(warp.own_clock for warp in warps))
            has_competed = any(warp.has_competed for warp in warps)
            for warp in warps:
                warp.at, warp.at_barrier, warp.clock, warp.has_competed = warp.at_barrier, {}, clock, has_competed
                warp.phase += 1
                warp.last_read.clear()

    def _run_warp(self, warp: _Warp) -> None:
        """Until each lane has exited, polls or waits at a barrier. The lowest PC goes first, so lanes reconverge."""
        program, machine, at = self._program, warp.machine, warp.at
        while at:
            mask = at.pop(pc := min(at))
            if warp.allowance <= 0 or pc not in program.text:
                self._lose(warp, mask)
                continue
            warp.allowance -= 1
            self._instructions += 1
            statement = program.statement(pc)
            guard = machine.value(statement.guard)
            if statement.name in JUMPS:
                self._jump(warp, pc, statement, mask, guard)
                continue
            self._deciding |= guard.origins
            goes_to = at
            if pc in self._sites and self._access(warp, self._sites[pc], mask, guard):
                goes_to = warp.polling
            elif statement.name in ("BAR", "SYNCS", "UCGABAR_WAIT") and guard.lanes != 0:
                goes_to = warp.at_barrier if self._synchronise(warp, pc, mask) else at
            warp.lane_phase += pc in self._lane_ordering
            if warp.polls[pc] > _MOST_POLLS:
                self._lose(warp, mask)
                continue
            if guard.lanes != 0:
                machine.execute(pc, statement, mask, guard, may_fault=False)
            _add(goes_to, pc + INSTRUCTION_SIZE, mask)

    def _lose(self, warp: _Warp, mask: int) -> None:
        self.is_cut_short = True
        warp.machine.running &= ~mask

    def _synchronise(self, warp: _Warp, pc: int, mask: int) -> bool:
        """Returns whether it is a barrier of the whole block. At any other, the warp only notes whom it may need."""
        instruction = self._program.cfg(pc).at(pc)
        if instruction.op is Op.BARRIER:
            number, threads, register = instruction.barrier
            if threads is None and (held := warp.machine.value(f"R{register}").at(lowest_lane(mask))) is not None:
                threads = held >> 16 if number is None else held
            if threads in (0, prod(self._launch.grid.block_dim)):
                return True
        blocks = self._blocks if instruction.op is Op.CLUSTER_WAIT else ()
        own = next(warps for warps in self._blocks if warp in warps)
        warp.clock = _merged(warp.clock, {other.id: 0 for warps in (own, *blocks) for other in warps})
        return False

    def _access(self, warp: _Warp, site: Site, mask: int, guard: Value) -> bool:
        """Notes the step. Returns whether it repeats a synchronising read, so that other warps should go first."""
        places, origins = warp.machine.places(site.statement, mask, guard)
        self._instructions += _COST_OF_ACCESS
        if any(guard.at(lane) != 0 for lane in lanes_of(mask)):
            self.reached.add(site.pc)
        warp.visits[site.pc] += 1
        if warp.visits[site.pc] <= MOST_VISITS:
            line = self._line_of((site.pc, *warp.calls[lowest_lane(mask)]))
            stored = warp.machine.data(site.statement.operands[-1], site.access.size) if site.is_plain_store else None
            phases, is_guess = (warp.phase, warp.lane_phase), warp.has_guessed or not guard.is_known
            seen = (line, mask, places, origins, stored, *phases, warp.clock, warp.has_competed, is_guess)
            if places and {"CAS", "CAST"}.intersection(site.statement.modifiers):
                self._note_seed(warp, site, places)
            warp.steps.append(Step(warp.id, len(warp.steps), site, *seen))
        else:
            self.is_cut_short = True
        if site.strength is Strength.PLAIN or not places:
            return False
        is_read = site.may_receive_signal
        # Without line information any shared access may be a signal, but few are.
        is_signal, own = site.strength is not Strength.UNKNOWN, warp.own_clock
        for place in set(places.values()):
            others = self._signals.get(place, {})
            if is_read:
                warp.clock = _merged(warp.clock, others if is_signal else dict.fromkeys(others, 0))
                warp.has_competed |= is_signal
            if site.writes:
                self._signals[place] = _merged(own, others) if site.is_update else own
        if not is_read:
            return False
        block, address = next(iter(places.values()))
        read = places, None if address is None else self._memory.read(block, address, site.access.size)
        is_repeat = warp.last_read.get(site.pc) == read
        warp.last_read[site.pc] = read
        warp.polls[site.pc] = warp.polls[site.pc] + 1 if is_repeat else 0
        return is_repeat

    def _note_seed(self, warp: _Warp, swap: Site, places: Mapping[int, Place]) -> None:
        expected = warp.machine.data(swap.statement.operands[-2], swap.access.size)
        last = next((step for step in reversed(warp.steps) if places.items() <= step.places.items()), None)
        if last and not last.site.writes and load_origin(last.site.pc) & expected.origins:
            self._seeds.add(last.site.pc)

    def _jump(self, warp: _Warp, pc: int, statement: Statement, mask: int, guard: Value) -> None:
        machine, after = warp.machine, pc + INSTRUCTION_SIZE
        condition = jump_condition(machine, statement, guard, has_diverged=mask != machine.running)
        self._deciding |= condition.origins
        taken, unknown = taken_and_unknown(condition, mask)
        if unknown and self._guess(warp, pc, statement):
            taken |= unknown
        _add(warp.at, after, mask & ~taken)
        if statement.name in ("EXIT", "KILL"):
            machine.running &= ~taken
        elif taken:
            self._take(warp, pc, statement, taken)

    def _guess(self, warp: _Warp, pc: int, statement: Statement) -> bool:
        """Whether to take a branch. Most warps enter the code that it skips. All take turns, so that any loop ends."""
        warp.has_guessed = True
        warp.visits[pc] += 1
        target = 0 if statement.name == "EXIT" else destination(warp.machine, statement).lanes
        if not isinstance(target, int) or 0 < target <= pc:
            return False
        useful = [self._leads_to_access(side) for side in (target, pc + INSTRUCTION_SIZE)]
        usually = useful[0] if useful[0] != useful[1] else warp.number % 4 == 3
        return usually == bool(warp.visits[pc] % 2)

    @cached_on_self
    def _leads_to_access(self, pc: int) -> bool:
        program = self._program
        ahead = reachable(pc, program.onward, lambda other: other not in self._sites) if pc in program.text else set()
        return not self._sites.keys().isdisjoint({pc, *ahead})

    def _take(self, warp: _Warp, pc: int, statement: Statement, mask: int) -> None:
        target, after = destination(warp.machine, statement), pc + INSTRUCTION_SIZE
        if statement.name == "BRA" and target.lanes is not None:
            _add(warp.at, target.lanes, mask)
            return
        if statement.name == "CALL" and self._program.calls_driver(pc):
            warp.machine.forget(self._program.written(pc), mask)
            _add(warp.at, after, mask)
            return
        for lane in lanes_of(mask):
            to, calls = target.at(lane), warp.calls[lane]
            if statement.name == "RET" and calls:
                to, warp.calls[lane] = calls[0] + INSTRUCTION_SIZE, calls[1:]
            elif statement.name == "CALL":
                warp.calls[lane] = (pc, *calls)
            _add(warp.at, to or 0, 1 << lane)
