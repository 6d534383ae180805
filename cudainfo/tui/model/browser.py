"""The current page, the back and forward history, and the loading of rows."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from cudainfo.bookmarks.view_state import PageState, ViewState
from cudainfo.errors import CudainfoError, SourceError, UsageError
from cudainfo.model import WARP_SIZE
from cudainfo.pages import PAGES, Page, Style
from cudainfo.pages.warps import WARPS
from cudainfo.pages.watch import with_values
from cudainfo.query import Query, Steps, View, finish
from cudainfo.query.expressions import quote_in_filter
from cudainfo.tui.model.messages import Messages
from cudainfo.tui.model.overview import has_crashed, may_hang
from cudainfo.tui.model.search import Search, search_for, why_no_filter
from cudainfo.tui.model.table_model import Cursor, PageVisit, TableModel
from cudainfo.tui.model.target import Target

_BLOCKING_SECONDS, _SLICE_SECONDS = 0.3, 0.04
_OnLoaded = Callable[[TableModel], None]
_READING = "Reading…"


@dataclass
class PendingLoad:
    visit: PageVisit
    steps: Steps[TableModel]
    on_loaded: _OnLoaded
    progress: float = 0.0
    is_export: bool = False


class Browser:
    """Loads slow pages in slices between keys. The previous rows stay visible meanwhile."""

    def __init__(
        self, target: Target, view_state: ViewState, messages: Messages, page: str | None, view: View | None
    ) -> None:
        """Without a `page`, it opens the last run's, unless that has nothing to show for this target."""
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
        self.shows_summary = page is None and (has_crashed(target.snapshot) or may_hang(target.snapshot))
        """Whether the summary is shown in place of the page."""
        on_loaded = self._commit if page else self._commit_or_give_way
        page = page or next((name for name in PAGES if name == view_state.option("page")), WARPS.name)
        visit = self._last_visit(page) if view is None else PageVisit(page, PageState(view))
        self.table = self.committed = self._empty(visit, _READING)
        """`table` is drawn. It differs from `committed` only while it previews a filter that is being typed."""
        self._start(visit, on_loaded)

    def _commit_or_give_way(self, table: TableModel) -> None:
        self._commit(table)
        page, is_warps, has_warps = table.visit.page, table.visit.page == WARPS.name, False
        if table.rows:
            return
        with suppress(SourceError):
            has_warps = bool(table.gpu.warps)
        # An empty page is no worse than an empty warps page.
        if is_warps if table.failure else not has_warps:
            return
        if not self.shows_summary:
            why = f"nothing that matches {table.visit.view.filter}" if table.arranged.total else "nothing to show"
            self.messages.say(f"The {page} page has {why} here; < goes back to it.")
        self._back.append(table.visit)
        if is_warps:
            # Like a link's, this filter is not saved over the user's.
            unfiltered = PageVisit(page, table.visit.state.with_view(filter=""), is_linked=True)
            self._start(unfiltered, self._commit)
        else:
            self._start(self._last_visit(WARPS.name), self._commit_or_give_way)

    def page(self, name: str) -> Page:
        """Returns the page with its watch columns added."""
        if name not in self._pages:
            page, gpu, debugger = PAGES[name].whole(), self.target.snapshot, self.target.debugger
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

    def _query(self, page: str, view: View) -> Query:
        return Query(self.page(page), self.as_typed_out(PageVisit(page, PageState(view))))

    def search_in(self, visit: PageVisit) -> Search | None:
        """None if its text is a filter, or is meant as one."""
        page, view = self.page(visit.page), visit.view
        why = why_no_filter(page, quote_in_filter(view.filter, self.watches[visit.page]))
        if why is None:
            return None
        shown = Query(page, View(columns="" if view.is_grouped else view.columns)).columns
        columns = [column for column in page.columns if (column.rank or column in shown) and not column.is_costly]
        return search_for(view.filter, columns, why)

    def as_typed_out(self, visit: PageVisit) -> View:
        """Returns its view as a command or a bookmark takes it, in which a search is a filter."""
        search = self.search_in(visit)
        text = search.filter if search else quote_in_filter(visit.view.filter, self.watches[visit.page])
        return visit.view._replace(filter=text)

    @property
    def visit(self) -> PageVisit:
        return self.committed.visit

    def show(self, page: str) -> None:
        if page != self.visit.page:
            self.go(self._last_visit(page))
        else:
            self.set_summary(False)

    def set_summary(self, is_shown: bool) -> None:
        if is_shown != self.shows_summary:
            self._leave_place()
            self.shows_summary = is_shown

    @property
    def _place(self) -> PageVisit:
        return self.visit._replace(is_summary=self.shows_summary)

    def _leave_place(self) -> None:
        self._back.append(self._place)
        self._forward.clear()

    def go(self, visit: PageVisit) -> None:
        def on_loaded(table: TableModel) -> None:
            if self.shows_summary or (table.visit.page, table.visit.state) != (self.visit.page, self.visit.state):
                self._leave_place()
            self.shows_summary = False
            self._commit(table)

        self._start(visit, on_loaded)

    def follow(self, page: str, filter: str) -> None:
        self.go(PageVisit(page, self._last_visit(page).state.grouped_by("").with_view(filter=filter), is_linked=True))

    def adjust(self, cursor: Cursor | None = None, **view_parts: str) -> None:
        """Changes the columns or the order, without adding a step to the history."""
        page, state = self.visit.page, self.visit.state.with_view(**view_parts)

        def on_loaded(table: TableModel) -> None:
            self._commit(table)
            if table.visit.is_linked:
                self._remember(PageVisit(page, state.with_view(filter=self._last_visit(page).view.filter)))

        self._start(self.visit._replace(state=state, cursor=cursor or self.committed.cursor), on_loaded)

    def set_columns(self, names: Sequence[str], added: Sequence[str] = ()) -> None:
        """The added columns come into view, with the cursor on the first. No names means the usual columns."""
        visit, table = self.visit, self.committed
        if names and added:
            names = table.with_in_view(self._query(visit.page, visit.view._replace(columns=",".join(names))), added)
        self.adjust(replace(table.cursor, column=added[0], left=0) if added else None, columns=",".join(names))

    def with_filter(self, text: str) -> PageVisit:
        visit = self.visit
        if text == visit.view.filter:
            return visit
        return PageVisit(visit.page, visit.state.with_view(filter=text), cursor=replace(self.committed.cursor, row=0))

    def preview(self, text: str) -> None:
        """Shows the filter's rows without committing to it. An invalid filter raises FilterMistake."""
        visit = self.with_filter(text)
        query = self._query(visit.page, visit.view)
        if not any(column.is_costly and column.name in query.wanted for column in query.page.columns):
            self._start(visit, lambda table: setattr(self, "table", table), _SLICE_SECONDS)

    def cancel(self) -> None:
        """Stops loading, and drops any preview."""
        if self.pending and self.pending.is_export:
            self.messages.say("The export was stopped, and nothing was written.")
        self.pending, self.table = None, self.committed
        if self.table.failure == _READING:
            self.table.failure = "Reading was stopped; / changes the filter, and r resets the page."

    def step_history(self, is_back: bool) -> None:
        source, other = (self._back, self._forward) if is_back else (self._forward, self._back)
        if not source:
            raise UsageError(f"There is no page to go {'back' if is_back else 'forward'} to.")

        def on_loaded(table: TableModel) -> None:
            other.append(self._place)
            self.shows_summary = source.pop().is_summary
            self._commit(table)

        self._start(self._validated(source[-1]._replace(is_summary=False)), on_loaded)

    def refresh(self) -> None:
        """Reloads after the program ran or the frozen set changed. The cursor follows the marked row."""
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
        """Notes the cursor's row for `refresh`, while it can still be read."""
        self._marked_row = self.committed.cursor_identity()

    def _start(self, visit: PageVisit, on_loaded: _OnLoaded, seconds: float = _BLOCKING_SECONDS) -> None:
        self.pending = PendingLoad(visit, self._load(visit, self._query(visit.page, visit.view)), on_loaded)
        self.advance(seconds)

    def export(self, steps: Steps[None]) -> None:
        """Runs the steps between keys, as for a load that leaves the page as it is."""

        def then_stay() -> Steps[TableModel]:
            yield from steps
            return self.committed

        self.pending = PendingLoad(self.visit, then_stay(), lambda _table: None, is_export=True)
        self.advance(_BLOCKING_SECONDS)

    def advance(self, seconds: float = _SLICE_SECONDS) -> None:
        deadline = time.monotonic() + seconds
        while (pending := self.pending) and time.monotonic() < deadline:
            try:
                pending.progress = next(pending.steps)
            except CudainfoError:
                self.pending = None
                raise
            except StopIteration as end:
                self.pending = None
                # A key that arrives before the next redraw needs the column layout.
                end.value.width = self.table.width
                pending.on_loaded(end.value)

    def _load(self, visit: PageVisit, query: Query) -> Steps[TableModel]:
        gpu = self.target.snapshot
        try:
            arranged = yield from query.arranging(gpu, query.page.rows(gpu))
        except SourceError as error:
            return self._empty(visit, str(error))
        return TableModel(visit, query, gpu, arranged, search=self.search_in(visit))

    def _empty(self, visit: PageVisit, why: str) -> TableModel:
        query, gpu = Query(PAGES[visit.page], View()), self.target.snapshot
        return TableModel(visit, query, gpu, finish(query.arranging(gpu, ())), why)

    def _commit(self, table: TableModel) -> None:
        self.table = self.committed = table
        self.view_state.set_option("page", table.visit.page)
        if not table.visit.is_linked:
            self._remember(table.visit)

    def _remember(self, visit: PageVisit) -> None:
        self._last_visits[visit.page] = visit
        self.view_state.set_page_state(visit.page, self.persistent_state(visit))

    def persistent_state(self, visit: PageVisit) -> PageState:
        """Returns the state without anything that names a watch column, since watches are not saved."""
        state, watches = visit.state, self.watches[visit.page]
        if watches and self._query(visit.page, View(visit.view.filter)).wanted.intersection(watches):
            state = state.with_view(filter="")
        return state.without_columns(watches)

    def remember_pending(self) -> None:
        """Saves the page that is still loading, for a user who exits meanwhile."""
        if self.pending and not self.pending.visit.is_linked:
            self._remember(self.pending.visit)
            self.view_state.set_option("page", self.pending.visit.page)

    def _last_visit(self, page: str) -> PageVisit:
        """Returns the page as the user last left it, in this run or an earlier one."""
        last = self._last_visits.get(page) or PageVisit(page, self.view_state.page_state(page))
        visit = self._last_visits[page] = self._validated(last)
        return visit

    def _validated(self, visit: PageVisit) -> PageVisit:
        """Drops the parts of the state that name a column which no longer exists."""
        views = visit.state.without_columns(self._removed_watches[visit.page])
        return visit._replace(state=PageState(*(self._valid_parts(visit.page, view) for view in views)))

    def _valid_parts(self, page: str, view: View) -> View:
        kept = View()
        for part in ("filter", "group_by", "sum", "columns", "sort"):
            try:
                self._query(page, trial := kept._replace(**{part: getattr(view, part)}))
                kept = trial
            except CudainfoError as error:
                problem = str(error).split("\n")[0]
                self.messages.warn(f"Part of how the {page} page was left no longer fits, and is dropped. {problem}")
        return kept
