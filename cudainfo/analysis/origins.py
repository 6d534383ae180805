"""Finds where in the host's code a grid was launched. A dump does not say, so the grid is matched with the record."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cudainfo.analysis.graphs import replayed
from cudainfo.analysis.hierarchy import FinishedGrid, QueuedGrid, RecordedGrid, ResidentGrid
from cudainfo.analysis.host.frames import HostFrame, HostStack, leading_frame
from cudainfo.analysis.recorded import Recorded
from cudainfo.analysis.running_tests import launching_test
from cudainfo.model import Unavailable
from cudainfo.model.assumptions import Assumption
from cudainfo.model.recorded import Action, Call, Capture, Passed
from cudainfo.model.running_tests import RunningTest

_NO_LAUNCH = Unavailable("no recorded launch matches the grid, as with the driver's own kernels")
_FROM_DEVICE = Unavailable("another grid launched it")
_SOME_LOST = Unavailable("the record had no room for every captured launch")
_NOT_CAPTURED = Unavailable("no recorded call put such a kernel into a graph")
_SEVERAL_CONFIGURATIONS = Unavailable("launches with several configurations match the grid")


class Several(NamedTuple):
    """Launches from each of these places match the grid."""

    places: list[HostFrame]


Place = HostStack | Several | Unavailable


class Origin(NamedTuple):
    launched: Place
    """For a kernel in a graph, the replay."""
    captured: Place | None = None
    assumption: Assumption | None = None
    backward: Place | None = None
    """For a kernel of PyTorch's backward pass: the call that began the pass."""
    forward: Place | None = None
    """And the operation whose gradient it computes."""
    configuration: str | Unavailable | None = None
    """Triton's key for the compiled kernel."""
    test: RunningTest | Unavailable | None = None

    @property
    def is_open(self) -> bool:
        return any(isinstance(each, Several) or each is _SEVERAL_CONFIGURATIONS for each in self)

    def assuming(self, assumption: Assumption | None) -> Origin:
        if assumption and isinstance(self.test, RunningTest):
            return self._replace(assumption=assumption, test=self.test._replace(assumptions=(assumption,)))
        return self._replace(assumption=assumption)


class _Candidate(NamedTuple):
    """A launch that may be a grid's. For a kernel of a graph, `call` is the replay."""

    call: Call
    capture: Capture | None
    passed: Passed | None


def origin_of(recorded: Recorded | Unavailable, grid: ResidentGrid) -> Origin:
    if isinstance(recorded, Unavailable):
        return Origin(recorded)
    if isinstance(grid, QueuedGrid):
        return _shared_by(recorded, [_Candidate(grid.launch, None, None)])
    if recorded.record.stacks is None:
        return Origin(recorded.host.stack(0))
    if grid.raw.id < 0:
        return Origin(_FROM_DEVICE)
    candidates, is_likely = _matching(recorded, grid)
    if not candidates:
        return Origin(_NO_LAUNCH)
    origin = _shared_by(recorded, candidates)
    origin = origin.assuming(Assumption.NOT_OLDER if is_likely else None)
    has_doubt = origin.is_open or isinstance(origin.test, Unavailable)
    if has_doubt and (launch := recorded.queues.numbered_as(grid, [each.call for each in candidates])):
        numbered = _shared_by(recorded, [_Candidate(launch, None, None)]).assuming(Assumption.NO_INTERNAL_KERNELS)
        return numbered if origin.is_open else origin._replace(test=numbered.test)
    return origin


def _matching(recorded: Recorded, grid: ResidentGrid) -> tuple[list[_Candidate], bool]:
    """Returns the launches that may be the grid's, and whether an overwritten one may be too."""
    record, (name, calls, may_be_older) = recorded.record, recorded.queues.launches_of(grid)
    if (scan := recorded.scan_of(grid)) and scan.stamp.number is None:
        index = scan.stamp.kernel
        key = record.kernel_table[index][1] if index < len(record.kernel_table) else None
        captured = Capture(name, grid.raw.grid_dim, grid.raw.block_dim, scan.stamp.stack, configuration=key)
        return [_Candidate(call, captured, None) for call in calls], False
    shape, names = (grid.raw.grid_dim, grid.raw.block_dim), {name} if name else {*record.kernels, None}
    found = [_Candidate(call, None, call.passed) for call in calls if call.action is Action.KERNEL]
    for call, capture, passed in replayed(record, calls, names):
        # An unknown graph may have been given other arguments since.
        if (capture.grid_dim, capture.block_dim) == shape:
            found.append(_Candidate(call, capture, passed if call.graph else None))
    if not found or record.has_lost_captures:
        found += [_Candidate(call, None, None) for call in calls if call.action is Action.GRAPH]
    makers = {(each.call.stack, each.call.configuration, each.capture and each.capture.stack) for each in found}
    if len(makers) > 1 or isinstance(launching_test(record, (each.call for each in found)), Unavailable):
        actual = recorded.arguments_of(grid)
        found = [each for each in found if not (actual and each.passed) or has_arguments(actual, each.passed)] or found
    return found, may_be_older and not scan


