"""Memory as rows, statistics, bytes or a file, and where an address falls."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from math import prod
from typing import Any, NamedTuple

from cudainfo.analysis.arrays.buffers import Buffer
from cudainfo.analysis.arrays.selections import Selection
from cudainfo.analysis.coordinates import Coordinates
from cudainfo.analysis.memory.address_lookup import Answer, Placement
from cudainfo.analysis.memory.shapes import ANY, Shape, as_shape, filled, split_subscript
from cudainfo.analysis.memory.value_types import HEX, LINE, TYPES, Type, type_named
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.api import arguments
from cudainfo.api.rows import Rows
from cudainfo.api.sources import Debugger
from cudainfo.errors import CudainfoError, SourceError, Unavailable, UsageError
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

    def select(self, buffer: Buffer, in_c_order: bool = False) -> Selection:
        shape = filled(self.shape, self.amount) if self.shape and self.amount and not buffer.subscripts else self.shape
        return Selection(buffer, self.type, shape, in_c_order)


def request(type_name: str | None, count: int | str | None, shape: str | Sequence[int] | None) -> Request:
    kind = type_named(str(type_name)) if type_name else None
    if type_name and kind is None:
        raise UsageError(f"There is no type {type_name!r}", f"the types are {', '.join(TYPES)}")
    if isinstance(count, str) and count.lower() != ALL:
        raise UsageError(f"count is {count!r}", f"give a whole number, or {ALL!r}")
    amount = None if isinstance(count, str) else arguments.whole_number("count", count)
    if amount == 0:
        raise UsageError("--count must be 1 or more", f"write --count {ALL} to read to the end")
    sizes = None if shape is None else as_shape(shape)
    if sizes and ANY not in sizes and count is not None:
        raise UsageError("--shape and --count both say how much to read", "give only one, or write -1 for the rows")
    return Request(kind, amount, amount is None and (count is not None or sizes is not None), sizes)


def locate(
    read: Callable[[], Snapshot],
    debugger: Debugger | None,
    operand: int | str,
    place: Coordinates,
    is_shared: bool = False,
    kind: Type | None = None,
) -> Buffer:
    """Takes an address, with any subscripts. `a[1]` keeps its meaning in C wherever that is an address."""
    text = str(operand).strip("'\" ")
    start, subscript = split_subscript(text) or (text, ())
    is_c = len(subscript) == 1 and isinstance(subscript[0], int)
    if not subscript or (is_c and text.startswith("&")):
        return _buffer_at(read, debugger, text, place, is_shared, kind)
    with suppress(CudainfoError):
        buffer = _buffer_at(read, debugger, text, place, is_shared, kind) if is_c else None
        # An array of integers may hold addresses.
        if buffer and (buffer.is_named or is_shared or buffer.gpu.addresses.segment(buffer.address)):
            return buffer
        if buffer and buffer.gpu.source.global_memory(buffer.address, 1):
            return buffer
    if text.startswith("&"):
        raise UsageError(f"{text!r} is not an address", "leave out the &, or give it only one index")
    buffer = locate(read, debugger, re.sub(r"^\(([^()]*)\)$", r"\1", start), place, is_shared, kind)
    buffer.subscripts.append(subscript)
    return buffer


def _buffer_at(
    read: Callable[[], Snapshot],
    debugger: Debugger | None,
    text: str,
    place: Coordinates,
    is_shared: bool,
    kind: Type | None,
) -> Buffer:
    """cuda-gdb knows the focus thread's scopes. The cubin knows every block's kernel, and optimised builds too."""
    is_number = re.fullmatch(r"[\s+-]*([0-9]\w*[\s+-]*)*", text) is not None
    if debugger and not is_number and _is_tritons(read, text):
        debugger = None  # It would take a host library's symbol of that name.
    found = _by_name(read, text, place, kind) if debugger and place.are_given and not is_number else None
    if found:
        # gdb's Python may lack pyelftools, and then only cuda-gdb knows the type.
        with suppress(UsageError, SourceError):
            found = same if (same := arguments.address(text, debugger)) == found else found
    try:
        address, is_declared_shared = found or arguments.address(text, debugger)
    except UsageError as error:
        if is_number:
            raise
        if not (found := _by_name(read, text, place, kind)):
            raise _no_such_name(read, text, place, error if debugger else None) from None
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


def _is_tritons(read: Callable[[], Snapshot], text: str) -> bool:
    from cudainfo.analysis.arrays import names

    return names.parse_operand(text) is not None and names.is_tritons_argument(read(), text)


def _no_such_name(
    read: Callable[[], Snapshot], text: str, place: Coordinates, from_gdb: UsageError | None
) -> UsageError:
    from cudainfo.analysis.arrays import names

    if error := (names.parse_operand(text) and names.not_in_triton_kernel(read(), place, text)) or from_gdb:
        return error
    if names.parse_operand(text) is None:
        remedy = (
            "write a number, NAME, NAME + N, &NAME[N] or NAME[I,J:K], since only cuda-gdb knows other C expressions"
        )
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
        raise UsageError(f"--count must be from 1 to {MOST_VALUES:,}", remedy)


def rows(buffer: Buffer, asked: Request, view: View, every_column: bool) -> Rows:
    values = asked.select(buffer)
    kind = _numeric(values, "--shape") if asked.shape else values.type
    size, notes = _size_to_list(values, asked, bool(view.filter))
    is_plain = not (view.filter or view.sort or view.is_grouped)
    # A script that gives no type gets Bytes and Text, whatever the name turns out to be.
    with_bytes = asked.type is None
    matrix = _matrix(values, asked) if is_plain else None
    page = pages.matrix_page(kind, matrix[1]) if matrix else pages.page_of(values, with_bytes)
    query = Query(page, view, every_column)
    if view.filter and size > _SEARCH_PIECE:
        return _search(values, query, size, with_bytes, [*values.notes, *notes])
    row_size = LINE if kind.name == HEX else kind.size * (len(matrix[1]) if matrix else 1)
    # The rows past the limit need only be counted.
    is_cut = is_plain and view.limit and size == values.size
    needed = min(size, (view.offset + view.limit) * row_size) if is_cut else size
    if needed > MOST_VALUES * kind.size:
        remedy = "add --limit, --filter, --stats or --output, or take a slice"
        raise UsageError(f"{_amount(size, kind)} are too many to list, since the most is {MOST_VALUES:,}", remedy)
    data, read_notes = values.read(needed, needed if _stated(values, asked) else kind.size)
    if len(data) < kind.size:
        raise SourceError(f"Only {len(data)} of a {kind.name}'s {kind.size} bytes are there", "try --type hex")
    found = (
        pages.matrix_rows(data, kind, matrix[0], len(matrix[1])) if matrix else pages.rows_of(data, kind, 0, with_bytes)
    )
    result = query.run(buffer.gpu, found)
    if len(data) == needed < size:
        result = result._replace(total=-(-size // row_size), matched=-(-size // row_size))
    if kind.name == HEX and buffer.is_named and asked.type is None:
        notes.append("Its type is not declared as a number, so this is hex; --type names one.")
    if len(data) < needed:
        notes = [_stopped(values, len(data), needed, "are listed")] if values.picked else []
        notes += [f"{missing}."] if (missing := values.missing()) else []
    return Rows(result, [*values.notes, *read_notes, *notes])


def _matrix(values: Selection, asked: Request) -> tuple[range, ...] | None:
    """The rows and columns of a shape or a slice that is shown as a grid."""
    layout = values.picked if values.buffer.subscripts else values.array if asked.shape else None
    if layout is None or len(layout.axes) != 2 or values.type.name == HEX:
        return None
    if len(layout.axes[1]) > _WIDEST_MATRIX and not values.picked:
        raise UsageError(f"A table has {_WIDEST_MATRIX:,} columns at most", "add --filter, --stats or --output")
    return layout.axes if len(layout.axes[1]) <= _WIDEST_MATRIX else None


def _size_to_list(values: Selection, asked: Request, is_search: bool) -> tuple[int, list[str]]:
    kind, is_named = values.type, values.buffer.is_named
    is_small = is_named and (values.size or 0) // kind.size <= _MOST_UNASKED
    if _stated(values, asked) or asked.is_whole or (values.size and (is_search or is_small)):
        return _size(values, asked)
    size = kind.size * (_USUAL_BYTES if kind.name == HEX else _USUAL_VALUES)
    start, more = f"Only the first {_amount(size, kind)} were read", "--count N reads more"
    if values.size is None:
        return size, [f"{start}, since no allocation is known there to give an end; {more}."]
    if (left := values.size // kind.size) > size // kind.size:
        note = f"{start}, of {left:,} to the end of the {values.extent}; {more}, and --filter searches all."
        return size, [note, *_about_end(values)]
    return values.size if values.picked else size, []


def _stated(values: Selection, asked: Request) -> int | None:
    """How many values a slice, a count or a shape asks for."""
    if values.picked and (values.buffer.subscripts or asked.amount):
        return min(values.picked.size, asked.amount or values.picked.size)
    return asked.amount or (prod(asked.shape) if asked.shape and ANY not in asked.shape else None)


def _size(values: Selection, asked: Request) -> tuple[int, list[str]]:
    """In bytes: as many as were asked for, or else all. The notes say where the end may not be the array's."""
    kind, buffer = values.type, values.buffer
    if amount := _stated(values, asked):
        return amount * kind.size, _about_end(values) if values.depends_on_end else []
    if values.size is None:
        raise buffer.without_end("give --count N")
    if values.size < kind.size:
        raise SourceError(f"Only {values.size} of a {kind.name}'s {kind.size} bytes are there", "try --type hex")
    return values.size - values.size % kind.size, _about_end(values)


