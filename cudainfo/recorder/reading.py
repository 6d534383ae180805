"""Parses a record's tables. Entries that are half written or invalid are skipped."""

from __future__ import annotations

import heapq
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache, partial
from itertools import compress
from typing import Any, TypeVar

from cudainfo.model.recorded import (
    Action,
    Allocation,
    Array,
    Call,
    Capture,
    DeviceAbilities,
    EventRecord,
    EventWait,
    Graph,
    GraphKernel,
    Lifetime,
    Overwritten,
    Passed,
    PyTorch,
    Record,
    Reservation,
    SlackWrite,
    StreamOrder,
    Surface,
    Texture,
    ValueWait,
)
from cudainfo.model.waits import Comparison
from cudainfo.recorder import layout, mappings
from cudainfo.recorder.collectives import read_nccl
from cudainfo.recorder.deferred import Deferred
from cudainfo.recorder.failed_calls import MEMORY_TYPES, read_failures
from cudainfo.recorder.host_stacks import read_stacks
from cudainfo.recorder.layout import C
from cudainfo.recorder.running_tests import read_stretches
from cudainfo.recorder.structures import Entry
from cudainfo.recorder.tensors import read_tensors
from cudainfo.support.grouping import grouped

_ACTIONS = {getattr(C, action.name): action for action in Action}
_members_of = layout.STRUCTURES["Resource"].getter(
    "kind flags context values made made_by ended ended_by made_from ended_from"
)
_T = TypeVar("_T")
_SYNCS = {C.STREAM_SYNC, C.CONTEXT_SYNC}
_NO_TABLE = layout.Table(1, 0, b"")
_MAX_NAME_LENGTH, _RECENT_CALLS = 1 << 16, 64
_COOPERATION = {C.COOPERATIVE: True, C.NOT_COOPERATIVE: False}
_IN_NCCL = {C.INSIDE_NCCL: True, C.OUTSIDE_NCCL: False}
_DRIVER_WORK = {C.AFTER_DRIVER_WORK: True, C.BEFORE_DRIVER_WORK: False}
_COOPERATION_BITS, _IN_NCCL_BITS, _DRIVER_WORK_BITS = sum(_COOPERATION), sum(_IN_NCCL), sum(_DRIVER_WORK)
_Resource = Allocation | Array | Texture | Surface | Reservation | SlackWrite | DeviceAbilities


