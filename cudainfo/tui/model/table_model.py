"""One page as it is shown: its rows in order, its columns laid out, and the cursor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.bookmarks.view_state import PageState
from cudainfo.model import WARP_SIZE
from cudainfo.pages import Column, Page, Style
from cudainfo.pages.links import identifier, link_of, warps_in
from cudainfo.pages.nested import NestedRows
from cudainfo.query import Arranged, Query
from cudainfo.report.notes import undecided_notes
from cudainfo.report.table import widths

_SAMPLED = 24
_WIDEST_TEXT = 60
_IN_GUTTER = ("Current", "Frozen")


@dataclass
class Cursor:
    row: int = 0
    column: str | None = None
    """None to have one picked."""
    lane: int = 0
    top: int | None = None
    """The first row in sight; None to put the cursor in the middle."""
    left: int = 0
    """The first column in sight."""


class PageVisit(NamedTuple):
    page: str
    page_state: PageState
    is_linked: bool = False
    """Whether a link made the filter."""
    cursor: Cursor | None = None
    """None to start at the focus."""


class Selection(NamedTuple):
    page: Page
    row: Any
    is_group: bool = False
    lane: int | None = None
    """Of a warp, where the cursor is in its strip."""

    @property
    def thread(self) -> tuple[ResidentWarp, int] | None:
        threads = self.page.threads
        if self.is_group or threads is None:
            return None
        warp, lane = threads.lane_of(self.row)
        return warp, lane if threads.is_by_lane or self.lane is None else self.lane


@dataclass
class ColumnLayout:
    """A column on the screen. It widens as wider cells come into sight, up to `widest`."""

    column: Column
    width: int
    max_width: int


class TableModel:
    def __init__(
        self, visit: PageVisit, query: Query, gpu: Snapshot, arranged: Arranged, failure: str | None = None
    ) -> None:
        self.query = query
        self.page = query.page
        self.gpu = gpu
        self.arranged = arranged
        self.rows = arranged.rows
        self.failure = failure
        """Why the page has no rows to show."""
        self.is_grouped = bool(query.keys)
        self.cursor = replace(visit.cursor) if visit.cursor else Cursor(self.focus_position() or 0)
        self.visit = visit._replace(cursor=self.cursor)
        self.width = 80
        """That the columns are to fit."""
        self._layouts: tuple[int, list[ColumnLayout]] = 0, []
        self.move_to(self.cursor.row)

    def move_to(self, row: int) -> None:
        self.cursor.row = max(0, min(row, len(self.rows) - 1))

    def marker(self, name: str) -> Column | None:
        return None if self.is_grouped else next((c for c in self.page.columns if c.name == name), None)

    def focus_position(self) -> int | None:
        current, rows = self.marker("Current"), self.rows
        if current is None or not rows or self.gpu.focus is None:
            return None
        step, first = (WARP_SIZE, self.gpu.focus.lane) if isinstance(rows, NestedRows) else (1, 0)
        return next((at for at in range(first, len(rows), step) if current.read(self.gpu, rows[at])), None)

    def identity(self, position: int) -> object:
        row = self.rows[position]
        return row[:-1] if self.is_grouped else identifier(self.page, self.gpu)(row)

    def position_of(self, identity: Any) -> int | None:
        if self.rows and self.identity(self.cursor.row) == identity:
            return self.cursor.row
        identify = (lambda group: group[:-1]) if self.is_grouped else identifier(self.page, self.gpu)
        return next((at for at, row in enumerate(self.rows) if identify(row) == identity), None)

    @property
    def layouts(self) -> list[ColumnLayout]:
        if self._layouts[0] != self.width:
            self._layouts = self.width, self._lay_out()
        return self._layouts[1]

    def _lay_out(self) -> list[ColumnLayout]:
        """The columns that a table of this width would have come first, and the others to their right."""
        result = self.query.result(self.arranged, self._sample())
        if not result.columns_are_chosen:
            result = result.without([name for name in _IN_GUTTER if name not in result.wanted])
        fitted, others = widths(result, self.width)
        every = fitted | others
        names = [column.name for column in result.columns] if result.columns_are_chosen else list(every)
        by_name = {column.name: column for column in result.columns}
        layouts = []
        for name in names:
            used, full = every[name]
            max_width = used if used < full else max(_WIDEST_TEXT, used if name in fitted else 0)
            layouts.append(ColumnLayout(by_name[name], min(used, max_width), max_width))
        if self.cursor.column not in names:
            ends = accumulate(layout.width + 2 for layout in layouts)
            visible = [name for name, end in zip(names, ends, strict=True) if end <= self.width]
            self.cursor.column = self._start_column(visible or names)
        return layouts

    def _start_column(self, visible: list[str]) -> str:
        wanted = self.page.row_link if self.page.start_column is None else self.page.start_column
        unlinked = (name for name in visible if link_of(self.page, name) is None)
        return wanted if wanted and wanted in visible else next(unlinked, visible[0])

    def _sample(self) -> list[Any]:
        """The focus is in it because on a dump that is the warp that faulted."""
        count = len(self.rows)
        spaced = range(count - 1, -1, -max(1, count // _SAMPLED))
        positions = {*range(min(count, _SAMPLED)), *spaced, self.focus_position() or 0}
        return [self.rows[at] for at in sorted(positions) if at < count]

    @property
    def column_position(self) -> int:
        names = [layout.column.name for layout in self.layouts]
        return names.index(self.cursor.column) if self.cursor.column in names else 0

    @property
    def column(self) -> Column:
        return self.layouts[self.column_position].column

    def selection(self) -> Selection | None:
        if not self.rows:
            return None
        lane = self.cursor.lane if self.column.style is Style.STRIP else None
        return Selection(self.page, self.rows[self.cursor.row], self.is_grouped, lane)

    def warps_of(self, selection: Selection | None) -> Sequence[ResidentWarp] | None:
        """Of that row, or with None, of all that match."""
        if selection is None:
            return warps_in(self.page, self.gpu, self.arranged.matching)
        rows = self.query.members(self.arranged, selection.row) if selection.is_group else [selection.row]
        return warps_in(selection.page, self.gpu, rows)

    @cached_property
    def notes(self) -> list[str]:
        if self.failure:
            return []
        notes = [*self.gpu.source.caveats(), *self.page.notes(self.gpu), *undecided_notes(self.arranged.undecided)]
        if self.arranged.total and not self.rows:
            notes += (hint for column, hint in self.page.hints.items() if column in self.query.wanted)
        return notes

    def counts(self) -> str:
        matched, total, groups = len(self.arranged.matching), self.arranged.total, len(self.rows)
        grouped = f"{groups} group{'s' * (groups != 1)}, " * self.is_grouped
        return "" if self.failure else f"{grouped}{matched} of {total} row{'s' * (total != 1)}"
