"""The rows of `cudainfo memory`."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from operator import itemgetter, mul
from typing import TYPE_CHECKING, Any, NamedTuple

from cudainfo.analysis.memory.shapes import Layout, bracketed
from cudainfo.analysis.memory.value_types import HEX, LINE, Type, as_text
from cudainfo.pages.declaration import ON_REQUEST, Column, Page, Read, Style, derived

if TYPE_CHECKING:
    from cudainfo.analysis.arrays.selections import Selection
    from cudainfo.analysis.arrays.statistics import Statistics

Row = tuple[Any, ...]
"""A value's position and the value, perhaps with its bytes; or a line's offset and its bytes."""

VALUE = "Value"


def rows_of(data: bytes, kind: Type, offset: int = 0, with_bytes: bool = False) -> list[Row]:
    """`offset` is where the data starts, in bytes from the page's address."""
    if kind.name == HEX:
        return [(offset + at, data[at : at + LINE]) for at in range(0, len(data), LINE)]
    return _value_rows(data, kind, count(offset // kind.size), with_bytes)


def _value_rows(data: bytes, kind: Type, positions: Iterable[int], with_bytes: bool) -> list[Row]:
    raw = [(data[at : at + kind.size] for at in range(0, len(data), kind.size))] if with_bytes else []
    return list(zip(positions, kind.values(data), *raw, strict=False))


class MarkedRows(Sequence[Row]):
    """The rows of some values. Millions may match a filter, so a row is made only when it is read."""

    def __init__(self, kind: Type, with_bytes: bool) -> None:
        self._kind, self._with_bytes = kind, with_bytes
        self._positions, self._data = array("q"), bytearray()

    def add(self, data: bytes, first: int, runs: Iterable[tuple[int, int]]) -> None:
        """`first` is the position of the data's first value, from which the runs count."""
        size = self._kind.size
        for start, end in runs:
            self._positions.extend(range(first + start, first + end))
            self._data += data[start * size : end * size]

    def __len__(self) -> int:
        return len(self._positions)

    def __iter__(self) -> Iterator[Row]:
        yield from self[:]

    def __getitem__(self, index: int | slice) -> Any:
        picked, size = range(len(self))[index], self._kind.size
        if isinstance(picked, int):
            return self[picked : picked + 1][0]
        if picked.step != 1:
            return self[:][index]
        data = bytes(self._data[picked.start * size : picked.stop * size])
        return _value_rows(data, self._kind, self._positions[picked.start : picked.stop], self._with_bytes)


def page_of(values: Selection, with_bytes: bool = False) -> Page:
    """Its rows come from `rows_of`."""
    if (kind := values.type).name == HEX:
        first = Column("Address", Style.ADDRESS, 1, "Of the row's first byte", lambda _, row: values.address_at(row[0]))
        return Page("memory", "Bytes.", lambda _: (), (first, *_byte_columns(1, 2)))
    value = Column(VALUE, _style(kind), 1, kind.name, lambda _, row: row[1], has_floats=kind.is_float)
    raw = _byte_columns(ON_REQUEST, ON_REQUEST) if with_bytes else ()
    return Page("memory", "Values.", lambda _: (), (*_places(values), value, *raw))


def _style(kind: Type) -> Style:
    return Style.ADDRESS if kind.name == "pointer" else Style.NUMBER


def _byte_columns(rank: int, text_rank: int) -> tuple[Column, ...]:
    return (
        Column("Bytes", Style.TEXT, rank, "In hex", lambda _, row: row[-1].hex(" ")),
        Column("Text", Style.TEXT, text_rank, "As ASCII", lambda _, row: as_text(row[-1])),
    )


def _places(values: Selection) -> tuple[Column, ...]:
    """For rows that start with a position, or with None."""

    def of_position(convert: Callable[[int], Any]) -> Read:
        return lambda _, row: None if row[0] is None else convert(row[0])

    columns = [
        Column("Address", Style.ADDRESS, 2, "Of the value", of_position(values.address_at)),
        Column("Index", Style.NUMBER, 3, "From the address", of_position(values.index_at)),
    ]
    if (array := values.array) is None:
        return tuple(columns)
    coordinates, shape = of_position(values.coordinates_at), array.shape
    has_element = len(shape) > 2 or (values.is_of_tensor and (len(shape) > 1 or array.origin or array.strides != (1,)))
    if has_element:
        columns.append(Column("Element", Style.TEXT, 1, "Its coordinates", derived(coordinates, bracketed)))
        columns += (
            Column(f"Dim {at}", Style.NUMBER, ON_REQUEST, "One coordinate", derived(coordinates, itemgetter(at)))
            for at in range(len(shape))
        )
    if len(shape) > 1:
        rank, rows = ON_REQUEST if has_element else 1, Layout.of(shape[:-1]).strides
        row = derived(coordinates, lambda found: sum(map(mul, found, rows)))
        columns.append(Column("Row", Style.NUMBER, rank, "Counts along all dimensions but the last", row))
        columns.append(
            Column("Column", Style.NUMBER, rank, "The last coordinate", derived(coordinates, itemgetter(-1)))
        )
    return tuple(columns)


def place_spans(values: Selection, columns: Sequence[Column], first: int, last: int) -> dict[str, tuple[int, int]]:
    """The ends of each of those columns that only rises from the position `first` to `last`."""
    if values.picked:
        return {}
    rising = ["Address", "Index"]
    low, high = map(values.coordinates_at, (first, last))
    if low and high and values.array and values.array.is_contiguous:
        rising += ["Row", *(f"Dim {at}" for at in range(len(low)) if low[:at] == high[:at])]
        rising += ["Column"] if low[:-1] == high[:-1] else []
    gpu = values.buffer.gpu
    return {c.name: (c.read(gpu, (first,)), c.read(gpu, (last,))) for c in columns if c.name in rising}


def matrix_rows(data: bytes, kind: Type, rows: range, width: int) -> list[Row]:
    values = kind.values(data)
    return [(rows[at // width], values[at : at + width]) for at in range(0, len(values), width)]


def matrix_page(kind: Type, columns: range) -> Page:
    """Its rows come from `matrix_rows`, and its columns are named by their coordinates."""

    def cell(at: int) -> Read:
        return lambda _, row: row[1][at] if at < len(row[1]) else None

    cells = (
        Column(str(name), _style(kind), 2, kind.name, cell(at), has_floats=kind.is_float)
        for at, name in enumerate(columns)
    )
    first = Column("Row", Style.NUMBER, 1, "Of the 2-D array", lambda _, row: row[0])
    return Page("memory", "A 2-D array.", lambda _: (), (first, *cells))


class Statistic(NamedTuple):
    first: int | None
    name: str
    value: float | None = None
    how_many: int | None = None


def statistic_rows(found: Statistics, kind: Type) -> list[Statistic]:
    from cudainfo.analysis.arrays.statistics import SPECIALS

    rows = [Statistic(None, "values", None, found.values)]
    for name, extreme in (("least", found.least), ("greatest", found.greatest)):
        rows.append(Statistic(extreme.first, name, kind.typed(extreme.value)) if extreme else Statistic(None, name))
    mean = found.mean
    # Nine digits are all that a float has, but none before the point may be lost.
    if mean is not None and kind.is_float and kind.size < 8 and abs(mean) < 1e9:
        mean = float(f"{mean:.9g}")
    rows.append(Statistic(None, "mean", mean, found.finite))
    for name, special in zip(SPECIALS, found.specials, strict=True) if kind.is_float else ():
        rows.append(
            Statistic(special.first, name, None, int(special.value)) if special else Statistic(None, name, None, 0)
        )
    return rows


def statistics_page(values: Selection) -> Page:
    """Its rows come from `statistic_rows`. A place is that of the first such value."""
    columns = (
        Column("Statistic", Style.TEXT, 1, "What the row gives", lambda _, row: row.name),
        Column("Value", Style.NUMBER, 1, "Of the finite values", lambda _, row: row.value, has_floats=True),
        Column("Count", Style.NUMBER, 1, "How many values it covers", lambda _, row: row.how_many),
    )
    return Page("memory", "Statistics.", lambda _: (), (*columns, *_places(values)))


SAVED = Page(
    "memory",
    "A saved file.",
    lambda _: (),
    (
        Column("Saved In", Style.TEXT, 1, "The file", lambda _, row: row[0]),
        Column("Type", Style.TEXT, 2, "Of the values on the GPU", lambda _, row: row[1]),
        Column("Shape", Style.TEXT, 2, "Of the array", lambda _, row: row[2]),
        Column("Count", Style.NUMBER, 3, "Values", lambda _, row: row[3]),
    ),
)
