"""A loaded page: its sorted rows, its column layout and the cursor."""

from __future__ import annotations

from collections.abc import Collection, Sequence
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
from cudainfo.query import Arranged, Query, Result, Steps, View, finish
from cudainfo.report.notes import undecided_notes
from cudainfo.report.table import widths
from cudainfo.support.phrases import agreeing
from cudainfo.tui.model.search import Search

_SAMPLED = 24
_WIDEST_TEXT = 60
_IN_GUTTER = ("Current", "Frozen")


@dataclass
class Cursor:
    row: int = 0
    column: str | None = None
    """None selects the page's start column."""
    lane: int = 0
    top: int | None = None
    """The first visible row. None centres the cursor."""
    left: int = 0
    """The first visible column."""


class PageVisit(NamedTuple):
    """An entry of the back and forward history."""

    page: str
    state: PageState
    is_linked: bool = False
    """Whether the filter came from a link. Such a filter is not saved."""
    cursor: Cursor | None = None
    """None starts at the row that has the focus."""
    is_summary: bool = False
    """In the history: whether the summary was shown in its place."""

    @property
    def view(self) -> View:
        return self.state.view


class Selection(NamedTuple):
    page: Page
    row: Any
    is_group: bool = False
    lane: int | None = None
    """The lane under the cursor, if that is in a warp's `Lanes` strip."""

    @property
    def thread(self) -> tuple[ResidentWarp, int] | None:
        threads = self.page.threads
        if self.is_group or threads is None:
            return None
        warp, lane = threads.lane_of(self.row)
        return warp, lane if threads.is_by_lane or self.lane is None else self.lane


@dataclass
class ColumnLayout:
    """A column widens as wider cells scroll into view, up to `max_width`."""

    column: Column
    width: int
    max_width: int


class TableModel:
    def __init__(
        self,
        visit: PageVisit,
        query: Query,
        gpu: Snapshot,
        arranged: Arranged,
        failure: str | None = None,
        search: Search | None = None,
    ) -> None:
        self.query = query
        self.search = search
        self.page = query.page
        self.gpu = gpu
        self.arranged = arranged
        self.rows = arranged.rows
        self.failure = failure
        """Why the page has no rows to show."""
        self.is_grouped = query.is_grouped
        self.focus_column = (
            None if self.is_grouped else next((c for c in self.page.columns if c.name == "Current"), None)
        )
        self._identify = query.key_of if self.is_grouped else identifier(self.page, gpu)
        self.cursor = replace(visit.cursor) if visit.cursor else Cursor(self.focus_position() or 0)
        self.visit = visit._replace(cursor=self.cursor)
        self.width = 80
        self._layouts: dict[int, list[ColumnLayout]] = {}
        self.move_to(self.cursor.row)

    def move_to(self, row: int) -> None:
        self.cursor.row = max(0, min(row, len(self.rows) - 1))

    def focus_position(self) -> int | None:
        current, rows = self.focus_column, self.rows
        if current is None or not rows or self.gpu.focus is None:
            return None
        step, first = (WARP_SIZE, self.gpu.focus.lane) if isinstance(rows, NestedRows) else (1, 0)
        return next((at for at in range(first, len(rows), step) if current.read(self.gpu, rows[at])), None)

    def cursor_identity(self) -> object:
        return self._identify(self.rows[self.cursor.row]) if self.rows else None

    def position_of(self, identity: object) -> int | None:
        if self.cursor_identity() == identity:
            return self.cursor.row
        return next((at for at, row in enumerate(self.rows) if self._identify(row) == identity), None)

    @property
    def layouts(self) -> list[ColumnLayout]:
        if self.width not in self._layouts:
            self._layouts = {self.width: self._lay_out()}
        return self._layouts[self.width]

    def result(self, rows: Sequence[Any], query: Query | None = None) -> Result:
        return finish(self.reading(rows, query))

    def reading(self, rows: Sequence[Any], query: Query | None = None) -> Steps[Result]:
        """A search tests most columns, so only those in which it finds something count as wanted."""
        result = yield from (query or self.query).reading(self.arranged, rows)
        if self.search is None:
            return result
        sample = self.arranged.matching[:_SAMPLED]
        tests = ((name, Query(self.page, View(test))) for name, test in self.search.conditions.items())
        found = (name for name, test in tests if test.matching(self.gpu, sample)[0])
        return result._replace(wanted=frozenset((*found, *(column.name for column, _ in self.query.order))))

    def with_in_view(self, query: Query, added: Collection[str]) -> list[str]:
        """Returns the names of another query's columns, with the added ones among those that fit on the screen."""
        query.matching(self.gpu, ())
        fitted, _ = widths(self.result(self._sample(), query)._replace(columns_are_chosen=False), self.width, added)
        return [*fitted, *(column.name for column in query.columns if column.name not in fitted)]

    def _lay_out(self) -> list[ColumnLayout]:
        """The columns that a printed table of this width would show come first, then the others."""
        result = self.result(self._sample())
        if not result.columns_are_chosen:
            result = result.without([name for name in _IN_GUTTER if name not in result.wanted])
        fitted, others = widths(result, self.width, result.wanted if self.search else ())
        every = fitted | others
        names = [column.name for column in result.columns] if result.columns_are_chosen else list(every)
        by_name = {column.name: column for column in result.columns}
        layouts = []
        for name in names:
            used, full = every[name]
            if result.columns_are_chosen and others:
                # They scroll anyway, so clipping them hard would gain nothing.
                used = max(used, min(full, self.width // 3))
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
        """Returns the rows to measure columns by. They include the focus, which in a dump is the faulting warp."""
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
        """Returns the warps of the selected row, or of all matching rows if `selection` is None."""
        if selection is None:
            return warps_in(self.page, self.gpu, self.arranged.matching)
        rows = self.query.members(self.arranged, selection.row) if selection.is_group else [selection.row]
        return warps_in(selection.page, self.gpu, rows)

    @cached_property
    def notes(self) -> list[str]:
        if self.failure:
            return []
        # The footer has room for the first ones only.
        notes = [*self.query.notices, *self.gpu.source.caveats(), *self.page.notes(self.gpu)]
        notes += undecided_notes(self.arranged.undecided)
        if self.search and not self.rows:
            notes.insert(0, f"The text was searched for, since it is no filter. {self.search.why}")
        elif self.arranged.total and not self.rows:
            notes += (hint for column, hint in self.page.hints.items() if column in self.query.wanted)
        return notes

    def counts(self) -> str:
        matched, total, groups = len(self.arranged.matching), self.arranged.total, len(self.rows)
        grouped = f"{groups} {agreeing(groups, 'group', 'groups')}, " if self.is_grouped else ""
        return "" if self.failure else f"{grouped}{matched} of {total} {agreeing(total, 'row', 'rows')}"
