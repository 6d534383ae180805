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
from cudainfo.tui.messages import Messages
from cudainfo.tui.setups import valid_parts, without_columns
from cudainfo.tui.sheet import Cursor, Place, Sheet
from cudainfo.tui.subject import Subject

_SECONDS_TO_WAIT, _SECONDS_AT_A_TIME = 0.3, 0.04
_READING = "Reading…"


@dataclass
class Work:
    place: Place
    steps: Steps[Sheet]
    then: Callable[[Sheet], None]
    share: float = 0.0


class Browser:
    """Slow work goes on between keys, and the last rows stay in sight meanwhile."""

    def __init__(self, subject: Subject, memory: ViewState, messages: Messages, page: str, view: View | None) -> None:
        self.subject = subject
        self.memory = memory
        self.messages = messages
        self.watches: dict[str, list[str]] = defaultdict(list)
        self._removed_watches: dict[str, set[str]] = defaultdict(set)
        self._watch_styles: dict[str, Style] = {}
        self.work: Work | None = None
        self._pages: dict[str, Page] = {}
        self._left_at: dict[str, Place] = {}
        self._behind: list[Place] = []
        self._ahead: list[Place] = []
        self._noted: object = None
        place = self._own(page) if view is None else Place(page, PageState(view))
        self.sheet = self.settled = self._empty(place, _READING)
        """`sheet` differs from `settled` while it shows a filter that is being typed."""
        self._start(place, self._settle)

    def page(self, name: str) -> Page:
        """With its watch columns."""
        if name not in self._pages:
            page, gpu, debugger = PAGES[name], self.subject.snapshot, self.subject.debugger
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

    def query(self, place: Place) -> Query:
        view = place.setup.view
        return Query(
            self.page(place.page), view._replace(filter=quote_in_filter(view.filter, self.watches[place.page]))
        )

    @property
    def place(self) -> Place:
        return self.settled.place

    def show(self, page: str) -> None:
        if page != self.place.page:
            self.go(self._own(page))

    def go(self, place: Place) -> None:
        def arrive(sheet: Sheet) -> None:
            if sheet.place[:2] != self.place[:2]:
                self._behind.append(self.place)
                self._ahead.clear()
            self._settle(sheet)

        self._start(place, arrive)

    def follow(self, page: str, filter: str) -> None:
        self.go(Place(page, self._own(page).setup.grouped_by("").having(filter=filter), is_linked=True))

    def adjust(self, setup: PageState, cursor: Cursor | None = None) -> None:
        """For a change of columns or order, which is no step in the history."""

        def arrive(sheet: Sheet) -> None:
            self._settle(sheet)
            if sheet.place.is_linked:
                page = sheet.place.page
                self._remember(Place(page, setup.having(filter=self._own(page).setup.view.filter)))

        self._start(self.place._replace(setup=setup, cursor=cursor or self.settled.cursor), arrive)

    def with_filter(self, text: str) -> Place:
        if text == self.place.setup.view.filter:
            return self.place
        return Place(self.place.page, self.place.setup.having(filter=text), cursor=replace(self.settled.cursor, row=0))

    def preview(self, text: str) -> None:
        """Raises FilterMistake, and then leaves the rows as they are."""
        place = self.with_filter(text)
        query = self.query(place)
        if not any(column.is_costly and column.name in query.wanted for column in query.page.columns):
            self._start(place, lambda sheet: setattr(self, "sheet", sheet), _SECONDS_AT_A_TIME)

    def abandon(self) -> None:
        """Stops the work, and any preview."""
        self.work, self.sheet = None, self.settled
        if self.sheet.failure == _READING:
            self.sheet.failure = "Reading was stopped; / changes the filter, and r resets the page."

    def retrace(self, is_back: bool) -> None:
        source, other = (self._behind, self._ahead) if is_back else (self._ahead, self._behind)
        if not source:
            raise UsageError(f"There is no page to go {'back' if is_back else 'forward'} to.")

        def arrive(sheet: Sheet) -> None:
            source.pop()
            other.append(self.place)
            self._settle(sheet)

        self._start(self._fitting(source[-1]), arrive)

    def refresh(self) -> None:
        """After the program or the frozen set has changed. The cursor stays on its row, wherever that is now."""
        old = self.settled
        if old.gpu is not self.subject.snapshot:
            self._pages.clear()

        def arrive(sheet: Sheet) -> None:
            position = None if identity is None else sheet.position_of(identity)
            sheet.move_to(sheet.cursor.row if position is None else position)
            self._settle(sheet)

        identity, self._noted = self._noted, None
        # The old rows cannot be read any more.
        self.sheet = self.settled = self._empty(old.place, _READING)
        self.sheet.width = old.width
        self._start(self._fitting(old.place), arrive)

    def note_row(self) -> None:
        """Before a change that `refresh` is to follow."""
        self._noted = self.settled.identity(self.settled.cursor.row) if self.settled.rows else None

    def _start(self, place: Place, then: Callable[[Sheet], None], seconds: float = _SECONDS_TO_WAIT) -> None:
        self.work = Work(place, self._reading(place, self.query(place)), then)
        self.advance(seconds)

    def advance(self, seconds: float = _SECONDS_AT_A_TIME) -> None:
        deadline = time.monotonic() + seconds
        while (work := self.work) and time.monotonic() < deadline:
            try:
                work.share = next(work.steps)
            except StopIteration as end:
                self.work = None
                # Keys can come before the next drawing, and need the columns.
                end.value.width = self.sheet.width
                work.then(end.value)

    def _reading(self, place: Place, query: Query) -> Steps[Sheet]:
        gpu = self.subject.snapshot
        try:
            arranged = yield from query.arranging(gpu, query.page.rows(gpu))
        except SourceError as error:
            return self._empty(place, str(error))
        return Sheet(place, query, gpu, arranged)

    def _empty(self, place: Place, why: str) -> Sheet:
        query = Query(PAGES[place.page], View())
        return Sheet(place, query, self.subject.snapshot, Arranged((), (), 0, Counter()), why)

    def _settle(self, sheet: Sheet) -> None:
        self.sheet = self.settled = sheet
        self.memory.set_option("page", sheet.place.page)
        if not sheet.place.is_linked:
            self._remember(sheet.place)

    def _remember(self, place: Place) -> None:
        self._left_at[place.page] = place
        self.memory.set_setup(place.page, self.lasting(place))

    def lasting(self, place: Place) -> PageState:
        """Watch columns end with the view, and so does what names them."""
        setup, watches = place.setup, self.watches[place.page]
        if watches and self.query(place._replace(setup=PageState(View(setup.view.filter)))).wanted.intersection(
            watches
        ):
            setup = setup.having(filter="")
        return without_columns(setup, watches)

    def remember_work(self) -> None:
        """For someone who leaves before the rows have come."""
        if self.work and not self.work.place.is_linked:
            self._remember(self.work.place)
            self.memory.set_option("page", self.work.place.page)

    def _own(self, page: str) -> Place:
        """As the user last set the page up, in this run or an earlier one."""
        self._left_at[page] = self._fitting(self._left_at.get(page) or Place(page, self.memory.setup(page)))
        return self._left_at[page]

    def _fitting(self, place: Place) -> Place:
        """Less the parts that name a column which has gone."""
        setup = without_columns(place.setup, self._removed_watches[place.page])
        setup, problems = valid_parts(setup, lambda view: self.query(place._replace(setup=PageState(view))))
        for problem in problems:
            self.messages.warn(f"Part of how the {place.page} page was left no longer fits, and is dropped. {problem}")
        return place._replace(setup=setup)
