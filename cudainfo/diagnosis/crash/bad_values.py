"""Follows a bad address, or a failed assert's condition, back to the loaded values that decided it.

A loaded element has decided if another value in its place, with all else the same, would not have faulted.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise, product, takewhile
from typing import NamedTuple

from cudainfo.analysis.memory.ranges import MemoryRange
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.diagnosis.crash.assert_names import named_values
from cudainfo.diagnosis.crash.bounds import Bounds
from cudainfo.diagnosis.crash.culprits import Culprit
from cudainfo.diagnosis.crash.elements import Arrays, Element
from cudainfo.diagnosis.crash.replays import MOST_STEPS, TOO_LONG, Replayer, Subject, Tracing
from cudainfo.diagnosis.crash.validity import address_of
from cudainfo.emulator.slices import Read, Slice, Variation, chosen_origins, overlaid
from cudainfo.emulator.tracing import Trace, TracingEmulator
from cudainfo.emulator.warp import ReadMemory
from cudainfo.model import Address, Unavailable, lanes_of
from cudainfo.model.assumptions import Assumption
from cudainfo.model.exceptions import MISALIGNED, Code
from cudainfo.model.summary.faults import BadValue
from cudainfo.sass.opcodes import Space
from cudainfo.sass.statements import Expression, memory_operand
from cudainfo.sass.values import FROM_MEMORY, WORD, Value, load_origin

_MOST_TRIED, _MOST_LISTED, _MOST_LEVELS = 256, 4, 4
_MOST_WORK = 2_000_000
"""Steps of a slice, over all the elements that are tried in it."""
_DETOUR = 200
"""How many more instructions another value may take to come to the same fault."""
_NOT_KEPT = Unavailable("it was loaded from memory that was not kept", "`cudainfo run --keep SIZE` keeps more")
_UNFOLLOWED = Unavailable("the condition cannot be computed again, as when floating-point arithmetic makes it")
_VOTED = Unavailable("the condition comes from a vote or a reduction of several threads' values")
_DISAGREES = Unavailable("running the thread again, with the memory that is there, did not lead to this fault")
_IsWanted = Callable[[int | None], bool]


class _Question(NamedTuple):
    """Which loads made this value bad."""

    value: Value
    lane: int
    is_bad: Callable[[int], bool]
    has_bounds: bool = True


class _Suspect(NamedTuple):
    element: Element
    read: Read
    number: int
    bounds: Bounds
    decides: bool


class Follower:
    """For one thread's fault."""

    def __init__(self, gpu: Snapshot, replayer: Replayer, work: Tracing, subject: Subject, pc: int, lane: int) -> None:
        self._gpu, self._replayer, self._work, self._subject = gpu, replayer, work, subject
        self._pc, self._lane, self._arrays = pc, lane, Arrays(gpu, replayer, replayer.memory(subject))
        self._watched: Expression = 0
        self._is_fault: _IsWanted = lambda _number: True
        """Whether a lane that comes to the instruction with this watched value faults."""

    def of_address(self, culprit: Culprit, code: int) -> tuple[Culprit, list[BadValue] | Unavailable]:
        """Also returns the culprit, with its pointer argument if only the trace tells which of several that is."""
        bad, validity = address_of(culprit.bad[0]), culprit.validity
        operand = memory_operand(self._replayer.program.statement(self._pc), prefers_shared=code == Code.OUT_OF_RANGE)
        if operand is None or validity is None:
            return culprit, []
        self._watched = operand.address
        trace = self._traced(self._subject, lambda number: number == bad)
        if (
            trace.value
            and sum(isinstance(each.value, Address) for each in culprit.arguments) > 1
            and not trace.has_guessed
        ):
            own = self._replayer.arguments_in(origins := chosen_origins(trace.value, self._lane))
            culprit = culprit._replace(arguments=own, origins=origins, base_assumptions=[Assumption.UNCHANGED_MEMORY])
        holder = self._gpu.addresses.holder(int(base.value), self._replayer.grid) if (base := culprit.base) else None
        if holder and (code in MISALIGNED or validity.is_bad(holder.address) or holder.offset_of(bad) is not None):
            holder = None  # Leaving it is not what is wrong with the address.
        is_bad = _outside(holder) if holder else validity.is_bad
        self._is_fault = lambda number: number is not None and is_bad(number)
        has_bounds = bool(holder) or (base is None and validity.resolved(bad)[0] is not Space.GLOBAL)
        if holder and (limits := self._loop_limits(trace, is_bad)):
            return culprit, self._described(trace, limits, {*culprit.assumptions, Assumption.UNCHANGED_MEMORY})
        if trace.value is None:
            return culprit, TOO_LONG if trace.is_cut_short else _DISAGREES
        part, suspects = self._deciding(trace, _Question(trace.value, self._lane, is_bad, has_bounds))
        is_shown = len(suspects) == 1 and part.value is trace.value and self._is_shown(trace, part, suspects[0])
        assumed = {*culprit.assumptions, *([] if is_shown else [Assumption.UNCHANGED_MEMORY])}
        return culprit, self._described(trace, suspects, assumed)

    def of_assert(self, text: str | None) -> list[BadValue] | Unavailable:
        trace, lane = self._traced(self._subject, self._is_fault), self._lane
        if trace.value is None:
            return TOO_LONG if trace.is_cut_short else _DISAGREES
        # With -G, the branch to the call may only test a flag that an earlier branch has set.
        slices = (Slice(trace.warp, condition, lane) for condition in reversed(trace.conditions))
        if (last := next((each for each in slices if each.origins or each.value.at(lane) is None), None)) is None:
            return []
        if last.origins & FROM_MEMORY and not last.reads and last.value.is_known:
            return _VOTED
        if (outcome := last.value.at(lane)) is None:
            return _NOT_KEPT if any(read.number is None for read in last.reads) else _UNFOLLOWED
        part, suspects = self._deciding(trace, _Question(last.value, lane, outcome.__eq__))
        found = self._described(trace, suspects, {Assumption.UNCHANGED_MEMORY})
        if text and len(suspects) == len(found) == 1 and part.value is last.value:
            scalars = {each.value for each in self._replayer.arguments_in(part.origins)}
            return [found[0]._replace(variables=named_values(text, suspects[0].number, suspects[0].bounds, scalars))]
        return found

    def _loop_limits(self, trace: Trace, is_bad: Callable[[int], bool]) -> list[_Suspect]:
        """For a loop that walked off its array in even steps: the loaded values that kept it going."""
        lane, rounds = self._lane, trace.rounds
        used = [value.at(lane) or 0 for value, _ in rounds]
        first_bad = next((at for at, address in enumerate(used) if at and is_bad(address)), 0)
        steps = [later - earlier for earlier, later in pairwise(used[max(first_bad - 2, 0) : first_bad + 2])]
        # A lane may start just behind the end, where the first lanes of its loop start before it.
        if not first_bad or len(steps) < 2 or len(set(steps)) > 1 or (is_bad(used[0]) and is_bad(used[0] - steps[0])):
            return []
        start, now = ({read.address for read in Slice(trace.warp, rounds[at][0], lane).reads} for at in (0, first_bad))
        since, until = rounds[first_bad - 1][1], rounds[first_bad][1]
        tests = [each for each in trace.conditions[since:until] if each.origins & FROM_MEMORY]
        # An address that takes new loads in each round has its own bad value.
        for condition in reversed(tests) if now == start else ():
            if (outcome := condition.at(lane)) is not None:
                suspects = self._deciding(trace, _Question(condition, lane, outcome.__eq__))[1]
                # The loop's start gave a valid address, and a flag has no limit above 1.
                if limits := [s for s in suspects if s.read.address not in start and (s.bounds.highest or 0) > 1]:
                    return limits
        return []

    def _traced(
        self, subject: Subject, is_wanted: _IsWanted, read: ReadMemory | None = None, steps: int = MOST_STEPS
    ) -> Trace:
        replayer, mask = self._replayer, self._replayer.lanes(subject)
        warp = TracingEmulator(replayer.program, replayer.launch, subject.block, subject.warp_index)
        warp.stack_pointer, warp.read_memory = replayer.stack_pointer, read or self._arrays.read
        trace = Trace(warp, self._pc, self._watched, lanes_of(mask))
        trace.follow(replayer.entry, mask, min(steps, self._work.steps), self._lane, is_wanted)
        self._work.steps -= trace.steps
        return trace

    def _deciding(self, trace: Trace, asked: _Question, level: int = 1) -> tuple[Slice, list[_Suspect]]:
        """Returns the slice in which the bad values were found, and them."""
        part = Slice(trace.warp, asked.value, asked.lane)
        suspects = self._suspects(trace, part, asked) if part.reads else []
        if len(suspects) > 1 and not any(each.decides for each in suspects):
            # A thread may test several elements at once, and more than one may be bad.
            suspects = self._suspects(trace, part, asked, is_alone=True)
        deciding = [each for each in suspects if each.decides][:_MOST_LISTED]
        for element, read, *_ in deciding:
            # What a load got from outside its array is not the array's, so that load's own index is the bad value.
            if element.is_stray and element.holder and level < _MOST_LEVELS:
                index = _Question(read.load.address, read.lane, _outside(element.holder))
                if (deeper := self._deciding(trace, index, level + 1))[1]:
                    return deeper
        return part, _with_partners(deciding, suspects)

    def _suspects(self, trace: Trace, part: Slice, asked: _Question, is_alone: bool = False) -> list[_Suspect]:
        """With `is_alone`, each element is tried with the others of its array set to 0."""
        earlier = takewhile(lambda each: each is not asked.value, trace.conditions) if asked.lane == self._lane else ()
        conditions = [part.add(each) for each in earlier if each.is_known]
        reads = part.reads[: min(_MOST_TRIED, _MOST_WORK // (len(part.steps) + 1))]
        elements = {each: read for read in reads for each in self._arrays.elements(read, part.reads)}
        found = []
        for element, read in elements.items():
            if (number := self._arrays.number(element)) is None:
                continue
            cleared = [each.place for each in elements if is_alone and each.is_beside(element)]
            variation = Variation(part, element.space, element.place, conditions, cleared)
            bounds = Bounds(variation, asked.is_bad, number, element.possible)
            others = (0, 1, *self._arrays.neighbours(element), number - 1, number + 1)
            is_good_pointer = number >> 32 > 0 and self._gpu.addresses.segment(number)
            valid = None if is_good_pointer or bounds.first_valid([number]) is not None else bounds.first_valid(others)
            if valid is not None and asked.has_bounds and not element.type.is_float:
                bounds.search(valid)
            found.append(_Suspect(element, read, number, bounds, valid is not None))
        return found

    def _is_shown(self, trace: Trace, part: Slice, only: _Suspect) -> bool:
        """Whether the bad address proves that the lane loaded this value from this element.

        The load and its use must have run once, no other memory may matter, and each bit must show in the address.
        """
        program, load, lane = self._replayer.program, only.read.load, self._lane
        if any(after in program.distances(pc) for pc in (load.pc, self._pc) for after in program.onward(pc)):
            return False
        if only.read.lane != lane or part.origins & FROM_MEMORY != load_origin(load.pc) or only.element.is_stray:
            return False
        if any(read.address not in only.element.place for read in part.reads) or only.read.space is not Space.GLOBAL:
            return False
        if any(Slice(trace.warp, each, lane).origins & FROM_MEMORY for each in (load.address, *trace.conditions)):
            return False
        changed = (only.number ^ 1 << bit for bit in range(min(8 * only.element.type.size, 48)))
        steps = [(only.bounds.variation.compute(each)[0] or 0) - (part.value.at(lane) or 0) for each in changed]
        return steps[0] != 0 and all(abs(step) == abs(steps[0]) << bit for bit, step in enumerate(steps))

    def _described(self, trace: Trace, suspects: Sequence[_Suspect], assumed: set[Assumption]) -> list[BadValue]:
        assumptions = [
            each for each in Assumption if each in assumed or (each is Assumption.PATH and trace.has_guessed)
        ]
        found = []
        for loaded, _, number, bounds, _ in suspects:
            element = (self._origin(loaded, number) if loaded.space is Space.SHARED else None) or loaded
            if (key := (self._pc, element._replace(address=0), bounds.lowest, bounds.highest)) not in self._work.counts:
                every, faults = self._arrays.contents(element), partial(self._faults_with, loaded, trace.steps)
                self._work.counts[key] = bounds.as_bad(every, faults) if every else None
            found.append(self._arrays.described(element, bounds.broken, self._work.counts[key], assumptions))
        # A mask or a size decides too, but most of its array is like it.
        return [each for each in found if 2 * (each.as_bad or 0) < (each.elements or 1)] or found

    def _faults_with(self, element: Element, steps: int, number: int) -> bool | None:
        """Whether the lane comes to its fault if the element has that value instead. None if that is not known."""

        def read(space: Space, address: int, size: int) -> bytes | None:
            data = self._arrays.read(space, address, size)
            return overlaid(data, address, element.place, number) if data and space is element.space else data

        if self._work.steps < steps + _DETOUR:
            return None
        trace = self._traced(self._subject, self._is_fault, read, steps + _DETOUR)
        return None if trace.has_guessed else trace.value is not None

    def _origin(self, staged: Element, number: int) -> Element | None:
        """For an element of shared memory: the one of global memory that a thread of the block copied there."""
        own, ones = self._subject.warp_index, (1 << 8 * staged.type.size) - 1
        for index in sorted(range(self._replayer.grid.warps_per_block), key=lambda index: index != own):
            warp = self._traced(Subject(self._subject.block, index), lambda _number: False).warp
            for (offset, stored), (value, lane) in warp.shared_stores.items():
                if offset != staged.address or stored is None or (stored ^ number) & ones & WORD:
                    continue
                reads = Slice(warp, value, lane).reads
                for each in (each for read in reads for each in self._arrays.elements(read, reads)):
                    if each.space is Space.GLOBAL and not ((self._arrays.number(each) or 0) ^ number) & ones:
                        return each
        return None


def _outside(holder: MemoryRange) -> Callable[[int], bool]:
    return lambda address: holder.offset_of(address) is None


def _with_partners(deciding: Sequence[_Suspect], suspects: Sequence[_Suspect]) -> list[_Suspect]:
    """Adds the elements of the same array that break the same bound, as both offsets of one sequence may."""
    found = {each.element: each for each in deciding}
    for lead, each in product(deciding, suspects):
        if each.element.is_beside(lead.element) and lead.bounds.breaks_same_bound(each.number):
            found.setdefault(each.element, each._replace(bounds=lead.bounds))
    return sorted(found.values(), key=lambda each: each.element.address)[:_MOST_LISTED]
