"""Works out which addresses a launch's warps will touch, by running their integer instructions on the host.

A forecast only chooses what to try. Where it lacks a value it guesses, and no race is reported on its word.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

from cudainfo.analysis.hierarchy import ResidentBlock, ResidentWarp
from cudainfo.emulator.multi_warp import Footprint, MultiWarpEmulator, SharedState
from cudainfo.emulator.stepper import Stepper, add_lanes, destination
from cudainfo.emulator.straight_line import StraightLine
from cudainfo.model import Dim3, lowest_lane
from cudainfo.race.findings import Line, WarpId
from cudainfo.race.launch import Launch
from cudainfo.race.sites import Site, Strength, lane_ordering
from cudainfo.sass.cfg import reachable
from cudainfo.sass.instruction import INSTRUCTION_SIZE, Op
from cudainfo.sass.opcodes import Space
from cudainfo.sass.statements import Statement
from cudainfo.sass.values import FROM_MEMORY, Value, load_origin
from cudainfo.support.caching import cached_on_self

MOST_INSTRUCTIONS, LEAST_BLOCKS = 120_000, 3
"""The cost of a whole forecast, and among how many blocks it is shared at least."""
MOST_VISITS = 128
"""How often one warp's visits to one access are noted. Passing one in a trial takes two calls of the driver."""
_MOST_POLLS = 40
_COST_OF_ACCESS = 4
"""In instructions. Each of its lanes is worked out and paired by itself."""
_BARRIERS = ("BAR", "SYNCS", "UCGABAR_WAIT")


class Clock(dict[WarpId, int]):
    """A vector clock: the warps that this one has depended on, and how many of their steps are known to be past.

    It never changes once it is made, and is hashed by identity.
    """

    __hash__ = object.__hash__  # type: ignore[assignment]


class Place(NamedTuple):
    block: Dim3 | None
    """The block whose shared memory it is; None in global memory."""
    address: int | None


class Step(NamedTuple):
    """One warp's execution of one access."""

    warp: WarpId
    order: int
    site: Site
    line: Line
    lanes: int
    """Those that came, whatever their guard."""
    footprints: Sequence[Footprint]
    origins: int
    stored: Value | None
    phase: int
    """How many block barriers the warp has passed."""
    lane_phase: int
    """How many instructions it has passed that may order its lanes."""
    clock: Clock
    has_read_signal: bool
    """Whether it has read a flag or a counter, whose value depends on who comes first."""
    is_guess: bool

    @property
    def places(self) -> dict[int, Place]:
        """By lane, in the order of the lanes."""
        found = (
            (lane, Place(self.warp.block if space is Space.SHARED else None, address))
            for space, lanes, addresses in self.footprints
            for lane, address in zip_longest(lanes, addresses)
        )
        return dict(sorted(found) if len(self.footprints) > 1 else found)

    @property
    def lacks_address(self) -> bool:
        """Whether any lane's is unknown. Those come last."""
        return not self.footprints[-1].addresses

    def follows(self, other: Step) -> bool:
        return self.clock.get(other.warp, 0) > other.order


def _merged(clock: Clock, *others: Mapping[WarpId, int]) -> Clock:
    """Joins vector clocks. The result is the first one itself unless the others add something."""
    for other in others:
        if news := {warp: steps for warp, steps in other.items() if steps > clock.get(warp, -1)}:
            clock = Clock(clock | news)
    return clock


