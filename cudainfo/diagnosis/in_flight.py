"""What a record alone shows of a process that left no dump: its failed calls, and the launches in flight."""

from __future__ import annotations

from cudainfo.analysis.arguments import arguments
from cudainfo.analysis.graphs import as_launches
from cudainfo.analysis.hierarchy import RecordedGrid
from cudainfo.analysis.recorded import Recorded
from cudainfo.analysis.running_tests import launching_test
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.names import short_name
from cudainfo.diagnosis.failures.findings import failures_of
from cudainfo.diagnosis.host_stacks import quoted_stack
from cudainfo.diagnosis.host_threads import read_state, recorded_state
from cudainfo.diagnosis.notes import read_note
from cudainfo.diagnosis.overruns import overruns_of
from cudainfo.model import Unavailable
from cudainfo.model.recorded import SECOND, Action, Call
from cudainfo.model.summary.host import HostState
from cudainfo.model.summary.launches import Launches, RecordSummary
from cudainfo.recorder.finding import SUFFIX
from cudainfo.support.grouping import grouped

_NO_ID = Unavailable("only a dump tells a grid's id")


def summarise_record(gpu: Snapshot, recorded: Recorded) -> RecordSummary:
    record, queues = recorded.record, recorded.queues
    stem = record.path.removesuffix(SUFFIX)
    alike = grouped(((call.kernel, call.stack, call.graph), call) for call in reversed(queues.unfinished))
    latest: dict[tuple[str | None, int], tuple[Call, int]] = {}
    for calls in alike.values():
        for call in reversed(as_launches(calls[0])):
            first, count = latest.get((call.kernel, call.stack), (call, 0))
            latest[call.kernel, call.stack] = first, count + len(calls)
    return RecordSummary(
        record=record.path,
        process=read_note(stem),
        pid=record.pid,
        last_launch=queues.launches[-1].time / SECOND if queues.launches else None,
        dump_began=record.dump_began and record.dump_began / SECOND,
        has_older=bool(record.overwritten and queues.unfinished and queues.unfinished[0] is queues.launches[0]),
        launches=[_launches(gpu, recorded, call, count) for call, count in latest.values()],
        host=_host(record.path, stem),
        failures=failures_of(recorded),
        overruns=overruns_of(recorded),
    )


def _host(path: str, stem: str) -> HostState:
    noted = read_state(stem, None)
    return recorded if noted.threads is None and (recorded := recorded_state(path)).threads else noted


def _launches(gpu: Snapshot, recorded: Recorded, call: Call, count: int) -> Launches:
    is_graph = call.action is Action.GRAPH
    is_whole_graph = is_graph and not call.kernel
    passed = None if is_whole_graph else arguments(gpu, RecordedGrid(call, 0, _NO_ID), False)
    return Launches(
        kernel=call.kernel and short_name(call.kernel),
        is_graph=is_graph,
        in_flight=count,
        grid=None if is_whole_graph else call.grid_dim,
        block=None if is_whole_graph else call.block_dim,
        shared_memory=call.passed.shared_memory if call.passed else None,
        stream=call.stream_handle,
        arguments=[each.summarised for each in passed] if isinstance(passed, list) else passed,
        launched_from=quoted_stack(recorded.host.stack(call.stack)),
        test=launching_test(recorded.record, [call]),
    )
