"""What the keys do that need a debugger: freezing, running and watching."""

from __future__ import annotations

from dataclasses import replace

from cudainfo.errors import UsageError
from cudainfo.freeze.holds import Mode, scope_of
from cudainfo.freeze.verbs import Verb
from cudainfo.query.expressions import checked, split_expressions
from cudainfo.tui.desk import Desk
from cudainfo.tui.picker import Item, Picker


def set_frozen(desk: Desk, is_frozen: bool, is_all: bool) -> None:
    debugger, sheet = desk.subject.live(), desk.browser.settled
    warps = sheet.warps_of(None if is_all else desk.selection())
    if not warps:
        raise UsageError(f"There are no warps in {'these rows' if is_all else 'this row'}", "try the warps page")
    desk.browser.note_row()
    desk.messages.say(debugger.holds().set_frozen([warp.key for warp in warps], is_frozen, len(sheet.gpu.warps)))
    _holds_changed(desk)


def _holds_changed(desk: Desk) -> None:
    debugger = desk.subject.live()
    desk.messages.say(*debugger.holds_changed())
    desk.subject.snapshot = debugger.snapshot()
    desk.browser.refresh()


def choose_mode(desk: Desk) -> None:
    holds = desk.subject.live().holds()

    def apply(picker: Picker) -> None:
        desk.browser.note_row()
        holds.mode, desk.dialog = list(Mode)[picker.position], None
        desk.messages.say(holds.describe())
        _holds_changed(desk)

    items = [
        Item(m.value, f"Running moves {scope_of(m, False).value}, stepping {scope_of(m, True).value}") for m in Mode
    ]
    desk.dialog = picker = Picker("Freeze mode", items, {"enter": ("Choose", apply)})
    picker.position = list(Mode).index(holds.mode)


def run(desk: Desk, verb: Verb) -> None:
    """Resuming the program from within the screen would break the terminal's mode."""
    desk.subject.live()
    desk.browser.abandon()
    desk.browser.note_row()
    desk.verb, desk.is_leaving = verb, True


def add_watch(desk: Desk) -> None:
    browser, sheet = desk.browser, desk.browser.settled
    page, setup = sheet.place.page, sheet.place.setup
    if desk.subject.debugger is None:
        raise UsageError("Only cuda-gdb can evaluate expressions", "open the dump there with `target cudacore FILE`")
    if page not in ("warps", "lanes") or sheet.is_grouped or sheet.failure:
        raise UsageError("A watch column needs a row for each warp or lane", "go to one of those pages, ungrouped")

    def add(text: str) -> None:
        if not (expressions := checked(split_expressions(text))):
            return
        browser.set_watches(page, list(dict.fromkeys((*browser.watches[page], *expressions))))
        columns = ",".join((setup.view.columns, *expressions)) if setup.view.columns else ""
        browser.adjust(setup.having(columns=columns), replace(sheet.cursor, column=expressions[0]))
        desk.main = desk.grid

    desk.question.ask("Watch C expression", add)
