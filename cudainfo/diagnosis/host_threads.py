"""The Python stacks of a process's threads just before its dump, which its note keeps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from cudainfo.analysis.host.frames import HostStack, leading_frame, python_frame
from cudainfo.diagnosis.host_stacks import quoted_stack
from cudainfo.diagnosis.notes import note_contents, note_of
from cudainfo.errors import SourceError, Unavailable
from cudainfo.model import known
from cudainfo.model.host_stacks import FileVersion
from cudainfo.model.summary.host import QuotedThread

KEY = "host_threads"


class HostThread(NamedTuple):
    name: str | None
    stack: HostStack


def for_note(threads: Sequence[HostThread] | Unavailable, time: int) -> dict[str, object]:
    if isinstance(threads, Unavailable):
        return {KEY: {"time": time, "problem": threads.reason}}
    kept = [[name, [[f.function, f.path, f.line, f.version] for f in stack]] for name, stack in threads]
    return {KEY: {"time": time, "threads": kept}}


def read_threads(dump: str, taken_at: int | None) -> list[QuotedThread] | Unavailable | None:
    """None where none were taken for this dump. A process's earlier dumps share the note."""
    try:
        kept = note_contents(note_of(dump))[KEY]
        if taken_at and kept["time"] > taken_at:
            return None
        if "problem" in kept:
            return Unavailable(str(kept["problem"]))
        threads = [HostThread(name and str(name), tuple(map(_frame, stack))) for name, stack in kept["threads"]]
        return [_quoted(thread, is_main=at == 0) for at, thread in enumerate(threads)]
    except (SourceError, KeyError, TypeError, ValueError, OverflowError):
        return None


def _quoted(thread: HostThread, is_main: bool) -> QuotedThread:
    from cudainfo.analysis.host.wait_loops import is_in_wait_loop

    # A library's loop is the innermost frame. The user's may be in a call that makes its test.
    frames = {thread.stack[0], leading_frame(thread.stack)} if is_main and thread.stack else ()
    return QuotedThread(thread.name, known(quoted_stack(thread.stack)) or (), any(map(is_in_wait_loop, frames)))


def _frame(kept: Any) -> Any:
    function, path, line, version = kept
    return python_frame(str(function), str(path), line and int(line), version and FileVersion(*version))
