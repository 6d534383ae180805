"""Memory as rows, statistics, bytes or a file, and where an address falls."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from math import prod
from typing import Any, NamedTuple

from cudainfo.analysis.arrays.buffers import Buffer
from cudainfo.analysis.coordinates import Coordinates
from cudainfo.analysis.memory.address_lookup import Answer, Placement
from cudainfo.analysis.memory.shapes import Shape, as_shape
from cudainfo.analysis.memory.value_types import HEX, LINE, TYPES, Type, type_named
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.api import arguments
from cudainfo.api.rows import Rows
from cudainfo.api.sources import Debugger
from cudainfo.errors import SourceError, Unavailable, UsageError
from cudainfo.model import SHARED_OFFSET_MASK
from cudainfo.pages import memory as pages
from cudainfo.query import Query, View
from cudainfo.support import hosting
from cudainfo.support.files import path_to_write
from cudainfo.support.phrases import counted
from cudainfo.support.progress import ProgressLine

MOST_VALUES = 1 << 22
ALL = "all"
_USUAL_BYTES, _USUAL_VALUES, _MOST_UNASKED = 256, 32, 4096
_WIDEST_MATRIX = 4096
_SEARCH_PIECE, _SCAN_PIECE = 1 << 17, 1 << 20
_LEAST_FOR_NUMPY = 1 << 18
"""Plain Python scans fewer values than this before NumPy is imported."""


class Request(NamedTuple):
    """The options that say how much to read, and as what."""

    type: Type | None
    amount: int | None
    is_whole: bool
    shape: Shape | None

    def type_in(self, buffer: Buffer) -> Type:
        return self.type or buffer.type or TYPES[HEX]


def request(type_name: str | None, count: int | str | None, shape: str | Sequence[int] | None) -> Request:
    kind = type_named(str(type_name)) if type_name else None
    if type_name and kind is None:
        raise UsageError(f"There is no type {type_name!r}", f"the types are {', '.join(TYPES)}")
    if isinstance(count, str) and count.lower() != ALL:
        raise UsageError(f"count is {count!r}", f"give a whole number, or {ALL!r}")
    amount = None if isinstance(count, str) else arguments.whole_number("count", count)
    if amount == 0:
        raise UsageError("--count must be 1 or more", f"write --count {ALL} to read to the end")
    grid = None if shape is None else as_shape(shape)
    if grid and grid.size and count is not None:
        raise UsageError("--shape and --count both say how much to read", "give only one, or write -1 for the rows")
    amount = amount or (grid.size if grid else None)
    return Request(kind, amount, amount is None and (count is not None or grid is not None), grid)


def locate(
    read: Callable[[], Snapshot],
    debugger: Debugger | None,
    operand: int | str,
    place: Coordinates,
    is_shared: bool = False,
    kind: Type | None = None,
) -> Buffer:
    """cuda-gdb knows the focus thread's scopes. The cubin knows every block's kernel, and optimised builds too."""
    text = str(operand).strip("'\" ")
    is_number = re.fullmatch(r"[\s+-]*([0-9]\w*[\s+-]*)*", text) is not None
    found = _by_name(read, text, place, kind) if debugger and place.are_given and not is_number else None
    if found:
        # gdb's Python may lack pyelftools, and then only cuda-gdb knows the type.
        with suppress(UsageError, SourceError):
            found = same if (same := arguments.address(operand, debugger)) == found else found
    try:
        address, is_declared_shared = found or arguments.address(operand, debugger)
    except UsageError:
        if is_number or not (found := _by_name(read, text, place, kind)):
            if is_number or debugger:
                raise
            raise _no_such_name(read, text, place) from None
        address, is_declared_shared = found
    buffer = Buffer(read(), address, is_shared or is_declared_shared, place)
    if found or buffer.is_shared or not place.are_given:
        return buffer
    if buffer.is_named and _is_outside_shared(buffer):
        remedy = f"move there with `cudainfo focus`, since {text} is evaluated in the focus thread"
        raise UsageError(f"{text} does not point to shared memory, so it takes no --block", remedy)
    return Buffer(buffer.gpu, address, True, place)


def _is_outside_shared(buffer: Buffer) -> bool:
    """A generic pointer's type does not tell."""
    if buffer.address <= SHARED_OFFSET_MASK:
        return False
    placement = buffer.gpu.addresses.of(buffer.address)[-1].placement
    # A live program's windows are not known, and look unmapped.
    return placement is not (Placement.UNMAPPED if buffer.gpu.is_live else Placement.WINDOW)


def _by_name(read: Callable[[], Snapshot], text: str, place: Coordinates, kind: Type | None) -> tuple[int, bool] | None:
    from cudainfo.analysis.arrays import names

    operand = names.parse_operand(text)
    return names.look_up(read(), place, operand, kind) if operand else None


