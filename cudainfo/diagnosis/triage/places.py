"""The places at which a process has threads, and those by which two cohorts differ."""

from collections.abc import Iterable, Sequence

from cudainfo.cubin.names import is_collective_kernel
from cudainfo.model.summary.hangs import ThreadGroup
from cudainfo.model.triage import Distinction, Place
from cudainfo.model.waits import AT_WORK


def places_of(groups: Iterable[ThreadGroup]) -> tuple[Place, ...]:
    found: dict[str, Place] = {}
    for group in groups:
        if group.place:
            place = found.get(group.place) or _place(group.place, group)
            threads = place.most_threads + group.lanes
            found[group.place] = place._replace(fewest_threads=threads, most_threads=threads)
    return tuple(found.values())


def _place(signature: str, group: ThreadGroup) -> Place:
    """Lanes at work share a place with those anywhere in their outermost loop or, with no loop, in their kernel."""
    top, is_at_work = next(iter(group.stack), None), group.activity in AT_WORK
    is_collective = is_collective_kernel(group.kernel or "")
    is_whole = is_collective or bool(is_at_work and group.kernel and not group.outer_loop)
    frame = None if is_whole else group.outer_loop if is_at_work and group.outer_loop else top
    caller = group.stack[-1] if frame and group.stack[1:] and frame.label == group.stack[0].label else None
    where = group.kernel, group.full_name, is_collective, is_whole, frame, caller
    return Place(signature, *where, group.activity, group.waiting_on, 0, 0)


def merged(processes: Iterable[Sequence[Place]]) -> list[Place]:
    """Returns the first process's places, each with the range of its threads over all the processes."""
    first, *rest = {id(places): places for places in processes}.values()
    counts = {place.signature: [place.most_threads] for place in first}
    for place in (place for places in rest for place in places if place.signature in counts):
        counts[place.signature].append(place.most_threads)
    spans = zip(first, counts.values(), strict=True)
    return [place._replace(fewest_threads=min(each), most_threads=max(each)) for place, each in spans]


def only_in(ours: Sequence[Place], theirs: Sequence[Place]) -> list[Place] | None:
    """Returns our places that they lack, or None if either side has none."""
    shared = {place.signature for place in theirs}
    own = [place._replace(differs_by=_distinction(place, theirs)) for place in ours if place.signature not in shared]
    return own if ours and theirs else None


def _distinction(place: Place, others: Sequence[Place]) -> Distinction | None:
    if not (twins := [other for other in others if _line(other) == _line(place)]):
        return None
    if all(twin.full_name != place.full_name for twin in twins):
        return Distinction.KERNEL
    callers = {twin.caller.label for twin in twins if twin.caller}
    return Distinction.CALLER if place.caller and place.caller.label not in callers else Distinction.ACTIVITY


def _line(place: Place) -> str | None:
    return place.kernel if place.is_whole_kernel else place.frame.label if place.frame else None
