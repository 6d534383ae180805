"""Memory as rows or as bytes, and where an address falls."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cudainfo.analysis.coordinates import Coordinates
from cudainfo.analysis.memory.address_lookup import Answer, Placement
from cudainfo.analysis.memory.value_types import HEX, TYPES, type_named
from cudainfo.analysis.reading import read_global, read_shared
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.api.arguments import whole_number
from cudainfo.api.rows import Rows
from cudainfo.errors import SourceError, Unavailable, UsageError
from cudainfo.model import SHARED_OFFSET_MASK
from cudainfo.pages.memory import page_of
from cudainfo.query import Query, View

MOST_VALUES = 1 << 22
_USUAL_BYTES, _USUAL_VALUES = 256, 32


def rows(
    read: Callable[[], Snapshot],
    address: int,
    type_name: str | None,
    count: int | None,
    place: Coordinates,
    is_shared: bool,
    view: View,
) -> Rows:
    kind = type_named(str(type_name or HEX))
    if kind is None:
        raise UsageError(f"There is no type {type_name!r}", f"the types are {', '.join(TYPES)}")
    if (count := whole_number("count", count)) is not None and not 0 < count <= MOST_VALUES:
        raise UsageError(f"--count must be from 1 to {MOST_VALUES:,}", "read more in parts")
    gpu = read()
    size = kind.size * (count or (_USUAL_BYTES if kind.name == HEX else _USUAL_VALUES))
    address, data, notes = _read(gpu, address, size, size if count else kind.size, place, is_shared)
    if len(data) < kind.size:
        raise SourceError(f"Only {len(data)} of a {kind.name}'s {kind.size} bytes are there", "try --type hex")
    page = page_of(address, data, kind)
    return Rows(Query(page, view).run(gpu, page.rows(gpu)), notes)


def exactly(gpu: Snapshot, address: int, size: int, place: Coordinates, is_shared: bool) -> bytes:
    whole_number("size", size, least=1)
    _, data, notes = _read(gpu, address, size, size, place, is_shared)
    if len(data) < size:
        raise SourceError(notes[-1].rstrip("."), f"read {len(data):,} bytes at most")
    return bytes(data)


def _read(
    gpu: Snapshot, address: int, size: int, least: int, place: Coordinates, is_shared: bool
) -> tuple[int, bytes, list[str]]:
    if is_shared or place.are_given:
        offset = address & SHARED_OFFSET_MASK
        return offset, *read_shared(gpu, place, offset, size)
    return address, *read_global(gpu, address, size, least)


def whereis(gpu: Snapshot, address: int, is_shared: bool, has_state: bool) -> dict[str, Any]:
    """Without the GPU's state, only the record can tell."""
    if is_shared:
        answers = [Answer(Placement.WINDOW, "in a block's shared memory")]
    elif has_state:
        answers = gpu.addresses.of(address)
    else:
        answers = gpu.addresses.placed(address) or [
            Answer(Placement.UNKNOWN, "in no recorded allocation, nor near one")
        ]
    if isinstance(gpu.recorded, Unavailable):
        notes = [f"The allocations are unknown, because {gpu.recorded.reason}."]
    else:
        notes = [f"Allocations may be missing or wrong: {gap}." for gap in gpu.recorded.gaps()]
    return {"address": address, "answers": list(map(_as_data, answers)), "notes": notes}


def _as_data(answer: Answer) -> dict[str, object]:
    held = answer.allocation
    allocation = held and {"address": held.address, "size": held.size, "api": held.api, "name": held.name}
    return {"verdict": answer.placement.value, "text": answer.text, "allocation": allocation, "offset": answer.offset}
