"""Parses a record's tables. Entries that are half written or invalid are skipped."""

from __future__ import annotations

import heapq
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from struct import Struct

from cudainfo.model.recorded import (
    Action,
    Allocation,
    Array,
    Call,
    Capture,
    Comparison,
    EventRecord,
    EventWait,
    Lifetime,
    Overwritten,
    Passed,
    Record,
    StreamOrder,
    Surface,
    Texture,
    ValueWait,
)
from cudainfo.recorder import layout, mappings
from cudainfo.recorder.collectives import read_nccl
from cudainfo.recorder.host_stacks import read_stacks

_MEMORY_TYPES = {1: "Device", 2: "Host", 3: "Managed"}
_ARRAY, _TEXTURE, _SURFACE = 4, 5, 6
_BELONGS_TO_GRAPH = 2
_BLOCKING_STREAM, _MAY_OVERLAP = 1, 2
_ACTIONS = {action.value: action for action in Action}
_FAILED = 5
_LOST_LAUNCHES, _LOST_ARGUMENTS = 1, 2
_NO_TABLE = layout.Table(1, 0, b"")
_MAX_NAME_LENGTH = 1 << 16
_Order = ValueWait | EventRecord | EventWait


def read_record(path: str) -> Record:
    header, (resources, launches, kernels, names, *later), tail = layout.load(path)

    @cache
    def name_at(offset: int) -> str | None:
        return names.data[offset : offset + _MAX_NAME_LENGTH].partition(b"\0")[0].decode(errors="replace") or None

    found = [_resource(row, name_at) for row in _rows(resources, header, layout.RESOURCE, layout.RESOURCE_2)]
    known = [(first, stream, name_at(name)) for first, stream, name in kernels.rows(layout.KERNEL)]
    rows = _rows(launches, header, layout.LAUNCH, layout.LAUNCH_2)
    kernel_names = {number: name for number, (_first, _stream, name) in enumerate(known)}
    oldest_call = min((number for number, *_ in rows), default=0)
    arguments, captured_arguments = later[6:] or (_NO_TABLE, _NO_TABLE)
    calls = list(_calls(rows, kernel_names, partial(_passed, arguments, name_at)))
    record = Record(
        path,
        header.pid,
        header.started,
        header.moment or None,
        header.dump_time,
        [each for each in found if isinstance(each, Allocation)],
        [each for each in found if isinstance(each, Array)],
        [each for each in found if isinstance(each, Texture)],
        [each for each in found if isinstance(each, Surface)],
        [call for call, what in calls if what is None],
        {name for name in kernel_names.values() if name},
        [Overwritten(name, stream or None) for first, stream, name in known if 0 < first < oldest_call],
        header.lost,
        header.forgotten,
        header.unseen.partition(b"\0")[0].decode(errors="replace").split(),
        mappings.unpack(tail) or mappings.of_process(header.pid, path),
    )
    if not later:
        return record
    frames, codes, texts, captures, communicators, collectives = later[:6]
    passed = _by_capture(captured_arguments.data)
    return record._replace(
        stacks=read_stacks(header.stack_flags, frames, codes, texts),
        captures=[
            Capture(kernel_names.get(kernel), (gx, gy, gz), (x, y, z), stack, passed[at])
            for at, (kernel, stack, gx, gy, gz, x, y, z) in enumerate(captures.rows(layout.CAPTURE))
        ],
        has_lost_captures=bool(header.lost_captures & _LOST_LAUNCHES),
        has_lost_arguments=bool(header.lost_captures & _LOST_ARGUMENTS),
        stream_orders=[StreamOrder(call, what) for call, what in calls if what is not None],
        nccl=read_nccl(header, communicators, collectives),
        ended=header.ended or None,
        cancelled=header.cancelled or None,
        dump_began=header.dump_began or None,
    )


def _by_capture(data: bytes) -> dict[int, list[Passed]]:
    found, end = defaultdict(list), 0
    while (start := end + layout.CAPTURED_ARGUMENTS.size) <= len(data):
        capture, shared, size = layout.CAPTURED_ARGUMENTS.unpack_from(data, end)
        if (end := start + size) <= len(data):
            found[capture].append(Passed(data[start:end], shared))
    return found


