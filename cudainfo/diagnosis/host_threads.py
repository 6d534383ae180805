"""Joins the stacks of a process's threads with the calls in its record. Its note keeps that for its dump."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import takewhile
from typing import Any, NamedTuple

from cudainfo.analysis.host.frames import HostCode, HostStack, leading_frame, python_frame
from cudainfo.diagnosis.host_stacks import quoted_frame, quoted_stack
from cudainfo.diagnosis.notes import note_contents, note_of
from cudainfo.errors import SourceError, Unavailable
from cudainfo.model import known
from cudainfo.model.host_stacks import FileVersion
from cudainfo.model.recorded import SECOND
from cudainfo.model.summary.host import Callback, CudaCall, HostState, QuotedThread, Workers, leading
from cudainfo.recorder import layout
from cudainfo.recorder.host_calls import InCuda, OpenCallback, read_host_calls
from cudainfo.support.codec import decode, encode
from cudainfo.support.grouping import grouped

KEY = "host_threads"
_MOST_THREADS, _MOST_PLACES = 32, 8
_C_LIBRARY = re.compile(r"/lib(c|pthread)[-.][^/]*$|^\[vdso")
_MUTEX_WAIT = re.compile(r"pthread_mutex_(timed|clock)?lock|mtx_(timed)?lock")
_WORKER_START = re.compile(r"/multiprocessing/process\.py (\w+\.)?_bootstrap$")
_ELSEWHERE = Unavailable(f"only {_MOST_PLACES} places of a process's workers are kept")


class HostThread(NamedTuple):
    """A thread as py-spy or the unwinder found it."""

    name: str | None
    stack: HostStack
    id: int | None = None
    is_main: bool = False
    is_python: bool = True
    is_asleep: bool = False
    mutex_owner: int = 0
    """What would be the owner, if the thread sleeps on a mutex."""
    problem: Unavailable | None = None
    """Why the stack is empty or cut short."""


def calls_in(record: str | None) -> dict[int, InCuda]:
    """A record goes when its process ends."""
    with suppress(SourceError):
        return read_host_calls(record) if record else {}
    return {}


def recorded_state(record: str) -> HostState:
    """What a record alone shows: the threads that are in a call or a callback, without stacks. Raises SourceError."""
    header = layout.load_header(record)
    calls = {
        thread: InCuda(call and call._replace(stack=0), callback)
        for thread, (call, callback) in read_host_calls(record).items()
    }
    saved = header.moment or header.dump_time * SECOND or header.ended or header.cancelled
    return HostState(quoted_threads([], calls, record, saved))


def quoted_threads(
    found: Sequence[HostThread] | Unavailable, calls: Mapping[int, InCuda], record: str | None, now: int = 0
) -> Sequence[QuotedThread] | Unavailable:
    """The main one comes first, then those in CUDA, then those in the user's code."""
    threads, calls = list(known(found) or ()), {thread: inside for thread, inside in calls.items() if any(inside)}
    if isinstance(found, Unavailable) and not calls:
        return found
    stack_of, now, ids = _recorded_stacks(record), now or time.time_ns(), {thread.id for thread in threads}
    problem, pid = found if isinstance(found, Unavailable) else None, _pid_of(record) if calls else None
    threads += [HostThread(None, (), each, each == pid, False, problem=problem) for each in calls if each not in ids]
    threads.sort(key=lambda thread: (not thread.is_main, thread.id not in calls, not _is_own(thread.stack)))

    def quoted(thread: HostThread) -> QuotedThread:
        call, callback = calls.get(thread.id or 0, InCuda())
        if call and not _is_own(thread.stack) and (recorded := stack_of(call.stack)):
            thread = thread._replace(stack=recorded, problem=None)
        made = _quoted(thread)
        is_held = _MUTEX_WAIT.search(made.blocked_in or "") and thread.mutex_owner in ids
        return made._replace(
            mutex_owner=thread.mutex_owner if is_held else None,
            cuda_call=call and CudaCall(call.name, _seconds(call.since, now)),
            callback=callback and _callback(callback, thread.stack, stack_of, now),
        )

    return list(map(quoted, threads[:_MOST_THREADS]))


def _is_own(stack: HostStack) -> bool:
    return any(frame.is_own for frame in stack)


def _seconds(since: int, now: int) -> float:
    return round(max(now - since, 0) / SECOND, 3)


def _pid_of(record: str | None) -> int | None:
    with suppress(SourceError):
        return int(layout.load_header(record).pid) if record else None
    return None