def read_record(path: str, with_tensors: bool = True, skipped_calls: int = 0) -> Record:
    """The tensors can be 10 MB. So many of the first calls to NCCL are passed over."""
    header, (resources, launches, kernels, names, *later), tail = layout.load(path, () if with_tensors else ["tensors"])

    @cache
    def name_at(offset: int) -> str | None:
        end = names.data.find(0, offset, limit := offset + _MAX_NAME_LENGTH)
        return names.data[offset : limit if end < 0 else end].decode(errors="replace") or None

    @cache
    def resources_by_type() -> dict[type, list[Any]]:
        entries = resources.complete_entries()
        decoded = (entry if entry.kind == C.FAILURE else _resource(entry, name_at) for entry in entries)
        return grouped((type(resource), resource) for resource in decoded)

    def found(kind: type[_T]) -> Deferred[_T]:
        return Deferred(lambda: resources_by_type()[kind])

    known = kernels.entries()
    kernel_names = {number: name_at(each.name) for number, each in enumerate(known)}
    keys = {number: name_at(each.configuration) for number, each in enumerate(known)}
    arguments, captured_arguments = later[6:8] or (_NO_TABLE, _NO_TABLE)
    graph_at = cache(partial(_graph, arguments, name_at, kernel_names))
    entries = Deferred(lambda: list(launches.complete_entries()))

    def decoded(entries: Iterable[Entry]) -> list[Call | StreamOrder]:
        return list(_calls(entries, kernel_names, keys, partial(_passed, arguments, name_at), graph_at))

    calls = Deferred(lambda: decoded(entries))

    def latest_launch() -> list[Call]:
        for table in (launches.after(launches.written - _RECENT_CALLS), launches):
            if found := [each for each in table.complete_entries() if each.action in (C.KERNEL, C.GRAPH)]:
                return [call for call in decoded(found[-1:]) if isinstance(call, Call)]
        return []

    def overwritten() -> list[Overwritten]:
        oldest = entries[0].number if entries else 0
        return [Overwritten(name_at(it.name), it.stream or None) for it in known if 0 < it.first_launch < oldest]

    are_syncs = map(_SYNCS.__contains__, launches.column("action"))
    record = Record(
        path,
        header.pid,
        header.started,
        header.moment or None,
        header.dump_time,
        found(Allocation),
        found(Array),
        found(Texture),
        found(Surface),
        Deferred(lambda: [call for call in calls if isinstance(call, Call)]),
        {name for name in kernel_names.values() if name},
        Deferred(overwritten),
        header.lost,
        header.forgotten,
        header.unseen.partition(b"\0")[0].decode(errors="replace").split(),
        mappings.unpack(tail) or mappings.of_process(header.pid, path),
        last_synced=max(compress(launches.column("returned"), are_syncs), default=0),
        kernel_table=Deferred(lambda: list(zip(kernel_names.values(), keys.values(), strict=True))),
        latest_launch=Deferred(latest_launch),
    )
    if not later:
        return record
    frames, codes, texts, captures, communicators, collectives = later[:6]

    def captured() -> list[Capture]:
        passed = _by_capture(captured_arguments.data, header.format)
        known_bits = 0 if header.lost_captures & C.LOST_COOPERATION else _COOPERATION_BITS
        return [
            Capture(
                kernel_names.get(each.kernel),
                each.grid,
                each.block,
                each.stack,
                passed[at],
                _COOPERATION.get(each.flags & known_bits),
                keys.get(each.kernel),
            )
            for at, each in enumerate(captures.entries())
        ]

    return record._replace(
        stacks=read_stacks(header.stack_flags, frames, codes, texts),
        captures=Deferred(captured),
        has_lost_captures=bool(header.lost_captures & C.LOST_LAUNCHES),
        has_lost_arguments=bool(header.lost_captures & C.LOST_ARGUMENTS),
        stream_orders=Deferred(lambda: [order for order in calls if isinstance(order, StreamOrder)]),
        nccl=read_nccl(header, communicators, collectives, skipped_calls),
        ended=header.ended or None,
        cancelled=header.cancelled or None,
        dump_began=header.dump_began or None,
        reservations=found(Reservation),
        devices=found(DeviceAbilities),
        slack_writes=found(SlackWrite) if C.OVERRUN in resources.column("kind") else (),
        tensors=Deferred(partial(read_tensors, later[8])) if later[8:] else (),
        tests=Deferred(partial(read_stretches, resources, names.data)),
        lost_tensors=header.lost_tensors,
        pytorch=_pytorch(header.pytorch_flags) if later[8:] else None,
        failures=Deferred(
            lambda: list(read_failures(found(layout.STRUCTURES["Resource"]), names.data, name_at, kernel_names))
        ),
    )


def _pytorch(flags: int) -> PyTorch:
    if flags & C.SEES_BLOCKS:
        return PyTorch.KNOWN if flags & C.SEES_SHAPES else PyTorch.WITHOUT_SHAPES
    return PyTorch.UNKNOWN if flags & C.HAS_PYTORCH else PyTorch.ABSENT


def _by_capture(data: bytes, format: int) -> dict[int, list[Passed]]:
    found, end, form = defaultdict(list), 0, layout.form_of("CapturedArguments", format)
    while (start := end + form.size) <= len(data):
        entry = form.unpack_at(data, end)
        if (end := start + entry.size) <= len(data):
            found[entry.capture].append(Passed(data[start:end], entry.shared, captured=entry.time or None))
    return found


def _in_ring(ring: layout.Table, position: int, size: int) -> bytes | None:
    if not position or not size <= ring.written - position + 1 <= len(ring.data):
        return None
    start = (position - 1) % (len(ring.data) or 1)
    return ring.data[start : start + size]


def _passed(ring: layout.Table, name_at: Callable[[int], str | None], launch: Entry) -> Passed | None:
    data = _in_ring(ring, launch.arguments, launch.arguments_size)
    return None if data is None else Passed(data, launch.shared, _places(name_at(launch.parameters) or ""))


