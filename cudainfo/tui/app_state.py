"""The state of the whole TUI. It outlives the screen, which closes while the program runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from enum import Enum
from typing import TYPE_CHECKING

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.errors import UsageError
from cudainfo.support.source_files import SourceFinder
from cudainfo.tui.model.browser import Browser
from cudainfo.tui.model.overview import StatusCounts
from cudainfo.tui.model.table_model import Selection
from cudainfo.tui.panes.details import Details
from cudainfo.tui.panes.gpu_map import GpuMap
from cudainfo.tui.panes.summary import SummaryPane
from cudainfo.tui.panes.table_view import TableView
from cudainfo.tui.widgets.dialogs import Prompt
from cudainfo.tui.widgets.filter_bar import FilterBar
from cudainfo.tui.widgets.pane import Pane

if TYPE_CHECKING:
    from cudainfo.api.rows import Rows
    from cudainfo.model.summary import Summary

Render = Callable[["Rows | Summary", Snapshot, str, bool], Iterable[str]]
"""Returns the parts of what a command would print for a --format, with or without --all."""
TerminalTask = Callable[[], object]

WIDE = 180
"""From this many columns on, the detail pane stands beside the table, and starts open."""


class DetailSize(Enum):
    CLOSED = "closed"
    SPLIT = "split"
    FULL = "full"


class AppState:
    def __init__(
        self, browser: Browser, sources: SourceFinder, press: Callable[[AppState, str], None], render: Render
    ) -> None:
        self.render = render
        self.browser = browser
        self.target = browser.target
        self.messages = browser.messages
        self.press: Callable[[str], None] = lambda key: press(self, key)
        self.table_view = TableView(browser, self.press)
        self.gpu_map = GpuMap(browser, self.press)
        self.summary = SummaryPane(browser, self.press)
        self._main: TableView | GpuMap = self.table_view
        self._status_counts: StatusCounts | None = None
        self.dialog: Pane | None = None
        self.details = Details(browser, lambda: self.main.selection(), sources)
        self.filter_bar = FilterBar(browser)
        self.prompt = Prompt()
        self.width = 0
        self.is_exiting = False
        self.terminal_task: TerminalTask | None = None
        """What the debugger is to do once the screen has closed."""
        self.clipboard: str | None = None
        """Text that the screen has yet to send to the terminal."""

    @property
    def main(self) -> TableView | GpuMap | SummaryPane:
        return self.summary if self.browser.shows_summary else self._main

    def show(self, pane: TableView | GpuMap) -> None:
        self._main = pane
        # A page that is still loading takes the summary's place when it is ready.
        if not self.browser.pending:
            self.browser.set_summary(False)

    @property
    def status_counts(self) -> StatusCounts:
        if self._status_counts is None or self._status_counts.gpu is not self.target.snapshot:
            self._status_counts = StatusCounts(self.target.snapshot)
        return self._status_counts

    @property
    def pane(self) -> Pane:
        return self.dialog or self.main

    @property
    def editor(self) -> FilterBar | Prompt | None:
        return next((editor for editor in (self.prompt, self.filter_bar) if editor.is_open), None)

    @property
    def detail_size(self) -> DetailSize:
        if self.main is self.summary:
            return DetailSize.CLOSED
        usual = DetailSize.SPLIT if self.width >= WIDE and self.main is self.table_view else DetailSize.CLOSED
        chosen = self.browser.view_state.option(self._detail_option)
        return next((size for size in DetailSize if size.value == chosen), usual)

    @detail_size.setter
    def detail_size(self, size: DetailSize) -> None:
        self.browser.view_state.set_option(self._detail_option, size.value)

    @property
    def _detail_option(self) -> str:
        return "detail" if self.main is self.table_view else "map-detail"

    def selection(self) -> Selection:
        selection = self.main.selection()
        if self.main is self.summary:
            raise UsageError("That key is for a row", "Enter opens this finding's rows")
        if selection is None:
            raise UsageError(f"There is no {'row' if self.main is self.table_view else 'warp'} under the cursor.")
        return selection