class Forecast:
    """Blocks run one after the other, and a block's warps from barrier to barrier."""

    def __init__(self, launch: Launch) -> None:
        self.launch, self.program, self.sites = launch, launch.program, launch.sites
        self.shared = SharedState(launch.controller.snapshot().source)
        self.lane_ordering = lane_ordering(launch.program, launch.sites)
        self.blocks: list[list[_Warp]] = []
        self.paths: dict[WarpId, list[Step]] = {}
        self.signals: dict[Dim3 | None, dict[int | None, Clock]] = defaultdict(dict)
        """By the block and the address of a place, what a synchronising read of it comes after."""
        barriers = (pc for pc in self.program.text if self.program.statement(pc).name in _BARRIERS)
        self.events = {*self.sites, *self.lane_ordering, *barriers}
        """The instructions that matter by more than their results."""
        self.straight_lines: dict[int, StraightLine] = {}
        self.line_ends = set(self.events)
        self.cost, self.origins_used, self.is_cut_short = 0, 0, False
        self.cas_initial_loads: set[int] = set()
        self.reached: set[int] = set()

    def run(self, blocks: Sequence[ResidentBlock]) -> None:
        for block in blocks:
            if self.cost >= MOST_INSTRUCTIONS:
                break
            allowance = MOST_INSTRUCTIONS // min(LEAST_BLOCKS, len(blocks)) // len(block.warps)
            numbered = enumerate(block.warps, sum(map(len, self.blocks)))
            self.blocks.append([_Warp(self, warp, number, allowance) for number, warp in numbered])
            self._run_block(self.blocks[-1])
        # What is left polls for another block, or for another warp of its own.
        while waiting := [warps for warps in self.blocks if any(warp.polling for warp in warps)]:
            for warps in waiting:
                self._run_block(warps)
        self.paths = {warp.id: warp.path for warps in self.blocks for warp in warps}
        # They refer to the forecast, and such a cycle is slow to free.
        self.blocks.clear()

    @property
    def waiting(self) -> set[int]:
        """The loads that give a compare-and-swap its first value, and the volatile ones that are part of a protocol.

        Those decide a branch, or read from a warp that has read such a word itself, as in a relaxation.
        """
        steps = [step for path in self.paths.values() for step in path if step.site.strength is Strength.VOLATILE]
        answers = (step for step in steps if step.site.writes and step.has_read_signal)
        replies = {place for step in answers for place in step.places.values()}
        exchanging = {step.site.pc for step in steps if not replies.isdisjoint(step.places.values())}
        volatile = (pc for pc, site in self.sites.items() if site.strength is Strength.VOLATILE and not site.writes)
        in_protocol = {pc for pc in volatile if load_origin(pc) & self.origins_used or pc in exchanging}
        return self.cas_initial_loads | in_protocol

    def _run_block(self, warps: list[_Warp]) -> None:
        while True:
            for warp in warps:
                warp.run()
            if any(warp.polling for warp in warps) or not any(warp.at_barrier for warp in warps):
                return
            clock = _merged(*(warp.own_clock for warp in warps))
            has_read_signal = any(warp.has_read_signal for warp in warps)
            for warp in warps:
                warp.at, warp.at_barrier, warp.clock, warp.has_read_signal = warp.at_barrier, {}, clock, has_read_signal
                warp.phase += 1
                warp.last_read.clear()

    @cached_on_self
    def barrier(self, pc: int) -> tuple[int | None, int | None, int] | None:
        instruction = self.program.cfg(pc).at(pc)
        return instruction.barrier if instruction.op is Op.BARRIER else None

    @cached_on_self
    def leads_to_access(self, pc: int) -> bool:
        program = self.program
        ahead = reachable(pc, program.onward, lambda other: other not in self.sites) if pc in program.text else set()
        return not self.sites.keys().isdisjoint({pc, *ahead})