def _passed(
    ring: layout.Table, name_at: Callable[[int], str | None], shared: int, position: int, size_and_places: int
) -> Passed | None:
    """`position` counts from 1, and is 0 where nothing was kept."""
    size, places = _halves(size_and_places)
    if not position or not size <= ring.written - position + 1 <= len(ring.data):
        return None
    start = (position - 1) % (len(ring.data) or 1)
    return Passed(ring.data[start : start + size], shared, _places(name_at(places) or ""))


@lru_cache
def _places(text: str) -> tuple[tuple[int, int], ...]:
    return tuple((int(offset), int(size)) for offset, size in re.findall(r"(\d{1,4}):(\d{1,4}) ", text))


def _rows(table: layout.Table, header: layout.Header, first: Struct, second: Struct) -> list[tuple[int, ...]]:
    """The members that format 1 lacks are zero."""
    if header.format > 1:
        return table.complete_rows(second)
    zeros = (0,) * (len(second.unpack(bytes(second.size))) - len(first.unpack(bytes(first.size))))
    return [(*row[:-1], *zeros, row[-1]) for row in table.complete_rows(first)]


def _halves(word: int) -> tuple[int, int]:
    return word & 0xFFFFFFFF, word >> 32


def _resource(
    row: tuple[int, ...], name_at: Callable[[int], str | None]
) -> Allocation | Array | Texture | Surface | None:
    _, kind, flags, made_by, ended_by, context, handle, made, ended, a, b, c, d, e, f, made_from, ended_from, _ = row
    owner = context or None
    life = Lifetime(made, name_at(made_by), ended or None, name_at(ended_by), made_from, ended_from)
    if kind in _MEMORY_TYPES:
        return Allocation(owner, life, _MEMORY_TYPES[kind], a, b, c, d or None, bool(flags & _BELONGS_TO_GRAPH))
    if kind == _ARRAY:
        return Array(owner, life, handle, (a, b, c), *_halves(d), *_halves(e), f or None)
    if kind == _TEXTURE:
        (resource_type, filter_mode), (z, texture_flags) = _halves(b), _halves(d)
        return Texture(owner, life, handle, a, resource_type, (*_halves(c), z), filter_mode, texture_flags)
    return Surface(owner, life, handle, a) if kind == _SURFACE else None


def _calls(
    rows: list[tuple[int, ...]], kernel_names: dict[int, str | None], passed: Callable[[int, int, int], Passed | None]
) -> Iterator[tuple[Call, _Order | None]]:
    """A launch call that is still in progress in another thread may get a later grid id than this one, or none."""
    in_progress: list[float] = []
    for number, returned, time, context, stream, handle, ordinal, action, flags, kernel, *rest, _check in rows:
        gx, gy, gz, x, y, z, cx, cy, cz, stack, condition, subject, value = rest
        while in_progress and in_progress[0] < number:
            heapq.heappop(in_progress)
        if action in _ACTIONS:
            call = Call(
                number,
                _ACTIONS[action],
                returned or None,
                time,
                context or None,
                stream,
                handle,
                bool(flags & _BLOCKING_STREAM),
                bool(flags & _MAY_OVERLAP),
                ordinal - len(in_progress),
                kernel_names.get(kernel),
                (gx, gy, gz),
                (x, y, z),
                (cx, cy, cz) if cx else None,
                stack,
                passed(condition, subject, value) if action == Action.KERNEL else None,
            )
            yield call, _order(call.action, condition, subject, value)
        if action in (Action.KERNEL, _FAILED):
            heapq.heappush(in_progress, returned or math.inf)


def _order(action: Action, condition: int, subject: int, value: int) -> _Order | None:
    if action is Action.VALUE_WAIT:
        return ValueWait(subject, 8 if condition >> 8 == 8 else 4, Comparison(condition & 3), value)
    return (
        EventRecord(subject)
        if action is Action.EVENT_RECORD
        else EventWait(subject)
        if action is Action.EVENT_WAIT
        else None
    )
