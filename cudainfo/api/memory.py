"""Memory as rows or as bytes, and where an address falls."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

from cudainfo.analysis.coordinates import Coordinates
from cudainfo.analysis.memory.address_lookup import Answer, Placement
from cudainfo.analysis.memory.value_types import HEX, TYPES, Type, type_named
from cudainfo.analysis.reading import read_global, read_shared
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.api.arguments import whole_number
from cudainfo.api.rows import Rows
from cudainfo.errors import SourceError, Unavailable, UsageError
from cudainfo.model import SHARED_OFFSET_MASK
from cudainfo.pages.memory import Row, page_of, rows_of
from cudainfo.query import Query, View
from cudainfo.support.phrases import counted
from cudainfo.support.progress import ProgressLine

MOST_VALUES = 1 << 22
_USUAL_BYTES, _USUAL_VALUES = 256, 32
_PIECE_BYTES, _MORE_THAN_ANY_SHARED = 1 << 17, 1 << 20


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
    gpu, is_shared = read(), is_shared or place.are_given
    is_search = bool(view.filter) and count is None
    size = kind.size * (count or (_USUAL_BYTES if kind.name == HEX else _USUAL_VALUES))
    if is_search and is_shared:
        size = _MORE_THAN_ANY_SHARED
    address, data, notes = _read(gpu, address, size, size if count else kind.size, place, is_shared)
    if len(data) < kind.size:
        raise SourceError(f"Only {len(data)} of a {kind.name}'s {kind.size} bytes are there", "try --type hex")
    query = Query(page_of(address, kind), view)
    if count is None and len(data) == size:
        holder = None if is_shared else gpu.addresses.holder(address)
        left = holder.size - (holder.offset_of(address) or 0) if holder else None
        if is_search and left:
            return _search(gpu, query, address, left, kind)
        notes += _how_much_was_read(size, left, kind, is_shared)
    return Rows(query.run(gpu, rows_of(data, kind)), notes)


def _amount(size: int, kind: Type) -> str:
    return counted(size // kind.size, "byte" if kind.name == HEX else "value")


def _how_much_was_read(size: int, left: int | None, kind: Type, is_shared: bool) -> list[str]:
    start, more = f"Only the first {_amount(size, kind)} were read", "--count N reads more"
    if is_shared:
        return [f"{start}; {more}, and --filter searches to the end."]
    if left is None:
        return [f"{start}, since no allocation is known there to give an end; {more}."]
    if left // kind.size > size // kind.size:
        return [f"{start}, of {left // kind.size:,} to the end of the allocation; {more}, and --filter searches all."]
    return []


def _search(gpu: Snapshot, query: Query, address: int, size: int, kind: Type) -> Rows:
    """An allocation can have gigabytes, so it is read in pieces and only the matches are kept."""
    matches: list[Row] = []
    done = total = 0
    undecided, notes = Counter[str](), list[str]()
    with ProgressLine() as progress:
        while done < size and not notes:
            progress.update(f"Searching {_amount(size, kind)}: {done / size:.0%}")
            wanted = min(_PIECE_BYTES, size - done)
            data = gpu.source.global_memory(address + done, wanted)
            piece = rows_of(data, kind, done)
            found, unknown = query.matching(gpu, piece)
            matches += found
            undecided += unknown
            done, total = done + len(data), total + len(piece)
            searched = f"Only {_amount(done, kind)} of the allocation's remaining {size // kind.size:,} were searched"
            if len(data) < wanted:
                notes.append(f"{searched}, since {address + done:#x} cannot be read: {gpu.addresses.why_unread()}.")
            elif len(matches) >= MOST_VALUES and done < size:
                notes.append(f"{searched}, since so many match; narrow the filter, or go on from {address + done:#x}.")
    return Rows(query.run(gpu, matches)._replace(total=total, undecided=undecided), notes)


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