class _Warp(Stepper):
    """Guesses at every unknown branch, and notes each access in `path`."""

    emulator: MultiWarpEmulator

    def __init__(self, forecast: Forecast, warp: ResidentWarp, number: int, most_steps: int) -> None:
        self.id, self._forecast, self._number = WarpId(warp.block.idx, warp.index), forecast, number
        super().__init__(MultiWarpEmulator(forecast.program, forecast.launch.constants, *self.id, forecast.shared))
        self.emulator.running = self.at[forecast.launch.kernel.pc] = warp.launched_mask
        self.polling, self.at_barrier = dict[int, int](), dict[int, int]()
        """Masks of lanes, by PC."""
        self.path: list[Step] = []
        self.last_read: dict[int, tuple[Sequence[Footprint], Sequence[int | None]]] = {}
        self._visits, self._polls = Counter[int](), Counter[int]()
        self.clock = Clock()
        self.phase, self._lane_phase, self._most_steps = 0, 0, most_steps
        self.has_read_signal = self._has_guessed = False

    @property
    def own_clock(self) -> Clock:
        return Clock(self.clock | {self.id: len(self.path)})

    def run(self) -> None:
        """Runs until each lane has exited, polls or waits at a barrier."""
        self.at, self.polling, before = {**self.at, **self.polling}, {}, self.steps
        self.advance(self._most_steps)
        self._forecast.cost += self.steps - before
        self._lose(sum(self.at.values()))
        self.at = {}
        self._forecast.is_cut_short |= bool(self.lost)
        self._forecast.origins_used |= self.origins_used

    def _execute(self, pc: int, statement: Statement, mask: int, guard: Value) -> None:
        forecast, goes_to = self._forecast, self.at
        self.origins_used |= guard.origins
        if pc not in forecast.events and self._run_straight_line(pc, mask, guard):
            return None
        if pc in forecast.sites and self._access(forecast.sites[pc], mask, guard):
            if self._polls[pc] > _MOST_POLLS:
                return self._lose(mask)
            goes_to = self.polling
        elif statement.name in _BARRIERS and guard.lanes != 0 and self._synchronise(pc, mask):
            goes_to = self.at_barrier
        self._lane_phase += pc in forecast.lane_ordering
        if guard.lanes != 0:
            self.emulator.execute(pc, statement, mask, guard, is_converged=True)
        return add_lanes(goes_to, pc + INSTRUCTION_SIZE, mask)

    def _run_straight_line(self, pc: int, mask: int, guard: Value) -> bool:
        """Runs the arithmetic from here on in one step. Returns whether there is any."""
        forecast, at = self._forecast, self.at
        line = forecast.straight_lines.get(pc)
        if line is None or (at and min(at) < line.end):
            # Where other lanes wait, all go on together.
            forecast.line_ends.update(at)
            line = forecast.straight_lines[pc] = StraightLine(self.emulator, pc, forecast.line_ends)
        if line.end == pc:
            return False
        self.steps = min(self.steps + (line.end - pc) // INSTRUCTION_SIZE - 1, self._most_steps)
        if guard.lanes != 0:
            line.run(self.emulator, mask, guard)
        add_lanes(at, line.end, mask)
        return True

    def _synchronise(self, pc: int, mask: int) -> bool:
        """Returns whether it is a barrier of the whole block. At any other, the warp only notes whom it may need."""
        if barrier := self._forecast.barrier(pc):
            number, threads, register = barrier
            if threads is None and (held := self.emulator.value(f"R{register}").at(lowest_lane(mask))) is not None:
                threads = held >> 16 if number is None else held
            if threads in (0, self._forecast.launch.grid.threads_per_block):
                return True
        is_of_cluster = self.program.op(pc) is Op.CLUSTER_WAIT
        needed = (warps for warps in self._forecast.blocks if is_of_cluster or self in warps)
        self.clock = _merged(self.clock, {other.id: 0 for warps in needed for other in warps})
        return False

    def _access(self, site: Site, mask: int, guard: Value) -> bool:
        """Notes the step. Returns whether it repeats a synchronising read, so that other warps should go first."""
        forecast, (footprints, origins) = self._forecast, self.emulator.footprints(site.statement, mask, guard)
        forecast.cost += _COST_OF_ACCESS
        if footprints or any(guard.true_and_unknown(mask)):
            forecast.reached.add(site.pc)
        self._visits[site.pc] += 1
        if self._visits[site.pc] <= MOST_VISITS:
            line = forecast.launch.line((site.pc, *self.calls[lowest_lane(mask)]))
            stored = self.emulator.data(site.statement.operands[-1], site.access.size) if site.is_plain_store else None
            phases, is_guess = (self.phase, self._lane_phase), self._has_guessed or not guard.is_known
            seen = (line, mask, footprints, origins, stored, *phases, self.clock, self.has_read_signal, is_guess)
            step = Step(self.id, len(self.path), site, *seen)
            if footprints and site.strength is not Strength.PLAIN and {"CAS", "CAST"} & set(site.statement.modifiers):
                self._note_cas_initial_load(site, step.places)
            self.path.append(step)
        else:
            forecast.is_cut_short = True
        if site.strength is Strength.PLAIN or not footprints:
            return False
        is_read = site.may_receive_signal
        self._exchange_clocks(site, footprints, is_read)
        return is_read and self._is_repeat(site, footprints)

    def _exchange_clocks(self, site: Site, footprints: Sequence[Footprint], is_read: bool) -> None:
        # Without line information any shared access may be a signal, but few are.
        is_signal, own = site.strength is not Strength.UNKNOWN, self.own_clock if site.writes else self.clock
        self.has_read_signal |= is_read and is_signal
        for space, _, addresses in footprints:
            signals = self._forecast.signals[self.id.block if space is Space.SHARED else None]
            places: Sequence[int | None] = addresses or [None]
            # Most lanes find the same clock.
            found = dict.fromkeys(map(signals.get, places)) if is_read or site.is_update else ()
            for others in filter(None, found) if is_read else ():
                if is_signal or not others.keys() <= self.clock.keys():
                    self.clock = _merged(self.clock, others if is_signal else dict.fromkeys(others, 0))
            if site.is_update:
                joined = {others: _merged(own, others or {}) for others in found}
                signals.update({place: joined[signals.get(place)] for place in places})
            elif site.writes:
                signals.update(dict.fromkeys(places, own))

    def _is_repeat(self, site: Site, footprints: Sequence[Footprint]) -> bool:
        space, _, addresses = footprints[0]
        read = footprints, self.emulator.memory(space).read(addresses[:1], site.access.size)
        is_repeat = self.last_read.get(site.pc) == read
        self.last_read[site.pc], self._polls[site.pc] = read, self._polls[site.pc] + 1 if is_repeat else 0
        return is_repeat

    def _note_cas_initial_load(self, swap: Site, places: Mapping[int, Place]) -> None:
        expected = self.emulator.data(swap.statement.operands[-2], swap.access.size)
        if not expected.origins & FROM_MEMORY:
            return
        last = next((step for step in reversed(self.path) if places.items() <= step.places.items()), None)
        if last and not last.site.writes and load_origin(last.site.pc) & expected.origins:
            self._forecast.cas_initial_loads.add(last.site.pc)

    def _on_unknown_branch(self, pc: int, statement: Statement, mask: int, condition: Value) -> int:
        """Most warps enter the code that a branch skips. Each alternates between the sides, so that any loop ends."""
        self._has_guessed, after = True, pc + INSTRUCTION_SIZE
        self._visits[pc] += 1
        target = 0 if statement.name == "EXIT" else destination(self.emulator, statement).lanes
        if isinstance(target, int) and not 0 < target <= pc:
            useful = [self._forecast.leads_to_access(side) for side in (target, after)]
            usually = useful[0] if useful[0] != useful[1] else self._number % 4 == 3
            if usually == bool(self._visits[pc] % 2):
                return mask
        self._go_on(mask, after)
        return 0