def _recorded_stacks(record: str | None) -> Callable[[int], HostStack]:
    """The record is read only if a stack is asked for. One that is unknown is empty."""

    @cache
    def code() -> HostCode | None:
        from cudainfo.recorder.reading import read_record

        with suppress(SourceError):
            return HostCode(read_record(record, with_tensors=False)) if record else None
        return None

    return lambda number: (known(host.stack(number)) or ()) if number and (host := code()) else ()


def _callback(callback: OpenCallback, stack: HostStack, stack_of: Callable[[int], HostStack], now: int) -> Callback:
    """The runtime gives the driver a function of its own for cudaStreamAddCallback, which then calls the user's."""
    given = [frame for frame in stack_of(callback.function)[-1:] if "cudart" not in (frame.function or "")]
    named = next((frame for frame in (*given, *reversed(stack)) if frame.is_own), given[0] if given else None)
    queued_from = stack_of(callback.queued_from)
    seconds = _seconds(callback.since, now)
    return Callback(
        named and named.function, callback.stream, seconds, quoted_frame(queued_from) if queued_from else None
    )


def _quoted(thread: HostThread) -> QuotedThread:
    from cudainfo.analysis.host.wait_loops import is_in_wait_loop

    # A library's loop is the innermost frame. The user's may be in a call that makes its test.
    is_judged = thread.is_main and thread.is_python and thread.stack
    frames = {thread.stack[0], leading_frame(thread.stack)} if is_judged else ()
    in_libc = takewhile(lambda frame: _C_LIBRARY.search(frame.path), thread.stack if thread.is_asleep else ())
    return QuotedThread(
        name=thread.name,
        stack=known(quoted_stack(thread.stack)) or (),
        is_polling=any(map(is_in_wait_loop, frames)),
        id=thread.id,
        is_main=thread.is_main,
        is_python=thread.is_python,
        stack_problem=thread.problem.reason if thread.problem else None,
        blocked_in=next((frame.function.lstrip("_") for frame in [*in_libc][-1:] if frame.function), None),
    )


def worker_groups(workers: Mapping[int, Sequence[HostThread] | Unavailable]) -> list[Workers]:
    """By their first thread's stack. Those in the user's code come first, and then the fewest."""
    alike = grouped((_own_stack(threads), pid) for pid, threads in workers.items())
    groups = [Workers(sorted(pids), quoted_stack(stack)) for stack, pids in alike.items()]
    groups.sort(key=lambda group: (frame.library if (frame := leading(group.stack)) else 2, len(group.pids)))
    rest = sorted(pid for group in groups[_MOST_PLACES:] for pid in group.pids)
    return [*groups[:_MOST_PLACES], Workers(rest, _ELSEWHERE)] if rest else groups


def _own_stack(threads: Sequence[HostThread] | Unavailable) -> HostStack | Unavailable:
    """Leaves out the frames that a fork copied from the parent."""
    if isinstance(threads, Unavailable):
        return threads
    first = next(iter(threads), HostThread(None, ()))
    stack = takewhile(lambda frame: not _WORKER_START.search(f"{frame.path} {frame.function}"), first.stack)
    return tuple(stack) or first.stack or first.problem or Unavailable("it runs no Python code")


def for_note(state: HostState, time: int | None, is_snapshot: bool = False) -> dict[str, object]:
    """A snapshot's `time` is its dump's. The process runs on, so the state holds for no later dump."""
    return {KEY: {"time": time, "is_snapshot": is_snapshot, **encode(state)}}


def read_state(dump: str, taken_at: int | None) -> HostState:
    """It is empty where none was taken for this dump. A process's earlier dumps share the note."""
    try:
        kept = note_contents(note_of(dump))[KEY]
        if kept["time"] != taken_at if kept.get("is_snapshot") else taken_at and kept["time"] > taken_at:
            return HostState()
        return decode(HostState, kept) if KEY in kept else HostState(_earlier_threads(kept))
    except (SourceError, AttributeError, KeyError, TypeError, ValueError, OverflowError):
        return HostState()


def read_threads(dump: str, taken_at: int | None) -> Sequence[QuotedThread] | Unavailable | None:
    return read_state(dump, taken_at).threads


def _earlier_threads(kept: Any) -> list[QuotedThread] | Unavailable:
    """The notes of earlier releases have only Python's frames."""
    if "problem" in kept:
        return Unavailable(str(kept["problem"]))
    return [
        _quoted(HostThread(name and str(name), tuple(map(_frame, stack)), is_main=at == 0))
        for at, (name, stack) in enumerate(kept["threads"])
    ]


def _frame(kept: Any) -> Any:
    function, path, line, version = kept
    return python_frame(str(function), str(path), line and int(line), version and FileVersion(*version))
