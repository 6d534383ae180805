"""Reads the call or the callback that each thread is in, as native/hooks/host_calls.h declares them."""

from __future__ import annotations

import os
from typing import NamedTuple

from cudainfo.recorder import layout
from cudainfo.recorder.structures import Form, parse

with open(os.path.join(os.path.dirname(__file__), "native/hooks/host_calls.h")) as _file:
    STRUCTURES, _ = parse(_file.read())
_START, _SLOT = Form(STRUCTURES["HostCalls"], 1), Form(STRUCTURES["ThreadSlot"], 1)
_HALF = 1 << 32


class OpenCall(NamedTuple):
    name: str
    since: int
    stack: int


class OpenCallback(NamedTuple):
    stream: int
    since: int
    function: int
    """A stack of one frame."""
    queued_from: int


class InCuda(NamedTuple):
    call: OpenCall | None = None
    callback: OpenCallback | None = None


def read_host_calls(path: str) -> dict[int, InCuda]:
    """By thread id, for the threads that are in either. Raises SourceError."""
    block = layout.load_blocks(path).get(layout.C.HOST_CALLS, b"")
    if len(block) < _START.size:
        return {}
    start, found = _START.unpack_at(block, 0), {}
    for at in range(min(start.claims, (len(block) - _START.size) // _SLOT.size)):
        slot = _SLOT.unpack_at(block, _START.size + at * _SLOT.size)
        (stack, name_at), (queued_from, function) = divmod(slot.call, _HALF), divmod(slot.callback, _HALF)
        name = start.names[name_at:].partition(b"\0")[0].decode(errors="replace")
        if name or slot.stream:
            found[slot.thread] = InCuda(
                OpenCall(name, slot.call_since, stack) if name else None,
                OpenCallback(slot.stream, slot.callback_since, function, queued_from) if slot.stream else None,
            )
    return found
