"""Reads from the registers what held warps are about to touch. Only this decides that there is a race."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import combinations
from typing import NamedTuple

from cudainfo.analysis.faults.addresses import read_address
from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.predicates import guard_holds
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.shared_variables import shared_variable_at
from cudainfo.model import SHARED_OFFSET_MASK, Dim3, Unavailable, known, lanes_of
from cudainfo.race.findings import HoldPoint, LinePair, Race, RacingAccess, Target, Trial
from cudainfo.race.launch import Launch, origins_of
from cudainfo.race.sites import CodePoint, Conflict, Site, Strength, conflict
from cudainfo.race.trials import Held
from cudainfo.race.uses import used_bytes
from cudainfo.sass.opcodes import Space

_STACK_POINTER, _MOST_SHARED = 1, 1 << 18
UNREADABLE = Unavailable("the address of a held thread could not be read, or its memory not be told")
_VERBS = {"store": "write", "atomic": "atomic"}


class Pending(NamedTuple):
    """The access that one lane will make next."""

    hold: HoldPoint
    site: Site
    access: RacingAccess
    block: Dim3 | None
    """The block whose shared memory it is; None in global memory."""
    address: int
    stored: bytes | None
    used_offsets: Callable[[], frozenset[int]]
    """The offsets of the bytes that a load goes on to use, or that an atomic changes. Ask before the warp moves."""


def pending(launch: Launch, held: Held) -> list[Pending]:
    """Reads each active lane's next access, unless its guard is false or its address local or unreadable."""
    gpu, warp, site = launch.controller.snapshot(), launch.warps()[held.hold.warp], launch.sites[held.pc]
    instruction, raw, found = launch.program.cfg(site.pc).at(site.pc), warp.raw, []
    line = launch.line((site.pc, *(known(gpu.code.call_sites(raw, raw.lead_lane, site.pc)) or ())))
    shared_size = known(gpu.source.launch_resources(raw).shared_memory) if site.access.space is Space.GENERIC else None
    for lane in lanes_of(raw.active_mask):
        if not (runs := guard_holds(gpu.source, raw._replace(lead_lane=lane), instruction)):
            launch.limits.update([UNREADABLE] if runs is None else [])
            continue
        address, thread = read_address(gpu.source, raw, lane, site.access), warp.thread_idx(lane)
        space = None if address is None else _space(launch, warp, lane, site, address, shared_size)
        if address is None or thread is None or space is None:
            launch.limits.add(UNREADABLE)
        elif space is not Space.LOCAL:
            verb, text = _VERBS.get(site.access.verb, "read"), launch.program.text[site.pc]
            access = RacingAccess(verb, line, text, warp.block.idx, thread, warp.index, lane)
            block, at = (warp.block.idx, address & SHARED_OFFSET_MASK) if space is Space.SHARED else (None, address)
            data, size = site.statement.operands[-1], site.access.size
            stored = _operand(gpu, warp, lane, data, size) if site.is_plain_store else None
            used_offsets = cache(partial(_changed_bytes if site.is_update else used_bytes, launch, warp, lane, site))
            found.append(Pending(held.hold, site, access, block, at, stored, used_offsets))
    return found


def _space(launch: Launch, warp: ResidentWarp, lane: int, site: Site, address: int, shared: int | None) -> Space | None:
    """Tells which memory an address is in, or None.

    cuda-gdb does not report the windows of generic addresses, but both are aligned to 16 MiB. Shared memory lies at
    the start of its window, and a thread's stack at the end of the other.
    """
    if site.access.space is not Space.GENERIC:
        return site.access.space
    gpu = launch.controller.snapshot()
    beside = (each.value for each in launch.pointers if int(each.value) ^ address <= SHARED_OFFSET_MASK)
    if any(beside) or gpu.addresses.segment(address):
        return Space.GLOBAL
    offset, stack = address & SHARED_OFFSET_MASK, gpu.source.register(warp.raw, lane, _STACK_POINTER)
    if stack is None:
        return None
    if offset >= stack:
        return Space.LOCAL
    if offset >= (_MOST_SHARED if shared is None else shared):
        return Space.GLOBAL
    # In a cluster it may be another block's.
    return None if warp.block.cluster_key else Space.SHARED


