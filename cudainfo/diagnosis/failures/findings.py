"""Makes a summary's findings of the calls that failed."""

from __future__ import annotations

from cudainfo.analysis.recorded import Recorded
from cudainfo.cubin.names import short_name
from cudainfo.diagnosis.failures.limits import broken_limits
from cudainfo.diagnosis.failures.memory import memory_use
from cudainfo.diagnosis.failures.survival import failed_calls, is_of_pytorch, library_of, unsurvived
from cudainfo.diagnosis.host_stacks import quoted_stack
from cudainfo.model.assumptions import Assumption
from cudainfo.model.failed_calls import FailedCall, RefusedAllocation, RefusedLaunch
from cudainfo.model.recorded import SECOND
from cudainfo.model.summary.failures import FailedLaunch, Failure


def failures_of(recorded: Recorded) -> list[Failure]:
    """The latest comes first. The latest that ran out of the GPU's memory and was not survived gets its use."""
    open_calls = unsurvived(recorded.record)
    full = next((call for call in open_calls if call.total and _is_on_device(call)), None)
    return [
        _failure(recorded, call, call not in open_calls)._replace(
            memory=memory_use(recorded, call) if call is full else None
        )
        for call in failed_calls(recorded.record)
    ]


def failures_before(recorded: Recorded, has_fault: bool) -> list[Failure]:
    """For a dump. After a fault, what a library saw fail is not what ended the process."""
    calls = unsurvived(recorded.record, only_unchecked=has_fault)
    return [_failure(recorded, call, False) for call in calls if call.time <= recorded.latest]


def allocation_behind_null(recorded: Recorded) -> Failure | None:
    """A wrapper's variable serves all its allocations, so here only the same stack counts as a retry."""
    record = recorded.record
    calls = [
        call
        for call in failed_calls(record)
        if isinstance(call.what, RefusedAllocation) and not call.is_repeated and not library_of(record, call)
        if call.has_later_launch and call.time <= recorded.latest
    ]
    likeliest = min(calls, key=lambda call: call.is_replaced, default=None)
    return likeliest and _failure(recorded, likeliest, False)._replace(assumptions=[Assumption.NULL_FROM_FAILURE])


def _is_on_device(call: FailedCall) -> bool:
    return isinstance(call.what, RefusedLaunch) or call.what.type == "Device"


def _failure(recorded: Recorded, call: FailedCall, was_survived: bool) -> Failure:
    found = Failure(
        function=None if is_of_pytorch(call) else call.function,
        status=call.status,
        times=call.times,
        time=call.time / SECOND,
        library=library_of(recorded.record, call),
        was_survived=was_survived,
        called_from=quoted_stack(recorded.host.stack(call.stack)),
        free=call.free if call.total and _is_on_device(call) else None,
    )
    if isinstance(what := call.what, RefusedAllocation):
        return found._replace(size=what.size, memory_type=what.type)
    name, needs = what.kernel and short_name(what.kernel), what.needs
    launch = FailedLaunch(name, what.grid, what.block, what.shared, list(broken_limits(what)))
    if needs:
        launch = launch._replace(registers=needs.registers, most_threads=needs.most_threads, local_memory=needs.local)
    return found._replace(launch=launch)