def _graph(
    ring: layout.Table, name_at: Callable[[int], str | None], names: dict[int, str | None], position: int, size: int
) -> Graph | None:
    if (data := _in_ring(ring, position, size)) is None:
        return None
    kernels, end, form = [], 0, layout.form_of("GraphKernel")
    while (start := end + form.size) <= len(data):
        each = form.unpack_at(data, end)
        passed = Passed(data[start : (end := start + each.size)], each.shared, _places(name_at(each.parameters) or ""))
        kernels.append(GraphKernel(names.get(each.kernel), each.grid, each.block, passed if each.parameters else None))
    return Graph(kernels) if end == len(data) else None


@lru_cache
def _places(text: str) -> tuple[tuple[int, int], ...]:
    return tuple((int(offset), int(size)) for offset, size in re.findall(r"(\d{1,4}):(\d{1,4}) ", text))


def _halves(word: int) -> tuple[int, int]:
    return word & 0xFFFFFFFF, word >> 32


def _resource(entry: Entry, name_at: Callable[[int], str | None]) -> _Resource | None:
    kind, flags, context, (a, b, c, d, e, f), made, made_by, ended, ended_by, made_from, ended_from = _members_of(entry)
    owner = context or None
    life = Lifetime(made, name_at(made_by), ended or None, name_at(ended_by), made_from, ended_from)
    if kind in MEMORY_TYPES:
        return Allocation(owner, life, MEMORY_TYPES[kind], a, b, c, d or None, flags & C.BELONGS_TO_GRAPH != 0, e)
    if kind == C.ARRAY:
        return Array(owner, life, entry.handle, (a, b, c), *_halves(d), *_halves(e), f or None)
    if kind == C.TEXTURE:
        (resource_type, filter_mode), (z, texture_flags) = _halves(b), _halves(d)
        return Texture(owner, life, entry.handle, a, resource_type, (*_halves(c), z), filter_mode, texture_flags)
    if kind == C.RESERVATION:
        return Reservation(life, a, c)
    if kind == C.OVERRUN:
        return SlackWrite(entry.handle, a, b, c, d, e, f)
    if kind == C.DEVICE:
        return None if ended else DeviceAbilities(entry.handle, owner, bool(a))
    return Surface(owner, life, entry.handle, a) if kind == C.SURFACE else None


def _calls(
    entries: Iterable[Entry],
    kernel_names: dict[int, str | None],
    keys: dict[int, str | None],
    passed: Callable[[Entry], Passed | None],
    graph_at: Callable[[int, int], Graph | None],
) -> Iterator[Call | StreamOrder]:
    """A launch call that is still in progress in another thread may get a later grid id than this one, or none."""
    in_progress: list[float] = []
    for entry in entries:
        number, returned, action, flags, cluster = (
            entry.number,
            entry.returned,
            entry.action,
            entry.flags,
            entry.cluster,
        )
        is_kernel = action == C.KERNEL
        while in_progress and in_progress[0] < number:
            heapq.heappop(in_progress)
        if action in _ACTIONS:
            call = Call(
                number,
                _ACTIONS[action],
                returned or None,
                entry.time,
                entry.context or None,
                entry.stream,
                entry.stream_handle,
                flags & C.BLOCKING_STREAM != 0,
                flags & C.MAY_OVERLAP != 0,
                entry.ordinal - len(in_progress),
                kernel_names.get(entry.kernel),
                entry.grid,
                entry.block,
                cluster if cluster[0] else None,
                entry.stack,
                passed(entry) if is_kernel else None,
                _COOPERATION.get(flags & _COOPERATION_BITS),
                _DRIVER_WORK.get(flags & _DRIVER_WORK_BITS),
                graph_at(entry.arguments, entry.arguments_size) if action == C.GRAPH else None,
                keys.get(entry.kernel),
            )
            what = None if is_kernel else _order(entry)
            yield call if what is None else StreamOrder(call, what, _IN_NCCL.get(flags & _IN_NCCL_BITS))
        if is_kernel or action == C.FAILED:
            heapq.heappush(in_progress, returned or math.inf)


def _order(entry: Entry) -> ValueWait | EventRecord | EventWait | None:
    if entry.action == C.VALUE_WAIT:
        size, comparison = 8 if entry.condition >> 8 == 8 else 4, Comparison(entry.condition & 3)
        return ValueWait(entry.subject, size, comparison, entry.value_low | entry.value_high << 32)
    if entry.action == C.EVENT_RECORD:
        return EventRecord(entry.subject)
    return EventWait(entry.subject) if entry.action == C.EVENT_WAIT else None