def has_arguments(actual: bytes, passed: Passed) -> bool:
    """The padding between parameters is left out, where their places are known."""
    places = passed.places or [(0, len(passed.arguments))]
    return all(actual.startswith(passed.arguments[at : at + size], at) for at, size in places)


def is_cooperative(recorded: Recorded | Unavailable, grid: ResidentGrid) -> bool | None:
    """Returns whether the grid's launch was cooperative, or None unless all launches that may be its own agree."""
    if isinstance(grid, RecordedGrid):
        return grid.launch.is_cooperative
    if isinstance(recorded, Unavailable) or grid.raw.id < 0:
        return None
    candidates, may_be_older = _matching(recorded, grid)
    answers = {(each.capture or each.call).is_cooperative for each in candidates}
    if recorded.record.has_lost_captures and any(each.call.action is Action.GRAPH for each in candidates):
        return None
    return answers.pop() if len(answers) == 1 and not may_be_older else None


def origin_among(recorded: Recorded, grids: Sequence[ResidentGrid], blamed: ResidentGrid | None) -> Origin:
    """For a fault of one of these, of which the first has finished. `blamed` is the one that used a bad address."""

    def launches(grid: ResidentGrid) -> list[_Candidate]:
        if isinstance(grid, FinishedGrid):
            return [_Candidate(grid.launch, grid.capture, None)]
        return _matching(recorded, grid)[0]

    every = [each for grid in grids for each in launches(grid)]
    common = _shared_by(recorded, every)
    common = common.assuming(Assumption.NOT_OLDER if recorded.queues.may_lack(every[0].call) else None)
    is_open = common.is_open or len({not each.capture for each in every}) > 1
    if (is_open or isinstance(common.test, Unavailable)) and blamed and (own := launches(blamed)):
        first_bad = _shared_by(recorded, own).assuming(Assumption.FIRST_BAD_LAUNCH)
        return first_bad if is_open else common._replace(test=first_bad.test)
    return common


def _shared_by(recorded: Recorded, candidates: Sequence[_Candidate]) -> Origin:
    """What is true of the grid, whichever of these is its launch."""
    test = launching_test(recorded.record, (each.call for each in candidates))
    origin = Origin(_place(recorded, (each.call.stack for each in candidates)), test=test)
    makers = [each.capture or each.call for each in candidates]
    if all(each.call.action is Action.GRAPH for each in candidates):
        stacks = [each.capture.stack if each.capture else 0 for each in candidates]
        if recorded.record.has_lost_captures:
            return origin._replace(captured=_SOME_LOST)
        is_seen = all(stacks) or not recorded.has_stacks
        origin = origin._replace(captured=_place(recorded, stacks) if is_seen else _NOT_CAPTURED)
    keys = {maker.configuration for maker in makers}
    passes = [recorded.host.backward_pass(stack) for stack in {maker.stack for maker in makers}]
    backward, forward = [each.call for each in passes], [each.forward for each in passes]
    return origin._replace(
        backward=_place(recorded, backward) if all(backward) else None,
        forward=_place(recorded, forward) if all(forward) else None,
        configuration=keys.pop() if len(keys) == 1 else _SEVERAL_CONFIGURATIONS,
    )


def _place(recorded: Recorded, numbers: Iterable[int]) -> Place:
    """Stacks that lead to one line of the user's give what they share."""
    found = [recorded.host.stack(number) for number in dict.fromkeys(numbers)]
    if unknown := next((stack for stack in found if isinstance(stack, Unavailable)), None):
        return unknown
    stacks = [stack for stack in found if not isinstance(stack, Unavailable)]
    places = list(dict.fromkeys(map(leading_frame, stacks)))
    if len(places) > 1:
        return Several(places)
    starts = [stack.index(places[0]) for stack in stacks]
    inner = _shared([stack[:start][::-1] for stack, start in zip(stacks, starts, strict=True)])
    return inner[::-1] + _shared([stack[start:] for stack, start in zip(stacks, starts, strict=True)])


def _shared(stacks: list[HostStack]) -> HostStack:
    differing = (at for at, frames in enumerate(zip(*stacks, strict=False)) if len(set(frames)) > 1)
    return stacks[0][: next(differing, min(map(len, stacks)))]
