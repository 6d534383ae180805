"""The rows of `cudainfo status`: one for each process. They need no snapshot."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cudainfo.model import Unavailable, known
from cudainfo.model.collectives import OPERATIONS
from cudainfo.model.progress import WorkKind
from cudainfo.model.status import ProcessState, ProcessStatus, Stream
from cudainfo.model.summary.host import Host, QuotedFrame
from cudainfo.pages.declaration import ON_REQUEST, Column, Page, Style, derived

_MEGABYTE = 1 << 20
_NAMES = {
    WorkKind.KERNEL: "a kernel",
    WorkKind.GRAPH: "a graph",
    WorkKind.COPY: "a copy",
    WorkKind.VALUE_WAIT: "a wait for a value",
    WorkKind.HOST_FUNCTION: "a callback",
}


def work_name(stream: Stream) -> str:
    return stream.kernel or _NAMES[stream.kind]


def _line(frame: QuotedFrame | None) -> str | None:
    return frame and frame.location


def _host_line(status: ProcessStatus) -> str | Unavailable | None:
    threads = status.host.threads
    if isinstance(threads, Unavailable):
        return threads
    own = (frame for thread in threads or () for frame in thread.stack if frame.leads and not frame.library)
    return _line(next(own, None) or Host(threads).leading_frame)


def _cuda_call(status: ProcessStatus) -> str | None:
    calls = [thread.cuda_call for thread in known(status.host.threads) or () if thread.cuda_call]
    return max(calls, key=lambda call: call.seconds).name if calls else None


def _column(
    name: str, style: Style, rank: int, help: str, part: str, read: Callable[[Any], Any], **more: Any
) -> Column:
    return Column(name, style, rank, help, derived(lambda _, row: getattr(row, part), read), **more)


def _number(name: str, rank: int, help: str, part: str, read: Callable[[Any], Any]) -> Column:
    return _column(name, Style.NUMBER, rank, help, part, read, is_occasional=True)


def _text(name: str, rank: int, help: str, part: str, read: Callable[[Any], Any], *choices: str) -> Column:
    return _column(name, Style.TEXT, rank, help, part, read, choices=choices, is_occasional=True)


def _megabytes(size: int) -> int:
    return -(-size // _MEGABYTE)


STATUS = Page(
    "status",
    "Say what a job's processes are doing, and leave them alone (from a shell).",
    lambda _: (),
    (
        _number("Rank", 1, "In the job", "process", lambda it: it.rank),
        _column("Host", Style.TEXT, 4, "Its machine", "process", lambda it: it.host, dull_rank=9),
        _number("PID", 2, "On that machine", "process", lambda it: it.pid),
        _text(
            *("State", 1, "Of its GPU work", "state", lambda it: it.name.title()),
            *(state.name.title() for state in ProcessState),
        ),
        _text("Work", 1, "What is running, or else its earliest unfinished work", "leading_stream", work_name),
        _number("Seconds", 1, "For how long it has run or waited", "leading_stream", lambda it: round(it.seconds, 1)),
        _text("Launched From", 2, "The line that queued it", "leading_stream", lambda it: _line(it.launched_from)),
        _number(
            *("Unfinished", 7, "Launches, copies and waits in all streams", "streams"),
            lambda streams: sum(each.unfinished for each in streams) or None,
        ),
        _number("Last Launch", 3, "Seconds ago", "last_launch", lambda it: round(it.seconds_ago, 1)),
        _text("Last Kernel", ON_REQUEST, "What that launched", "last_launch", lambda it: it.kernel),
        _text("Collective", 5, "Its latest call to NCCL", "last_collective", lambda it: it.call.operation, *OPERATIONS),
        _number("Sequence", 3, "That call's number in its communicator", "last_collective", lambda it: it.sequence),
        _text(
            *("Called From", ON_REQUEST, "The line that made that call", "last_collective"),
            lambda it: _line(it.call.called_from),
        ),
        _number("Allocated MB", 5, "The GPU memory that it has allocated", "allocated", _megabytes),
        _number("Tensors MB", 8, "How much of that PyTorch's tensors hold", "in_tensors", _megabytes),
        Column(
            *("CUDA Call", Style.TEXT, 6, "The call to CUDA or NCCL that a thread has been in longest"),
            lambda _, row: _cuda_call(row),
            is_occasional=True,
        ),
        Column(
            *("Host Line", Style.TEXT, 4, "Where its first thread in your code is"),
            lambda _, row: _host_line(row),
            is_occasional=True,
        ),
    ),
    identity=("Host", "PID"),
)