def _operand(gpu: Snapshot, warp: ResidentWarp, lane: int, register: str, size: int) -> bytes | None:
    if register == "RZ":
        return bytes(size)
    if not re.fullmatch(r"R\d+", register):
        return None
    words = [gpu.source.register(warp.raw, lane, int(register[1:]) + word) for word in range(max(1, size // 4))]
    return None if None in words else b"".join((word or 0).to_bytes(4, "little") for word in words)[:size]


def _changed_bytes(launch: Launch, warp: ResidentWarp, lane: int, site: Site) -> frozenset[int]:
    """The offsets that an atomic changes. One on a byte or two is compiled to one on their whole word."""
    size, (*_, before, last), has = site.access.size, site.statement.operands, set(site.statement.modifiers)
    gpu = launch.controller.snapshot()
    neutral: bytes | None = None
    if has & {"CAS", "CAST"}:
        neutral = _operand(gpu, warp, lane, before, size)
    elif has & {"AND", "OR", "XOR"}:
        neutral = bytes([0xFF if "AND" in has else 0] * size)
    operand = _operand(gpu, warp, lane, last, size)
    return frozenset(at for at in range(size) if not (neutral and operand) or neutral[at] != operand[at])


def races_among(
    launch: Launch, accesses: Sequence[Pending], trial: Trial, origins: Mapping[CodePoint, int]
) -> list[Race]:
    """Finds the worst conflict for each pair of lines. Two warps go before two lanes, as either can run first."""
    found: dict[LinePair, tuple[tuple[int, bool, bool], Conflict, Pending, Pending]] = {}
    for one, other in _overlapping(accesses):
        if kind := conflict(one.site, other.site):
            start, end = _overlap(one, other)
            values = [each.stored and each.stored[start - each.address : end - each.address] for each in (one, other)]
            kind = Conflict.SAME_VALUE if values[0] and values[0] == values[1] else kind
            rank = kind.value, one.hold.warp == other.hold.warp, one.site.writes and other.site.writes
            lines = frozenset((one.access.line, other.access.line))
            if lines in found and rank >= found[lines][0]:
                continue
            if any(_ignores_bytes(each, opposite, start, end) for each, opposite in ((one, other), (other, one))):
                kind, rank = Conflict.UNUSED, (Conflict.UNUSED.value, *rank[1:])
            if lines not in found or rank < found[lines][0]:
                found[lines] = rank, kind, one, other
    return [_race(launch, kind, one, other, trial, origins) for _, kind, one, other in found.values()]


def _ignores_bytes(access: Pending, opposite: Pending, start: int, end: int) -> bool:
    """Whether the access neither uses nor changes the bytes. An atomic always conflicts with one as wide."""
    always_conflicts = access.site.is_update and opposite.site.access.size >= access.site.access.size
    return not always_conflicts and access.used_offsets().isdisjoint(
        range(start - access.address, end - access.address)
    )


def _overlapping(accesses: Sequence[Pending]) -> Iterator[tuple[Pending, Pending]]:
    """Pairs of different threads, each in the order of `accesses`."""
    by_byte = defaultdict(list)
    for at, each in enumerate(accesses):
        for offset in range(each.site.access.size):
            by_byte[each.block, each.address + offset].append(at)
    groups = {tuple(group) for group in by_byte.values()}
    for first, second in sorted({pair for group in groups for pair in combinations(group, 2)}):
        one, other = accesses[first], accesses[second]
        if (one.hold.warp, one.access.lane) != (other.hold.warp, other.access.lane):
            yield one, other


def _overlap(one: Pending, other: Pending) -> tuple[int, int]:
    return max(one.address, other.address), min(each.address + each.site.access.size for each in (one, other))


def _race(
    launch: Launch, kind: Conflict, one: Pending, other: Pending, trial: Trial, origins: Mapping[CodePoint, int]
) -> Race:
    start, end = _overlap(one, other)
    if one.block is None:
        target = _in_global_memory(launch, start, end - start, origins.get(one.site.point, 0))
    else:
        target = Target(Space.SHARED, start, end - start)
        if variable := shared_variable_at(launch.kernel.cubin, launch.kernel.function, start):
            target = target._replace(variable=variable.name, offset=start - variable.address)
    again = Trial(tuple(dict.fromkeys((one.hold, other.hold))), trial.is_staged)
    is_assumed = Strength.UNKNOWN in (one.site.strength, other.site.strength)
    return Race(kind, (one.access, other.access), target, again, is_assumed)


def _in_global_memory(launch: Launch, address: int, size: int, origins: int) -> Target:
    """Names the bytes by the nearest pointer below that they were computed from, or share an allocation with."""
    target, holder = Target(Space.GLOBAL, address, size), launch.controller.snapshot().addresses.segment(address)
    if holder and holder.name:
        return target._replace(variable=holder.name, offset=holder.offset_of(address))
    below = [each for each in launch.pointers if 0 < each.value <= address]
    below = [each for each in below if not holder or holder.offset_of(int(each.value)) is not None]
    related = [each for each in below if origins_of([each]) & origins] or (below if holder else [])
    if base := max(related, key=lambda each: each.value, default=None):
        return target._replace(argument=base.parameter.number, variable=base.name, offset=address - int(base.value))
    return target