def _about_end(values: Selection) -> list[str]:
    note = (
        "No tensor is recorded there, so the end is that of an allocation which may be a caching allocator's segment "
        "and hold other tensors; --count or --shape gives the tensor's own."
    )
    return [note] if values.buffer.may_be_segment else []


def _numeric(values: Selection, option: str) -> Type:
    if values.type.name == HEX:
        raise UsageError(f"{option} needs the type of the values", "name it, as in --type float")
    return values.type


def _amount(size: int, kind: Type) -> str:
    return counted(size // kind.size, "byte" if kind.name == HEX else "value")


def _pieces(values: Selection, size: int, piece_size: int, verb: str, notes: list[str]) -> Iterator[bytes]:
    done = 0
    with ProgressLine() as progress:
        for piece in values.pieces(size, piece_size, notes):
            progress.update(f"Reading {_amount(size, values.type)}: {done / size:.0%}")
            done += len(piece)
            yield piece
    if done < size:
        notes += [f"{missing}."] if (missing := values.missing()) else []
        notes.append(_stopped(values, done, size, verb))


def _stopped(values: Selection, done: int, size: int, verb: str) -> str:
    why = "" if values.buffer.is_shared else f": {values.buffer.gpu.addresses.why_unread()}"
    address = values.address_at(done // values.type.size)
    return f"{_only(values, done, size)} {verb}, since {address:#x} cannot be read{why}."


def _only(values: Selection, done: int, size: int) -> str:
    whole = f"the {values.extent}'s {'' if values.picked else 'remaining '}" if size == values.size else ""
    return f"Only {_amount(done, values.type)} of {whole}{size // values.type.size:,}"


def _search(values: Selection, query: Query, size: int, with_bytes: bool, notes: list[str]) -> Rows:
    """Keeps only the matches."""
    from cudainfo.analysis.arrays.bit_ranges import marked_runs
    from cudainfo.query.scanning import Scan

    kind, gpu = values.type, values.buffer.gpu
    scan = Scan(query, values, _uses_numpy(size, kind), with_bytes)
    lines: list[pages.Row] = []
    marked, done = pages.MarkedRows(kind, with_bytes), 0
    for data in _pieces(values, size, _SEARCH_PIECE, "were searched", notes):
        if kind.name == HEX:
            found, undecided = query.matching(gpu, pages.rows_of(data, kind, done))
            lines += found
            scan.undecided += undecided
        else:
            marked.add(data, done // kind.size, marked_runs(scan.marks(data, done // kind.size)))
        done += len(data)
        if len(lines or marked) >= MOST_VALUES and done < size:
            remedy = f"narrow the filter, or go on from {values.address_at(done // kind.size):#x}"
            notes.append(f"{_only(values, done, size)} were searched, since so many match; {remedy}.")
            break
    total = -(-done // LINE) if kind.name == HEX else done // kind.size
    result = query.run(gpu, lines or marked, all_match=True)
    return Rows(result._replace(total=total, undecided=scan.undecided), notes)


def _uses_numpy(size: int, kind: Type) -> bool:
    return hosting.session is None and size // kind.size >= _LEAST_FOR_NUMPY


def statistics(buffer: Buffer, asked: Request, view: View, every_column: bool) -> Rows:
    from cudainfo.analysis.arrays.statistics import statistics_of

    if view.filter:
        raise UsageError("--stats covers every value, so it takes no --filter", "narrow it with --count or a slice")
    values = asked.select(buffer)
    kind, (size, notes) = _numeric(values, "--stats"), _size(values, asked)
    query = Query(pages.statistics_page(values), view, every_column)
    found = statistics_of(_pieces(values, size, _SCAN_PIECE, "are covered", notes), kind, _uses_numpy(size, kind))
    return Rows(query.run(buffer.gpu, pages.statistic_rows(found, kind)), [*values.notes, *notes])


def save(buffer: Buffer, asked: Request, name: str, view: View) -> Rows:
    from cudainfo.analysis.arrays.npy import write_npy

    if not name.lower().endswith(".npy"):
        raise UsageError(f"{name!r} does not end in .npy", "name a file such as values.npy")
    values, query = asked.select(buffer, in_c_order=True), Query(pages.SAVED, view)
    kind, (size, notes), shape = values.type, _size(values, asked), values.shape
    count = size // kind.size
    if shape is None or prod(shape) != count:
        if asked.shape and not values.picked:
            raise UsageError(f"{count:,} values do not fill rows of that shape", "give all of its sizes")
        shape = (count,)

    def pieces() -> Iterator[bytes]:
        done = 0
        for piece in _pieces(values, size, _SCAN_PIECE, "are there", notes):
            done += len(piece)
            yield piece[: len(piece) - len(piece) % kind.size]
        if done < size:
            cause = ". ".join(filter(None, (values.missing(), notes[-1].rstrip("."))))
            raise SourceError(cause, f"nothing was saved, so ask for {done // kind.size:,} at most")

    path = path_to_write(name)
    try:
        write_npy(path, pieces(), kind, shape)
    except OSError as error:
        raise SourceError(f"{name} cannot be written ({error.strerror})", "name another place") from None
    if kind.needs_widening:
        notes.append(f"NumPy has no {kind.name}, so the file holds the same values as float32.")
    elif kind.name == HEX and asked.type is None:
        notes.append("No type is known for it, so the file holds bytes; --type names one.")
    saved = str(path), kind.name, "x".join(map(str, shape)), count
    return Rows(query.run(buffer.gpu, [saved]), [*values.notes, *notes])


def exactly(buffer: Buffer, size: int) -> bytes:
    arguments.whole_number("size", size, least=1)
    data, notes = (values := Selection(buffer) if buffer.subscripts else buffer).read(size)
    if len(data) < size:
        cause = notes[-1].rstrip(".") if values is buffer else f"Only {len(data):,} bytes of the slice are there"
        raise SourceError(cause, f"read {len(data):,} bytes at most")
    return bytes(data)


def whereis(buffer: Buffer, has_state: bool) -> dict[str, Any]:
    """Without the GPU's state, only the record can tell."""
    gpu, address = buffer.gpu, Selection(buffer).address_at(0) if buffer.subscripts else buffer.address
    if buffer.is_shared:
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
    allocation: dict[str, object] | None = held and {
        "address": held.address,
        "size": held.size,
        "api": held.api,
        "name": held.name,
    }
    if held and allocation:
        kept = held.tensor
        allocation["tensor"] = kept and {"type": kept.type, "shape": kept.shape, "strides": kept.strides}
    return {"verdict": answer.placement.value, "text": answer.text, "allocation": allocation, "offset": answer.offset}
