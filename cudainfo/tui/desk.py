"""The state of the whole view, which outlasts the screen while the program runs."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum

from cudainfo.errors import UsageError
from cudainfo.freeze.verbs import Verb
from cudainfo.support.source_files import SourceFinder
from cudainfo.tui.browser import Browser
from cudainfo.tui.details import Details
from cudainfo.tui.filter_bar import FilterBar
from cudainfo.tui.gpu_map import GpuMap
from cudainfo.tui.grid import Grid
from cudainfo.tui.pane import Pane
from cudainfo.tui.question import Question
from cudainfo.tui.sheet import Selection

WIDE = 180
"""From this many columns on, the detail pane stands beside the table, and starts open."""


class DetailSize(Enum):
    CLOSED = "closed"
    SPLIT = "split"
    FULL = "full"


class Desk:
    def __init__(self, browser: Browser, sources: SourceFinder, press: Callable[[Desk, str], None]) -> None:
        self.browser = browser
        self.subject = browser.subject
        self.messages = browser.messages
        self.press: Callable[[str], None] = lambda key: press(self, key)
        self.grid = Grid(browser, self.press)
        self.map = GpuMap(browser, self.press)
        self.main: Grid | GpuMap = self.grid
        self.dialog: Pane | None = None
        self.details = Details(browser, lambda: self.main.selection(), sources)
        self.filter_bar = FilterBar(browser)
        self.question = Question()
        self.width = 0
        self.is_leaving = False
        self.verb: Verb | None = None
        """What to run after leaving, before coming back."""

    @property
    def pane(self) -> Pane:
        return self.dialog or self.main

    @property
    def editor(self) -> FilterBar | Question | None:
        return next((editor for editor in (self.question, self.filter_bar) if editor.is_open), None)

    @property
    def detail_size(self) -> DetailSize:
        usual = DetailSize.SPLIT if self.width >= WIDE and self.main is self.grid else DetailSize.CLOSED
        chosen = self.browser.memory.option(self._detail_option)
        return next((size for size in DetailSize if size.value == chosen), usual)

    @detail_size.setter
    def detail_size(self, size: DetailSize) -> None:
        self.browser.memory.set_option(self._detail_option, size.value)

    @property
    def _detail_option(self) -> str:
        return "detail" if self.main is self.grid else "map-detail"

    def selection(self) -> Selection:
        selection = self.main.selection()
        if selection is None:
            raise UsageError(f"There is no {'row' if self.main is self.grid else 'warp'} under the cursor.")
        return selection
