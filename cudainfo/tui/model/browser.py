"""Which page is shown, how it got there, and the work of getting to the next."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

from cudainfo.bookmarks.view_state import PageState, ViewState
from cudainfo.errors import SourceError, UsageError
from cudainfo.model import WARP_SIZE
from cudainfo.pages import PAGES, Page, Style
from cudainfo.pages.watch import with_values
from cudainfo.query import Arranged, Query, Steps, View
from cudainfo.query.expressions import quote_in_filter
from cudainfo.tui.model.messages import Messages
from cudainfo.tui.model.setups import valid_parts, without_columns
from cudainfo.tui.model.table_model import Cursor, PageVisit, TableModel
from cudainfo.tui.model.target import Target

_SECONDS_TO_WAIT, _SECONDS_AT_A_TIME = 0.3, 0.04
_READING = "Reading…"


@dataclass
class PendingLoad:
    visit: PageVisit
    steps: Steps[TableModel]
    on_loaded: Callable[[TableModel], None]
    progress: float = 0.0


class Browser:
    """Slow work goes on between keys, and the last rows stay in sight meanwhile."""

    def __init__(self, target: Target, view_state: ViewState, messages: Messages, page: str, view: View | None) -> None:
        self.target = target
        self.view_state = view_state
        self.messages = messages
        self.watches: dict[str, list[str]] = defaultdict(list)
        self._removed_watches: dict[str, set[str]] = defaultdict(set)
        self._watch_styles: dict[str, Style] = {}
        self.pending: PendingLoad | None = None
        self._pages: dict[str, Page] = {}
        self._last_visits: dict[str, PageVisit] = {}
        self._back: list[PageVisit] = []
        self._forward: list[PageVisit] = []
        self._marked_row: object = None
        visit = self._last_visit(page) if view is None else PageVisit(page, PageState(view))
        self.table = self.committed = self._empty(visit, _READING)
        """`sheet` differs from `settled` while it shows a filter that is being typed."""
        self._start(visit, self._commit)

    def page(self, name: str) -> Page:
        """With its watch columns."""
        if name not in self._pages:
            page, gpu, debugger = PAGES[name], self.target.snapshot, self.target.debugger
            if self.watches[name] and debugger:
                samples = [(gpu.focus_warp, lane) for lane in range(WARP_SIZE)] if gpu.focus_warp else []
                samples += ((warp, warp.raw.lead_lane) for warp in gpu.warps)
                page = with_values(page, self.watches[name], gpu, debugger.control, samples, self._watch_styles)
            self._pages[name] = page
        return self._pages[name]

    def set_watches(self, page: str, expressions: list[str]) -> None:
        remaining = {*expressions, *(column.name for column in PAGES[page].columns)}
        self._removed_watches[page] = {*self._removed_watches[page], *self.watches[page]} - remaining
        self.watches[page] = expressions
        self._pages.pop(page, None)

    def query(self, visit: PageVisit) -> Query:
        view = visit.page_state.view
        return Query(
            self.page(visit.page), view._replace(filter=quote_in_filter(view.filter, self.watches[visit.page]))
        )

    @property
    def visit(self) -> PageVisit:
        return self.committed.visit

    def show(self, page: str) -> None:
        if page != self.visit.page:
            self.go(self._last_visit(page))

    def go(self, visit: PageVisit) -> None:
        def on_loaded(table: TableModel) -> None:
            if table.visit[:2] != self.visit[:2]:
                self._back.append(self.visit)
                self._forward.clear()
            self._commit(table)

        self._start(visit, on_loaded)

    def follow(self, page: str, filter: str) -> None:
        self.go(
            PageVisit(page, self._last_visit(page).page_state.grouped_by("").with_view(filter=filter), is_linked=True)
        )

    def adjust(self, page_state: PageState, cursor: Cursor | None = None) -> None:
        """For a change of columns or order, which is no step in the history."""

        def on_loaded(table: TableModel) -> None:
            self._commit(table)
            if table.visit.is_linked:
                page = table.visit.page
                self._remember(
                    PageVisit(page, page_state.with_view(filter=self._last_visit(page).page_state.view.filter))
                )

        self._start(self.visit._replace(page_state=page_state, cursor=cursor or self.committed.cursor), on_loaded)

    def with_filter(self, text: str) -> PageVisit:
        if text == self.visit.page_state.view.filter:
            return self.visit
        return PageVisit(
            self.visit.page, self.visit.page_state.with_view(filter=text), cursor=replace(self.committed.cursor, row=0)
        )

    def preview(self, text: str) -> None:
        """Raises FilterMistake, and then leaves the rows as they are."""
        visit = self.with_filter(text)
        query = self.query(visit)
        if not any(column.is_costly and column.name in query.wanted for column in query.page.columns):
            self._start(visit, lambda table: setattr(self, "table", table), _SECONDS_AT_A_TIME)

    def cancel(self) -> None:
        """Stops the work, and any preview."""
        self.pending, self.table = None, self.committed
        if self.table.failure == _READING:
            self.table.failure = "Reading was stopped; / changes the filter, and r resets the page."

    def step_history(self, is_back: bool) -> None:
        source, other = (self._back, self._forward) if is_back else (self._forward, self._back)
        if not source:
            raise UsageError(f"There is no page to go {'back' if is_back else 'forward'} to.")

        def on_loaded(table: TableModel) -> None:
            source.pop()
            other.append(self.visit)
            self._commit(table)

        self._start(self._validated(source[-1]), on_loaded)

    def refresh(self) -> None:
        """After the program or the frozen set has changed. The cursor stays on its row, wherever that is now."""
        old = self.committed
        if old.gpu is not self.target.snapshot:
            self._pages.clear()

        def on_loaded(table: TableModel) -> None:
            position = None if identity is None else table.position_of(identity)
            table.move_to(table.cursor.row if position is None else position)
            self._commit(table)

        identity, self._marked_row = self._marked_row, None
        # The old rows cannot be read any more.
        self.table = self.committed = self._empty(old.visit, _READING)
        self.table.width = old.width
        self._start(self._validated(old.visit), on_loaded)

    def mark_row(self) -> None:
        """Before a change that `refresh` is to follow."""
        self._marked_row = self.committed.identity(self.committed.cursor.row) if self.committed.rows else None

    def _start(
        self, visit: PageVisit, on_loaded: Callable[[TableModel], None], seconds: float = _SECONDS_TO_WAIT
    ) -> None:
        self.pending = PendingLoad(visit, self._load(visit, self.query(visit)), on_loaded)
        self.advance(seconds)

    def advance(self, seconds: float = _SECONDS_AT_A_TIME) -> None:
        deadline = time.monotonic() + seconds
        while (pending := self.pending) and time.monotonic() < deadline:
            try:
                pending.progress = next(pending.steps)
            except StopIteration as end:
                self.pending = None
                # Keys can come before the next drawing, and need the columns.
                end.value.width = self.table.width
                pending.on_loaded(end.value)

    def _load(self, visit: PageVisit, query: Query) -> Steps[TableModel]:
        gpu = self.target.snapshot
        try:
            arranged = yield from query.arranging(gpu, query.page.rows(gpu))
        except SourceError as error:
            return self._empty(visit, str(error))
        return TableModel(visit, query, gpu, arranged)

    def _empty(self, visit: PageVisit, why: str) -> TableModel:
        query = Query(PAGES[visit.page], View())
        return TableModel(visit, query, self.target.snapshot, Arranged((), (), 0, Counter()), why)

    def _commit(self, table: TableModel) -> None:
        self.table = self.committed = table
        self.view_state.set_option("page", table.visit.page)
        if not table.visit.is_linked:
            self._remember(table.visit)

    def _remember(self, visit: PageVisit) -> None:
        self._last_visits[visit.page] = visit
        self.view_state.set_page_state(visit.page, self.persistent_state(visit))

    def persistent_state(self, visit: PageVisit) -> PageState:
        """Watch columns end with the view, and so does what names them."""
        page_state, watches = visit.page_state, self.watches[visit.page]
        if watches and self.query(
            visit._replace(page_state=PageState(View(page_state.view.filter)))
        ).wanted.intersection(watches):
            page_state = page_state.with_view(filter="")
        return without_columns(page_state, watches)

    def remember_pending(self) -> None:
        """For someone who leaves before the rows have come."""
        if self.pending and not self.pending.visit.is_linked:
            self._remember(self.pending.visit)
            self.view_state.set_option("page", self.pending.visit.page)

    def _last_visit(self, page: str) -> PageVisit:
        """As the user last set the page up, in this run or an earlier one."""
        self._last_visits[page] = self._validated(
            self._last_visits.get(page) or PageVisit(page, self.view_state.page_state(page))
        )
        return self._last_visits[page]

    def _validated(self, visit: PageVisit) -> PageVisit:
        """Less the parts that name a column which has gone."""
        page_state = without_columns(visit.page_state, self._removed_watches[visit.page])
        page_state, problems = valid_parts(
            page_state, lambda view: self.query(visit._replace(page_state=PageState(view)))
        )
        for problem in problems:
            self.messages.warn(f"Part of how the {visit.page} page was left no longer fits, and is dropped. {problem}")
        return visit._replace(page_state=page_state)
