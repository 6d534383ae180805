"""The types with which pages and their columns are declared."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple

from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.model import Unavailable

if TYPE_CHECKING:
    from cudainfo.analysis.memory.ranges import MemoryRange

Read = Callable[[Snapshot, Any], Any]
"""Returns a row's value: None where there is none, Unavailable where it cannot be known."""

ON_REQUEST = 0
"""The rank of a column that tables show only when --columns names it."""
FIRST_UNLINKED = ""
"""As a `start_column`: the first visible column that is not a link."""


class Style(Enum):
    """A column's type and how it is displayed."""

    NUMBER = auto()
    ADDRESS = auto()
    MASK = auto()
    TEXT = auto()
    STATUS = auto()
    FLAG = auto()
    ARROW = auto()
    TRIPLE = auto()
    STRIP = auto()

    @property
    def is_hex(self) -> bool:
        return self in (Style.ADDRESS, Style.MASK)


class Item:
    """Reads one item of a sequence, or None past its end. Columns with the same `whole` share one call of it."""

    def __init__(self, whole: Read, at: int) -> None:
        self.whole, self.at = whole, at

    def __call__(self, gpu: Snapshot, row: Any) -> Any:
        items = self.whole(gpu, row)
        return items[self.at] if self.at < len(items) else None


class Column(NamedTuple):
    name: str
    style: Style
    rank: int
    """A narrow table keeps rank 1 longest."""
    help: str
    read: Read
    choices: tuple[str, ...] = ()
    dull_rank: int | None = None
    """The rank to use when all rows have the same value or, for a strip, all lanes of each warp do."""
    is_occasional: bool = False
    """Whether tables omit it when it is false or empty, but not 0, in every row, unless it is asked for."""
    is_costly: bool = False
    """Whether reading it runs another program, so that it is read only where it is named."""
    stands_for: tuple[str, ...] = ()
    """Columns that usually hold the same value. Tables show it only where it differs, and then ahead of the first."""
    has_floats: bool = False
    """Whether it can hold floats narrower than a double. Filters get their exact values, and results their `shown`."""
    depends_on: Read | None = None
    """Gives what decides a row's cell, which is then read once for all rows that agree in that."""

    def via(self, step: Callable[[Any], Any], rank: int | None = None) -> "Column":
        """Returns this column for another page. `step` maps that page's row to a row of this one."""
        read, rank = self.read, self.rank if rank is None else rank
        return self._replace(rank=rank, read=lambda gpu, row: read(gpu, step(row)), depends_on=None)


class Threads(NamedTuple):
    rows_of: Callable[[Sequence[ResidentWarp]], Sequence[Any]]
    lane_of: Callable[[Any], tuple[ResidentWarp, int]]
    """The thread that a row stands for."""
    is_by_lane: bool
    """Whether each lane has a row. Such a page shows one warp unless it is asked for all."""


class Link(NamedTuple):
    """Where a cell leads: another page, filtered down to what the cell names or counts."""

    page: str
    equal: Mapping[str, str]
    """Maps a column of the target page to the column of this page whose value it must have."""
    condition: str = ""
    otherwise: str | None = None
    """The column whose link is followed instead, where this link's cells are empty."""


class Page(NamedTuple):
    name: str
    help: str
    rows: Callable[[Snapshot], Sequence[Any]]
    columns: tuple[Column, ...]
    notes: Callable[[Snapshot], list[str]] = lambda _gpu: []
    """Returns notes on what the rows cannot show."""
    is_dim: Callable[[Any], bool] | None = None
    hints: Mapping[str, str] = {}
    """By column: what to tell someone whose filter on it matches nothing."""
    identity: tuple[str, ...] = ()
    """The columns that tell rows apart, also from one stop to the next."""
    named_by: tuple[str, ...] = ()
    """Columns of other pages that name one of this page's rows, and so link to it."""
    counted_by: str | None = None
    """The column of other pages that counts this page's rows, and so links to them."""
    links: Mapping[str, Link] = {}
    """By column: the links that `named_by` and `counted_by` do not give."""
    row_link: str | None = None
    """The column whose link a whole row follows."""
    threads: Threads | None = None
    """For a page whose rows are warps or lanes."""
    freed_rows: Callable[[Snapshot], Sequence[Any]] | None = None
    """The rows for --freed."""
    label_columns: tuple[str, ...] = ("Name",)
    """The columns that name a row for a reader. The TUI keeps them in view while scrolling sideways."""
    start_column: str | None = None
    """The column that the TUI's cursor starts on; by default, `row_link`."""
    entry_point: Callable[[Snapshot, Any], tuple[int, int] | None] | None = None
    """Returns the device and the PC at which a row's code starts, if it is loaded."""
    memory_range: Callable[[Any], "MemoryRange"] | None = None
    """Returns the memory that a row describes."""
    example_filter: str = ""
    """Shown under the TUI's empty filter bar."""
    more_columns: Callable[[], tuple[Column, ...]] | None = None
    """Columns that are too many to make at start-up, or to list in the help."""
    nearby: Callable[[Snapshot, Sequence[Any]], Sequence[Any]] | None = None
    """Picks the rows that a command shows unless it is asked for all, or given a filter."""

    def whole(self) -> "Page":
        return (
            self._replace(columns=(*self.columns, *self.more_columns()), more_columns=None)
            if self.more_columns
            else self
        )

    def column(self, name: str) -> Column:
        return next(column for column in self.whole().columns if column.name == name)


def depending_on(key: Read, *columns: Column) -> tuple[Column, ...]:
    return tuple(column._replace(depends_on=key) for column in columns)


def derived(read: Read, convert: Callable[[Any], Any]) -> Read:
    """Applies `convert` to the value of `read`, and passes None and Unavailable through."""

    def read_derived(gpu: Snapshot, row: Any) -> Any:
        value = read(gpu, row)
        return value if value is None or isinstance(value, Unavailable) else convert(value)

    return read_derived
