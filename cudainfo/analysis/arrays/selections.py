"""The values that a type, a shape and subscripts pick from a buffer, and where each of them lies."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, reduce
from itertools import takewhile
from math import prod
from typing import Literal

from cudainfo.analysis.arrays.buffers import Buffer
from cudainfo.analysis.memory.shapes import ANY, Layout, Shape, bracketed, filled
from cudainfo.analysis.memory.value_types import HEX, TYPES, Type
from cudainfo.errors import SourceError, UsageError
from cudainfo.support.phrases import counted

_ENDLESS = 1 << 62
"""The length of an array with no known end."""
_MOST_HELD, _MOST_SKIPPED, _LONGEST_RUN = 256 << 20, 4096, 1 << 14
_MOST_GAPS = 3
_CODES: dict[int, Literal["B", "H", "I", "Q"]] = {1: "B", 2: "H", 4: "I", 8: "Q"}


class Selection:
    """It reads like consecutive bytes. A position counts its values, and an index the elements from `address`."""

    def __init__(
        self, buffer: Buffer, kind: Type | None = None, shape: Shape | None = None, in_c_order: bool = False
    ) -> None:
        """Without subscripts, values come in the order of memory, unless a whole tensor is asked for `in_c_order`."""
        self.buffer, self.address = buffer, buffer.address
        self.type = kind or buffer.type or TYPES[HEX]
        self.notes: list[str] = []
        is_shaped = bool(shape or buffer.dimensions)
        of_tensor = None if is_shaped else self._tensor_layout()
        self.array = self._given_layout(shape) if shape else of_tensor or self._declared_layout()
        """It gives the coordinates of an index."""
        self.picked: Layout | None = None
        """It gives the index of a position, where the two may differ."""
        self.depends_on_end = False
        """Whether its subscripts pick what they do because of where the buffer ends."""
        self.is_of_tensor = of_tensor is not None
        if buffer.subscripts:
            self.picked = self._sliced(shape)
        elif of_tensor and not of_tensor.origin and not of_tensor.is_contiguous:
            skips_padding = of_tensor.size != len(of_tensor.span) and self.type.name != HEX
            self.picked = of_tensor if in_c_order or skips_padding else None
        if buffer.tensor and not is_shaped:
            self.notes.insert(0, self._about_tensor(of_tensor))

    def _given_layout(self, shape: Shape) -> Layout:
        if ANY not in shape:
            return Layout.of(shape)
        count = _ENDLESS if self.buffer.size is None else max(1, self.buffer.size // self.type.size)
        # A subscript of -1 must not name a row that is partly missing.
        spare = count % abs(prod(shape)) if self.buffer.subscripts else 0
        return Layout.of(filled(shape, count - spare or count))

    def _tensor_layout(self) -> Layout | None:
        """The parts of an element, as of a complex number, are one more dimension."""
        tensor, size = self.buffer.tensor, self.type.size
        if tensor is None or tensor.shape is None or not tensor.element_size or not prod(tensor.shape):
            return None
        parts, into = tensor.element_size // size, self.address - tensor.address
        if tensor.element_size % size or into % size:
            return None
        whole = Layout.of(tensor.shape or (1,), tensor.strides, -into // size)
        if parts == 1:
            return whole
        return Layout.of((*whole.shape, parts), (*(stride * parts for stride in whole.strides), 1), whole.origin)

    def _declared_layout(self) -> Layout | None:
        """The parts of a vector such as float4 are one more dimension."""
        buffer = self.buffer
        if self.type != buffer.type:
            return None
        if buffer.dimensions and buffer.size:
            parts = buffer.size // self.type.size // prod(buffer.dimensions)
            return Layout.of((*buffer.dimensions, parts) if parts > 1 else buffer.dimensions)
        parts = (buffer.step or 0) // self.type.size
        return self._given_layout((ANY, parts)) if buffer.subscripts and parts > 1 else None

    def _sliced(self, given: Shape | None) -> Layout:
        """A view's shape is not recorded. So one index counts from the pointer, and several are its tensor's."""
        buffer, layout = self.buffer, self.array
        indices = sum(item not in (..., None) for subscript in buffer.subscripts for item in subscript)
        if layout is None and self.type.name == HEX:
            self.notes.append("The indices count bytes, since the values have no type; --type names one.")
        if layout is None and indices > 1:
            raise UsageError("Its shape is not known, so it takes only one index", "give --shape, as in --shape 64,128")
        if layout and layout.origin and indices > 1:
            self.address, layout = self.address + layout.origin * self.type.size, layout._replace(origin=0)
            self.array = layout
            self.notes.append("The indices are those of the whole tensor; --shape gives the view's own.")
        elif layout is None or layout.origin:
            layout = self._given_layout((ANY,))
        layout = reduce(Layout.sliced, buffer.subscripts, layout)
        if shape := (ANY,) if self.array is None else given:
            longer = Layout.of(filled(shape, _ENDLESS))
            self.depends_on_end = reduce(Layout.sliced, buffer.subscripts, longer).span != layout.span
        if buffer.size is None and layout.span.stop > _ENDLESS // 4:
            raise buffer.without_end("give each slice an end that is not negative")
        if buffer.size and self.address + layout.span.stop * self.type.size > buffer.address + buffer.size:
            self.notes.append(buffer.end_note)
        return layout

    def _about_tensor(self, layout: Layout | None) -> str:
        tensor, address = self.buffer.tensor, self.buffer.address
        assert tensor
        strides = f" with strides {bracketed(tensor.strides)}" if tensor.strides else ""
        what = f"{tensor.label}{strides}"
        if layout is None and tensor.shape is not None:
            what += f", whose shape does not fit values of {self.type.name} here"
        if address == tensor.address:
            return f"{address:#x} is the start of {what}."
        first = layout and layout.coordinates_of(0)
        where = f"element {bracketed(first)} of" if first else f"{counted(address - tensor.address, 'byte')} into"
        return f"{address:#x} is {where} {what}; a view's own shape and end are not recorded."

    @property
    def size(self) -> int | None:
        """In bytes, if its end is known."""
        return self.picked.size * self.type.size if self.picked else self.buffer.size

    @property
    def extent(self) -> str:
        return "slice" if self.buffer.subscripts else self.buffer.extent

    @property
    def shape(self) -> Shape | None:
        """Of all its values. A view has none."""
        layout = self.picked or self.array
        return layout.shape if layout and (self.picked or not layout.origin) else None

    def index_at(self, position: int) -> int:
        return self.picked.offset_at(position) if self.picked else position

    def address_at(self, position: int) -> int:
        return self.address + self.index_at(position) * self.type.size

    def position_of(self, index: int) -> int | None:
        return self.picked.position_of(index) if self.picked else index if index >= 0 else None

    def coordinates_at(self, position: int) -> Shape | None:
        return self.array.coordinates_of(self.index_at(position)) if self.array else None

    def data(self, position: int, count: int) -> bytes:
        """Those values' bytes, up to the first that cannot be read."""
        size = self.type.size
        if self.picked is None:
            return self._bytes(position, count)
        step, parts = self.picked.run[1], []
        is_sparse = not step or (abs(step) * size > _MOST_SKIPPED and not self._held)
        for start, length in self.picked.runs(position, count, 1 if is_sparse else _LONGEST_RUN):
            parts.append(self._run(start, length, step or 1))
            if len(parts[-1]) < length * size:
                break
        return b"".join(parts)

    def _run(self, start: int, length: int, step: int) -> bytes:
        size, covered = self.type.size, (length - 1) * abs(step) + 1
        first = min(start, start + (length - 1) * step)
        data = self._held[(first - self._span.start) * size :][: covered * size]
        if len(data) < covered * size:
            data = memoryview(self._bytes(first, covered))
        if len(data) == covered * size:
            return bytes(data.cast(_CODES[size])[::step])
        # What is missing may lie between the values.
        values = (self._bytes(start + at * step, 1) for at in range(length))
        whole = takewhile(lambda value: len(value) == size, values)
        return b"".join(whole)

    @cached_property
    def _span(self) -> range:
        assert self.picked
        return self.picked.span

    @cached_property
    def _held(self) -> memoryview:
        """All that a transposed array spans, since each of its rows would otherwise read nearly all of it."""
        assert self.picked
        is_interleaved = self.picked.run[1] != 1 and len(self._span) < 64 * self.picked.size
        if is_interleaved and len(self._span) * self.type.size <= _MOST_HELD:
            return memoryview(self._bytes(self._span.start, len(self._span)))
        return memoryview(b"")

    def _bytes(self, index: int, count: int) -> bytes:
        return self.buffer.bytes_at(self.address + index * self.type.size, count * self.type.size)

    def read(self, size: int, least: int | None = None) -> tuple[bytes, list[str]]:
        """As `Buffer.read` does. It raises SourceError if not even the first value is there."""
        try:
            if self.picked is None:
                return self.buffer.read(size, least)
            notes = self.buffer.read(1, address=self.address_at(0))[1]
        except SourceError as error:
            raise SourceError(missing, error.remedy) if (missing := self.missing()) else error from None
        return self.data(0, -(-size // self.type.size))[:size], notes

    def pieces(self, size: int, piece_size: int, notes: list[str]) -> Iterator[bytes]:
        """An allocation can have gigabytes. The pieces stop where memory cannot be read, and `notes` is added to."""
        first, more = self.read(min(size, piece_size))
        # The caller says where the pieces stopped.
        notes += more if size <= piece_size else self.read(1)[1]
        if self.picked is None and piece_size < size > (self.size or size):
            notes.append(self.buffer.end_note)
        for done in range(0, size, piece_size):
            wanted = min(piece_size, size - done)
            yield (data := self.data(done // self.type.size, wanted // self.type.size) if done else first)
            if len(data) < wanted:
                return

    def missing(self) -> str | None:
        """Says what a dump lacks of the tensor or the allocation, if it has some of it."""
        if not (gaps := self.buffer.gaps()):
            return None

        def place(address: int) -> str:
            index = (address - self.address) // self.type.size
            found = self.array.coordinates_of(index) if self.array and self.array.is_contiguous else None
            return bracketed(found) if found else hex(address)

        listed = [f"{place(gap[0])} to {place(gap[-1])}" for gap in gaps[:_MOST_GAPS]]
        listed += [counted(len(gaps) - _MOST_GAPS, "more part")] if gaps[_MOST_GAPS:] else []
        amount = counted(sum(map(len, gaps)), "byte")
        return f"The dump has only part of the {self.buffer.extent}, and lacks {amount}: {', '.join(listed)}"
