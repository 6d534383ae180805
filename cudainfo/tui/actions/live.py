"""Actions that need a debugger: freezing, running and watching."""

from __future__ import annotations

from dataclasses import replace

from cudainfo.errors import UsageError
from cudainfo.freeze.holds import Mode, scope_of
from cudainfo.freeze.verbs import Verb
from cudainfo.query.expressions import checked, split_expressions
from cudainfo.report.freezing import describe_change, describe_mode
from cudainfo.tui.app_state import AppState
from cudainfo.tui.widgets.dialogs import Item, Picker


def set_frozen(app: AppState, is_frozen: bool, is_all: bool) -> None:
    debugger, table = app.target.live(), app.browser.committed
    warps = table.warps_of(None if is_all else app.selection())
    if not warps:
        raise UsageError(f"There are no warps in {'these rows' if is_all else 'this row'}", "try the warps page")
    app.browser.mark_row()
    changed = debugger.holds().set_frozen([warp.key for warp in warps], is_frozen)
    app.messages.say(describe_change(debugger.holds(), changed, is_frozen, len(table.gpu.warps)))
    _holds_changed(app)


def _holds_changed(app: AppState) -> None:
    debugger = app.target.live()
    app.messages.add(debugger.holds_changed())
    app.target.snapshot = debugger.snapshot()
    app.browser.refresh()


def choose_mode(app: AppState) -> None:
    holds = app.target.live().holds()

    def apply() -> None:
        app.browser.mark_row()
        holds.mode, app.dialog = list(Mode)[picker.position], None
        app.messages.say(describe_mode(holds))
        _holds_changed(app)

    items = [
        Item(m.value, f"Running moves {scope_of(m, False).value}, stepping {scope_of(m, True).value}") for m in Mode
    ]
    app.dialog = picker = Picker("Freeze mode", items, {"enter": ("Choose", apply)}, list(Mode).index(holds.mode))


def run(app: AppState, verb: Verb) -> None:
    """Exits the screen for the session to resume the program. Resuming from here would break the terminal's mode."""
    app.target.live()
    app.browser.cancel()
    app.browser.mark_row()
    app.verb, app.is_exiting = verb, True


def add_watch(app: AppState) -> None:
    browser, table = app.browser, app.browser.committed
    page, view = table.visit.page, table.visit.view
    if app.target.debugger is None:
        raise UsageError("Only cuda-gdb can evaluate expressions", "open the dump there with `target cudacore FILE`")
    if table.page.threads is None or table.is_grouped or table.failure:
        raise UsageError("A watch column needs a row for each warp or lane", "go to one of those pages, ungrouped")

    def add(text: str) -> None:
        if not (expressions := checked(split_expressions(text))):
            return
        browser.set_watches(page, list(dict.fromkeys((*browser.watches[page], *expressions))))
        columns = ",".join((view.columns, *expressions)) if view.columns else ""
        browser.adjust(replace(table.cursor, column=expressions[0]), columns=columns)
        app.main = app.table_view

    app.prompt.ask("Watch C expression", add)
