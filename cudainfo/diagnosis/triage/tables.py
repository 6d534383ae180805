"""A process's channels, by columns. A large job has millions, and most columns are the same in many ranks."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from functools import cache, lru_cache
from hashlib import blake2b
from operator import mul
from typing import Any, NamedTuple

from cudainfo.model.collectives import RECEIVE, SEND, TYPE_SIZES
from cudainfo.model.summary.host import CallTable, ChannelCalls, Collectives, NcclCall

CODE_SIZE = array("q").itemsize


class ChannelTable(NamedTuple):
    """Has a column for each field of `ChannelCalls`."""

    communicator: tuple[str | None, ...] = ()
    size: tuple[int, ...] = ()
    rank: tuple[int, ...] = ()
    peer: tuple[int | None, ...] = ()
    is_sending: tuple[bool, ...] = ()
    called: tuple[int, ...] = ()
    latest: tuple[bytes, ...] = ()
    running: tuple[tuple[int, ...], ...] = ()
    is_in_graphs: tuple[bool, ...] = ()
    codes: tuple[bytes, ...] = ()
    """For each of the latest calls, a hash of its `agreement`. So ranks are compared by comparing bytes."""

    def row(self, at: int) -> ChannelCalls:
        which = self.communicator[at], self.size[at], self.rank[at], self.peer[at], self.is_sending[at]
        latest = memoryview(self.latest[at]).cast("I")
        return ChannelCalls(*which, self.called[at], latest, self.running[at], self.is_in_graphs[at])


def agreement(call: NcclCall) -> tuple[Any, ...]:
    """What every rank must pass alike. Without a reduction, only the bytes count."""
    operation = SEND if call.operation == RECEIVE else call.operation
    if call.reduction is None and call.type in TYPE_SIZES:
        return operation, call.elements * TYPE_SIZES[call.type], call.root
    return operation, call.elements, call.root, call.type, call.reduction


def packed(collectives: Collectives) -> tuple[Collectives, ChannelTable]:
    """Takes the channels out, and puts the calls' numbers in arrays."""
    (kinds, kind_of, elements), codes = collectives.calls, _codes(collectives.calls)
    calls = CallTable(tuple(kinds), array("I", kind_of), array("Q", elements))

    @cache
    def as_bytes(latest: Sequence[int]) -> tuple[bytes, bytes]:
        return _shared(array("I", latest).tobytes()), _shared(array("q", [codes[at] for at in latest]).tobytes())

    table = ChannelTable(*zip(*collectives.channels, strict=True))
    if collectives.channels:
        latest, of_latest = zip(*map(as_bytes, map(tuple, table.latest)), strict=True)
        table = table._replace(latest=latest, running=tuple(map(tuple, table.running)), codes=of_latest)
    return collectives._replace(calls=calls, channels=()), table


@lru_cache(256)
def _shared(data: bytes) -> bytes:
    """Returns an equal one from an earlier rank, if any, so that it is held and sent between processes once."""
    return data


def _codes(calls: CallTable) -> list[int]:
    """Python hashes numbers alike in every process, but not text."""
    parts = list(map(_unit_and_hash, calls.kinds))
    units, hashes = [unit for unit, _ in parts], [rest for _, rest in parts]
    sizes = map(mul, calls.elements, map(units.__getitem__, calls.kind_of))
    return list(map(hash, zip(sizes, map(hashes.__getitem__, calls.kind_of), strict=True)))


@lru_cache(1024)
def _unit_and_hash(kind: NcclCall) -> tuple[int, int]:
    """Returns the agreed size of one element, and a hash of the rest of the agreement."""
    operation, unit, *rest = agreement(kind._replace(elements=1))
    return unit, int.from_bytes(blake2b(ascii((operation, rest)).encode(), digest_size=7).digest(), "little")
