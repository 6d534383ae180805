"""Finds where in the host's code a grid was launched. A dump does not say, so the grid is matched with the record."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cudainfo.analysis.hierarchy import FinishedGrid, QueuedGrid, RecordedGrid, ResidentGrid
from cudainfo.analysis.host.frames import HostFrame, HostStack, leading_frame
from cudainfo.analysis.recorded import Recorded
from cudainfo.model import Unavailable
from cudainfo.model.assumptions import Assumption
from cudainfo.model.recorded import Action, Call, Capture

_NO_LAUNCH = Unavailable("no recorded launch matches the grid, as with the driver's own kernels")
_FROM_DEVICE = Unavailable("another grid launched it")
_SOME_LOST = Unavailable("the record had no room for every captured launch")
_NOT_CAPTURED = Unavailable("no captured launch matches the grid, as in a graph that was built node by node")


class Several(NamedTuple):
    """Launches from each of these places match the grid."""

    places: list[HostFrame]


Place = HostStack | Several | Unavailable


class Origin(NamedTuple):
    launched: Place
    """For a kernel in a graph, the replay."""
    captured: Place | None = None
    assumption: Assumption | None = None


def origin_of(recorded: Recorded | Unavailable, grid: ResidentGrid) -> Origin:
    if isinstance(recorded, Unavailable):
        return Origin(recorded)
    if isinstance(grid, QueuedGrid):
        return Origin(recorded.host.stack(grid.launch.stack))
    if recorded.record.stacks is None:
        return Origin(recorded.host.stack(0))
    if grid.raw.id < 0:
        return Origin(_FROM_DEVICE)
    calls, captures, is_likely = _matching(recorded, grid)
    if not calls:
        return Origin(_NO_LAUNCH)
    captured = None
    if all(call.action is Action.GRAPH for call in calls):
        stacks = [capture.stack for capture in captures]
        captured = (
            _SOME_LOST if recorded.record.has_lost_captures else _place(recorded, stacks) if stacks else _NOT_CAPTURED
        )
    launched = _place(recorded, (call.stack for call in calls))
    if isinstance(launched, Several) and (launch := recorded.queues.numbered_as(grid, calls)):
        return Origin(recorded.host.stack(launch.stack), None, Assumption.NO_INTERNAL_KERNELS)
    return Origin(launched, captured, Assumption.NOT_OLDER if is_likely else None)


def _matching(recorded: Recorded, grid: ResidentGrid) -> tuple[list[Call], list[Capture], bool]:
    """Returns the launches and the captures that may be the grid's, and whether an overwritten launch may be too."""
    record, (name, calls, may_be_older) = recorded.record, recorded.queues.launches_of(grid)
    shape = grid.raw.grid_dim, grid.raw.block_dim
    captures = [c for c in record.captures if name in (None, c.kernel) and (c.grid_dim, c.block_dim) == shape]
    direct = [call for call in calls if call.action is Action.KERNEL]
    return direct if direct and not captures and not record.has_lost_captures else calls, captures, may_be_older


def is_cooperative(recorded: Recorded | Unavailable, grid: ResidentGrid) -> bool | None:
    """Returns whether the grid's launch was cooperative, or None unless all launches that may be its own agree."""
    if isinstance(grid, RecordedGrid):
        return grid.launch.is_cooperative
    if isinstance(recorded, Unavailable) or grid.raw.id < 0:
        return None
    calls, captures, may_be_older = _matching(recorded, grid)
    answers = {call.is_cooperative for call in calls if call.action is Action.KERNEL}
    if any(call.action is Action.GRAPH for call in calls):
        is_known = captures and not recorded.record.has_lost_captures
        answers |= {capture.is_cooperative for capture in captures} if is_known else {None}
    return answers.pop() if len(answers) == 1 and not may_be_older else None


def origin_among(recorded: Recorded, grids: Sequence[FinishedGrid], blamed: ResidentGrid | None) -> Origin:
    """For a fault of one of these. `blamed` is the one whose replay used a bad address."""
    common = _origin_of_all(recorded, grids)
    is_open = any(isinstance(place, Several) for place in common[:2]) or len({not g.capture for g in grids}) > 1
    if is_open and isinstance(blamed, FinishedGrid):
        return _origin_of_all(recorded, [blamed])._replace(assumption=Assumption.FIRST_BAD_LAUNCH)
    return common._replace(assumption=Assumption.NOT_OLDER if recorded.queues.may_lack(grids[0].launch) else None)


def _origin_of_all(recorded: Recorded, grids: Sequence[FinishedGrid]) -> Origin:
    captures = [grid.capture.stack for grid in grids if grid.capture]
    captured = None
    if len(captures) == len(grids):
        captured = _SOME_LOST if recorded.record.has_lost_captures else _place(recorded, captures)
    return Origin(_place(recorded, (grid.launch.stack for grid in grids)), captured)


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
