"""The state of the whole TUI. It outlives the screen, which closes while the program runs."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum

from cudainfo.errors import UsageError
from cudainfo.freeze.verbs import Verb
from cudainfo.support.source_files import SourceFinder
from cudainfo.tui.model.browser import Browser
from cudainfo.tui.model.table_model import Selection
from cudainfo.tui.panes.details import Details
from cudainfo.tui.panes.gpu_map import GpuMap
from cudainfo.tui.panes.table_view import TableView
from cudainfo.tui.widgets.dialogs import Prompt
from cudainfo.tui.widgets.filter_bar import FilterBar
from cudainfo.tui.widgets.pane import Pane

WIDE = 180
"""From this many columns on, the detail pane stands beside the table, and starts open."""


class DetailSize(Enum):
    CLOSED = "closed"
    SPLIT = "split"
    FULL = "full"


class AppState:
    def __init__(self, browser: Browser, sources: SourceFinder, press: Callable[[AppState, str], None]) -> None:
        self.browser = browser
        self.target = browser.target
        self.messages = browser.messages
        self.press: Callable[[str], None] = lambda key: press(self, key)
        self.table_view = TableView(browser, self.press)
        self.gpu_map = GpuMap(browser, self.press)
        self.main: TableView | GpuMap = self.table_view
        self.dialog: Pane | None = None
        self.details = Details(browser, lambda: self.main.selection(), sources)
        self.filter_bar = FilterBar(browser)
        self.prompt = Prompt()
        self.width = 0
        self.is_exiting = False
        self.verb: Verb | None = None
        """The run command to execute once the screen has closed."""

    @property
    def pane(self) -> Pane:
        return self.dialog or self.main

    @property
    def editor(self) -> FilterBar | Prompt | None:
        return next((editor for editor in (self.prompt, self.filter_bar) if editor.is_open), None)

    @property
    def detail_size(self) -> DetailSize:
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
        if selection is None:
            raise UsageError(f"There is no {'row' if self.main is self.table_view else 'warp'} under the cursor.")
        return selection