def _no_such_name(read: Callable[[], Snapshot], text: str, place: Coordinates) -> UsageError:
    from cudainfo.analysis.arrays import names

    if names.parse_operand(text) is None:
        remedy = "write a number, NAME, NAME + N or &NAME[N], since only cuda-gdb knows other C expressions"
        return UsageError(f"{text!r} is not an address", remedy)
    known = names.kernel_names(read(), place)
    offered = f"the kernel has {', '.join(known)}" if known else "write a number such as 0x7f00"
    return UsageError(
        f"{text!r} is not an address, a shared or global variable, or a pointer argument",
        f"{offered}, and only cuda-gdb knows a thread's locals",
    )


def require_listable(asked: Request, view: View) -> None:
    """For a mistake to show before the dump is opened."""
    if (asked.amount or 0) > MOST_VALUES and not view.filter:
        remedy = "read more in parts, or with --filter, --stats or --output"
        raise UsageError(f"--count must be from 1 to {MOST_VALUES:,}, and so must the values of --shape", remedy)


def rows(buffer: Buffer, asked: Request, view: View, every_column: bool) -> Rows:
    kind = _numeric(buffer, asked, "--shape") if asked.shape else asked.type_in(buffer)
    size, notes = _size_to_list(buffer, asked, kind, bool(view.filter))
    width = _width(buffer, asked, kind, size)
    is_plain = not (view.filter or view.sort or view.is_grouped)
    # A script that gives no type gets Bytes and Text, whatever the name turns out to be.
    with_bytes = asked.type is None
    matrix = width if asked.shape and is_plain else None
    if matrix and matrix > _WIDEST_MATRIX:
        raise UsageError(f"A table has {_WIDEST_MATRIX:,} columns at most", "add --filter, --stats or --output")
    page = pages.matrix_page(kind, matrix) if matrix else pages.page_of(buffer.address, kind, width, with_bytes)
    query = Query(page, view, every_column)
    if view.filter and size > _SEARCH_PIECE:
        return _search(buffer, query, size, kind, with_bytes)
    row_size = LINE if kind.name == HEX else kind.size * (matrix or 1)
    # The rows past the limit need only be counted.
    needed = (
        min(size, (view.offset + view.limit) * row_size) if is_plain and view.limit and size == buffer.size else size
    )
    if needed > MOST_VALUES * kind.size:
        remedy = "add --limit, --filter, --stats or --output"
        raise UsageError(f"{_amount(size, kind)} are too many to list, since the most is {MOST_VALUES:,}", remedy)
    data, read_notes = buffer.read(needed, needed if asked.amount else kind.size)
    if len(data) < kind.size:
        raise SourceError(f"Only {len(data)} of a {kind.name}'s {kind.size} bytes are there", "try --type hex")
    found = pages.matrix_rows(data, kind, matrix) if matrix else pages.rows_of(data, kind, 0, with_bytes)
    result = query.run(buffer.gpu, found)
    if len(data) == needed < size:
        result = result._replace(total=-(-size // row_size), matched=-(-size // row_size))
    if kind.name == HEX and buffer.is_named and asked.type is None:
        notes.append("Its type is not declared as a number, so this is hex; --type names one.")
    return Rows(result, [*read_notes, *(notes if len(data) == needed else ())])


def _size_to_list(buffer: Buffer, asked: Request, kind: Type, is_search: bool) -> tuple[int, list[str]]:
    if asked.amount or asked.is_whole:
        return _size(buffer, asked, kind), []
    is_small = buffer.is_named and (buffer.size or 0) // kind.size <= _MOST_UNASKED
    if buffer.size and (is_search or is_small):
        return _size(buffer, asked, kind), []
    size = kind.size * (_USUAL_BYTES if kind.name == HEX else _USUAL_VALUES)
    start, more = f"Only the first {_amount(size, kind)} were read", "--count N reads more"
    if buffer.size is None:
        return size, [f"{start}, since no allocation is known there to give an end; {more}."]
    if (left := buffer.size // kind.size) > size // kind.size:
        return size, [f"{start}, of {left:,} to the end of the {buffer.extent}; {more}, and --filter searches all."]
    return size, []


def _size(buffer: Buffer, asked: Request, kind: Type) -> int:
    """In bytes: as many as were asked for, or else all."""
    if asked.amount:
        return asked.amount * kind.size
    if buffer.size is None:
        buffer.read(1)
        remedy = "give --count N, or make the dump with `cudainfo run`, which records the allocations"
        raise UsageError(f"No allocation is known at {buffer.address:#x} to give an end", remedy)
    if buffer.size < kind.size:
        raise SourceError(f"Only {buffer.size} of a {kind.name}'s {kind.size} bytes are there", "try --type hex")
    return buffer.size - buffer.size % kind.size


def _width(buffer: Buffer, asked: Request, kind: Type, size: int) -> int | None:
    if asked.shape:
        return asked.shape.filled_by(size // kind.size).columns
    declared = _declared_shape(buffer, kind)
    return declared[-1] if len(declared) > 1 else None


def _declared_shape(buffer: Buffer, kind: Type) -> tuple[int, ...]:
    """The parts of a vector such as float4 are one more dimension."""
    if not (buffer.dimensions and buffer.size and kind == buffer.type):
        return ()
    parts = buffer.size // kind.size // prod(buffer.dimensions)
    return (*buffer.dimensions, parts) if parts > 1 else buffer.dimensions


def _numeric(buffer: Buffer, asked: Request, option: str) -> Type:
    if (kind := asked.type_in(buffer)).name == HEX:
        raise UsageError(f"{option} needs the type of the values", "name it, as in --type float")
    return kind


def _amount(size: int, kind: Type) -> str:
    return counted(size // kind.size, "byte" if kind.name == HEX else "value")


def _pieces(buffer: Buffer, size: int, kind: Type, piece_size: int, verb: str, notes: list[str]) -> Iterator[bytes]:
    done = 0
    with ProgressLine() as progress:
        for piece in buffer.pieces(size, piece_size, notes):
            progress.update(f"Reading {_amount(size, kind)}: {done / size:.0%}")
            done += len(piece)
            yield piece
    if done < size:
        why = "" if buffer.is_shared else f": {buffer.gpu.addresses.why_unread()}"
        notes.append(f"{_only(buffer, done, size, kind)} {verb}, since {buffer.address + done:#x} cannot be read{why}.")


def _only(buffer: Buffer, done: int, size: int, kind: Type) -> str:
    whole = f"the {buffer.extent}'s remaining " if size == buffer.size else ""
    return f"Only {_amount(done, kind)} of {whole}{size // kind.size:,}"


def _search(buffer: Buffer, query: Query, size: int, kind: Type, with_bytes: bool) -> Rows:
    """Keeps only the matches."""
    matches: list[pages.Row] = []
    done = total = 0
    undecided, notes = Counter[str](), list[str]()
    for data in _pieces(buffer, size, kind, _SEARCH_PIECE, "were searched", notes):
        piece = pages.rows_of(data, kind, done, with_bytes)
        found, unknown = query.matching(buffer.gpu, piece)
        matches += found
        undecided += unknown
        done, total = done + len(data), total + len(piece)
        if len(matches) >= MOST_VALUES and done < size:
            remedy = f"narrow the filter, or go on from {buffer.address + done:#x}"
            notes.append(f"{_only(buffer, done, size, kind)} were searched, since so many match; {remedy}.")
            break
    return Rows(query.run(buffer.gpu, matches)._replace(total=total, undecided=undecided), notes)


def statistics(buffer: Buffer, asked: Request, view: View) -> Rows:
    from cudainfo.analysis.arrays.statistics import statistics_of

    if view.filter:
        raise UsageError("--stats covers every value, so it takes no --filter", "narrow it with --count")
    kind, notes = _numeric(buffer, asked, "--stats"), list[str]()
    size = _size(buffer, asked, kind)
    query = Query(pages.statistics_page(buffer.address, kind, _width(buffer, asked, kind, size)), view)
    uses_numpy = hosting.session is None and size // kind.size >= _LEAST_FOR_NUMPY
    found = statistics_of(_pieces(buffer, size, kind, _SCAN_PIECE, "are covered", notes), kind, uses_numpy)
    return Rows(query.run(buffer.gpu, pages.statistic_rows(found, kind)), notes)


def save(buffer: Buffer, asked: Request, name: str, view: View) -> Rows:
    from cudainfo.analysis.arrays.npy import write_npy

    if not name.lower().endswith(".npy"):
        raise UsageError(f"{name!r} does not end in .npy", "name a file such as values.npy")
    kind, notes, query = asked.type_in(buffer), list[str](), Query(pages.SAVED, view)
    size = _size(buffer, asked, kind)
    count = size // kind.size
    shape = tuple(asked.shape.filled_by(count)) if asked.shape else _declared_shape(buffer, kind)
    if prod(shape) != count or not shape:
        if asked.shape:
            raise UsageError(f"{count:,} values do not fill rows of that shape", "give both ROWS and COLS")
        shape = (count,)

    def pieces() -> Iterator[bytes]:
        done = 0
        for piece in _pieces(buffer, size, kind, _SCAN_PIECE, "are there", notes):
            done += len(piece)
            yield piece[: len(piece) - len(piece) % kind.size]
        if done < size:
            raise SourceError(notes[-1].rstrip("."), f"nothing was saved, so ask for {done // kind.size:,} at most")

    path = path_to_write(name)
    try:
        write_npy(path, pieces(), kind, shape)
    except OSError as error:
        raise SourceError(f"{name} cannot be written ({error.strerror})", "name another place") from None
    if kind.needs_widening:
        notes.append(f"NumPy has no {kind.name}, so the file holds the same values as float32.")
    elif kind.name == HEX and asked.type is None:
        notes.append("No type is known for it, so the file holds bytes; --type names one.")
    return Rows(query.run(buffer.gpu, [(str(path), kind.name, "x".join(map(str, shape)), count)]), notes)


def exactly(buffer: Buffer, size: int) -> bytes:
    arguments.whole_number("size", size, least=1)
    data, notes = buffer.read(size)
    if len(data) < size:
        raise SourceError(notes[-1].rstrip("."), f"read {len(data):,} bytes at most")
    return bytes(data)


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
