"""Matches the kernels that a graph's launch ran with the calls that put them into the graph."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator

from cudainfo.model.recorded import Action, Call, Capture, Passed, Record
from cudainfo.support.grouping import grouped


def as_launches(call: Call) -> list[Call]:
    """Returns a launch for each kernel of a replay, in the driver's order. Any other call stays as it is."""
    kernels = call.graph.kernels if call.graph else ()
    return [call._replace(**each._asdict()) for each in kernels] or [call]


def replayed(
    record: Record, calls: Iterable[Call], names: Container[str | None]
) -> Iterator[tuple[Call, Capture, Passed | None]]:
    """Yields each replay's kernels that have one of these names, once for each call that may have made them.

    A line that replays a graph stands for its last replay. Where the graph's kernels are unknown, those of all graphs
    stand in. A capture with stack 0 was not recorded.
    """
    given = [(each, {p.arguments: p for p in each.passed}) for each in record.captures if each.kernel in names]
    alike = grouped((each[0][:3], each) for each in given)
    for replay in {(call.stack, call.graph): call for call in calls if call.action is Action.GRAPH}.values():
        if replay.graph is None:
            for capture, _ in given:
                yield from ((replay, capture, passed) for passed in capture.passed)
                if record.has_lost_arguments or not capture.passed:
                    yield replay, capture, None
            continue
        for kernel in dict.fromkeys(each for each in replay.graph.kernels if each.kernel in names):
            # The capture's own copy has the time at which its pointers were valid.
            found = [
                (replay, capture, kept.get(passed.arguments, passed) if passed else None)
                for capture, kept in alike.get(kernel[:3], ())
                if not (passed := kernel.passed) or passed.arguments in kept or record.has_lost_arguments
            ]
            yield from found or [(replay, Capture(*kernel[:3], 0), kernel.passed)]
