"""Which warps the view's keys freeze, and where the cursor is after a run. tests/gpu has the same on a GPU."""

import shlex
from types import SimpleNamespace

import pytest

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.bookmarks.view_state import ViewState
from cudainfo.cli.commands.tui import render
from cudainfo.dump import DumpSource
from cudainfo.errors import UsageError
from cudainfo.freeze.holds import Holds
from cudainfo.model import Unavailable
from cudainfo.query import View
from cudainfo.support.source_files import SourceFinder
from cudainfo.tui import keys
from cudainfo.tui.app_state import AppState
from cudainfo.tui.model.browser import Browser
from cudainfo.tui.model.messages import Messages
from cudainfo.tui.model.target import Target


class FakeDebugger:
    """Keeps a frozen set for a dump."""

    def __init__(self, path):
        self._holds, self._snapshot = Holds(), Snapshot(DumpSource(str(path)))
        self._snapshot.frozen = self._holds.frozen

    def holds(self):
        return self._holds

    def snapshot(self):
        return self._snapshot

    def holds_changed(self):
        return []


def after(path, page, view, *pressed):
    debugger = FakeDebugger(path)
    browser = Browser(Target(debugger.snapshot(), "", debugger), ViewState(pytest.fail), Messages(), page, view)
    app = AppState(browser, SourceFinder(), keys.press, render)
    for key in pressed:
        app.pane.draw(80, 20)
        app.press(key)
    return app


@pytest.fixture(autouse=True)
def load_at_once(monkeypatch):
    """Without a screen nothing continues a pending load, so it must finish in its first slice."""
    monkeypatch.setattr("cudainfo.tui.model.browser.time", SimpleNamespace(monotonic=lambda: 0))


@pytest.mark.parametrize(
    ("page", "view", "pressed", "expected"),
    [
        ("warps", View(), ["home", "j", "f"], {(0, 1)}),
        ("warps", View("WarpIndex == 2"), ["F", "end", "t"], {(0, 2), (1, 2), (2, 2)}),
        ("warps", View(group_by="Status"), ["j", "f"], {(block, 2) for block in range(4)}),
        ("warps", View("FlatBlockIdx == 3 && WarpIndex == 1"), ["m", "f"], {(3, 1)}),
        ("blocks", View(), ["end", "f"], {(3, warp) for warp in range(4)}),
        ("lanes", View("FlatThreadIdx in (33, 34) && FlatBlockIdx < 2"), ["F"], {(0, 1), (1, 1)}),
        ("grids", View(), ["f", "8", "T"], set()),
    ],
)
def test_the_warps_that_keys_freeze(dump, page, view, pressed, expected):
    app = after(dump("hang"), page, view, *pressed)
    assert {(key.block_idx[0], key.warp_index) for key in app.target.holds.frozen} == expected


def test_frozen_rows_are_marked_and_a_filter_on_them_follows(dump):
    app = after(dump("hang"), "warps", View("Frozen || WarpIndex == 0", "SM"), "7", "home", "f", "8")
    assert [line[1].text for line in app.table_view.draw(80, 20)[1:]] == [*"****   "]
    app.press("T")
    assert app.browser.table.counts() == "4 of 16 rows"


def test_rows_without_warps_say_so(dump):
    with pytest.raises(UsageError, match="no warps"):
        after(dump("hang"), "modules", View(), "f")


def test_the_cursor_follows_its_warp_to_the_next_stop(dump):
    app = after(dump("hang"), "warps", View(sort="FlatBlockIdx:desc"), "end", "k", "n")
    before, position = app.selection().row.key, app.browser.table.cursor.row
    app.target.snapshot = Snapshot(DumpSource(str(dump("hang_full"))))
    app.browser.refresh()
    assert app.selection().row.key == before
    assert app.browser.table.cursor.row != position


def test_a_filter_on_a_watch_outlasts_a_stop_where_it_has_no_value(dump):
    app = after(dump("hang"), "warps", View())
    browser, control = app.browser, SimpleNamespace(evaluate=lambda _text, focus: f"slot {focus.slot}")
    app.target.debugger.control = control
    browser.set_watches("warps", ["name"])
    browser.go(browser.with_filter('name == "slot 1"'))
    assert browser.table.counts() == "4 of 16 rows"
    control.evaluate = lambda *_: Unavailable("out of scope")
    app.target.snapshot = Snapshot(DumpSource(str(dump("hang"))))
    browser.refresh()
    assert (browser.visit.view.filter, browser.table.counts()) == ('name == "slot 1"', "0 of 16 rows")


def test_summed_groups_still_stand_for_their_warps(dump):
    app = after(dump("hang"), "warps", View(group_by="Status"), "=", " ", "enter", "f", "v")
    (summed,) = app.browser.table.query.sums
    assert shlex.split(app.clipboard)[-2:] == ["--sum", summed.name]
    assert len(app.target.snapshot.frozen) == app.browser.table.rows[0][1]
    app.press("g")
    assert (len(app.browser.table.rows), app.browser.visit.view) == (16, View())
