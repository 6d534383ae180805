"""Finds the ranks that keep arriving last. No clocks are compared: the last to arrive is the one that waits least."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress, count
from math import comb, inf
from statistics import median, median_high
from typing import NamedTuple

from cudainfo.model.collectives import OPERATIONS, NcclCalls
from cudainfo.model.process import Process
from cudainfo.model.progress import Progress
from cudainfo.model.recorded import SECOND
from cudainfo.model.status import LateRank
from cudainfo.recorder.layout import C
from cudainfo.support.grouping import grouped

_LEAST_LEAD = 15
"""Milliseconds. The recorder samples every 10, so equal waits can differ by one sample."""
_MOST_WAITS = 200
_CHANCE = 1e-4
"""Of naming some rank of a communicator in which each is late as often as any other."""
_NEEDING_ALL = {OPERATIONS.index(name) + 1 for name in ("all-reduce", "all-gather", "reduce-scatter", "all-to-all")}
"""No rank ends one of these before all have begun it."""


class Waits(NamedTuple):
    """How long a rank's GPU was in a communicator's collectives, from `first` to `last`. Unlisted ones took no time."""

    communicator: str
    size: int
    first: int
    last: int
    milliseconds: Sequence[tuple[int, int]]
    """Each with its collective's sequence number before it."""


def waits_of(nccl: NcclCalls, progress: Progress) -> list[Waits]:
    numbers, times, *columns = nccl.times_on_gpu
    unfinished = min((work.collective for work in progress.streams), default=inf)
    # A running process may be writing over the oldest. Those that it wrote while the ring was read are blank.
    held = next((at + 1 for at in reversed(range(len(numbers))) if numbers[at]), 0)
    end = min(bisect_left(numbers, unfinished, 1, held), bisect_left(times, progress.time - SECOND // 20, 1, held))
    sequences, communicators, operations, microseconds = (column[1:end] for column in columns)
    is_counted = list(map(_NEEDING_ALL.__contains__, operations))
    calls = list(compress(zip(communicators, sequences, strict=True), is_counted))
    first, last = dict(reversed(calls)), dict(calls)
    timed = grouped(
        (communicators[at], (sequences[at], microseconds[at] // 1000))
        for at in compress(count(), microseconds)
        if is_counted[at]
    )
    found = []
    for at, each in enumerate(nccl.communicators):
        if each.id and each.size > 1 and at in first:
            kept = timed[at][-_MOST_WAITS:]
            since = kept[0][0] if len(kept) == _MOST_WAITS else first[at]
            found.append(Waits(f"{each.id:#x}", each.size, since, last[at], kept))
    return found


def late_ranks(waits: Mapping[Process, Sequence[Waits]]) -> list[LateRank]:
    """The one that costs most comes first. One that waits for another late rank elsewhere only passes that on."""
    members = grouped((each.communicator, (process, each)) for process, some in waits.items() for each in some)
    found = [late for some in members.values() if len(some) == some[0][1].size for late in _late_in(dict(some))]
    late_in = grouped((each.communicator, each.process) for each in found)
    waiters = {process for name, late in late_in.items() for process, _ in members[name] if process not in late}
    causes = [each for each in found if each.process not in waiters] or found
    costliest: dict[Process, LateRank] = {}
    for each in sorted(causes, key=lambda each: -each.late * each.seconds):
        costliest.setdefault(each.process, each)
    return list(costliest.values())


def _late_in(members: Mapping[Process, Waits]) -> Iterator[LateRank]:
    first, last = max(each.first for each in members.values()), min(each.last for each in members.values())
    timed: dict[int, list[int]] = defaultdict(lambda: [0] * len(members))
    for at, each in enumerate(members.values()):
        for sequence, milliseconds in each.milliseconds:
            if first <= sequence <= last:
                timed[sequence][at] = milliseconds
    leads: dict[int, list[int]] = defaultdict(list)
    uneven = 0
    for times in (times for times in timed.values() if max(times) < C.UNTIMED // 1000):
        if (usual := median_high(times)) - min(times) >= _LEAST_LEAD:
            uneven += 1
            for at in (at for at, own in enumerate(times) if usual - own >= _LEAST_LEAD):
                leads[at].append(usual - times[at])
    share = sum(map(len, leads.values())) / max(uneven, 1) / len(members)
    for at, (process, each) in enumerate(members.items()):
        late = len(leads[at])
        if 2 * late > uneven and len(members) * _chance_of_at_least(late, uneven, share) < _CHANCE:
            yield LateRank(process, each.communicator, late, uneven, median(leads[at]) / 1000)


def _chance_of_at_least(hits: int, trials: int, share: float) -> float:
    return sum(comb(trials, n) * share**n * (1 - share) ** (trials - n) for n in range(hits, trials + 1))
