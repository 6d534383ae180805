"""Matches the kernels that a graph's launch ran with the calls that put them into the graph."""

from __future__ import annotations

from collections.abc import Container, Iterator

from cudainfo.model.recorded import Call, Capture, Passed, Record


def as_launches(call: Call) -> list[Call]:
    """Returns a launch for each kernel of a replay, in the driver's order. Any other call stays as it is."""
    kernels = call.graph.kernels if call.graph else ()
    return [call._replace(**each._asdict()) for each in kernels] or [call]


def replayed(record: Record, replay: Call, names: Container[str | None]) -> Iterator[tuple[Capture, Passed | None]]:
    """Yields each kernel with one of these names, once for each call that may have made it, with its arguments.

    Where the graph's kernels are unknown, those of all graphs stand in. A capture with stack 0 was not recorded.
    """
    captures = [capture for capture in record.captures if capture.kernel in names]
    if replay.graph is None:
        for capture in captures:
            yield from ((capture, passed) for passed in capture.passed)
            if record.has_lost_arguments or not capture.passed:
                yield capture, None
        return
    given = [(capture, {passed.arguments: passed for passed in capture.passed}) for capture in captures]
    for kernel, grid_dim, block_dim, passed in dict.fromkeys(k for k in replay.graph.kernels if k.kernel in names):
        alike = [each for each in given if each[0][:3] == (kernel, grid_dim, block_dim)]
        # The capture's own copy has the time at which its pointers were valid.
        found = [
            (capture, kept.get(passed.arguments, passed) if passed else None)
            for capture, kept in alike
            if not passed or passed.arguments in kept or record.has_lost_arguments
        ]
        yield from found or [(Capture(kernel, grid_dim, block_dim, 0), passed)]
