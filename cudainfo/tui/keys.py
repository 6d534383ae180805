"""The key bindings. The help screen is generated from them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from cudainfo.freeze.verbs import Verb
from cudainfo.pages import PAGES
from cudainfo.report.cells import LANE_LOOKS
from cudainfo.tui.actions import bookmarks, columns, live, navigation, sharing
from cudainfo.tui.app_state import AppState
from cudainfo.tui.model.messages import Message
from cudainfo.tui.widgets import theme
from cudainfo.tui.widgets.dialogs import TextPane
from cudainfo.tui.widgets.spans import Line, Span, wrapped
from filter_lang.syntax import SYNTAX

_NAMES = {" ": "Space", "escape": "Esc", "s-tab": "Shift-Tab", "c-c": "Ctrl-C", "c-u": "Ctrl-U", "pagedown": "PgDn"}
_NAMES |= {"pageup": "PgUp"}
_KEY_WIDTH = 19
PAGE_KEYS = dict(zip("1234567890", PAGES, strict=False))


class Key(NamedTuple):
    names: tuple[str, ...]
    help: str
    action: Callable[[AppState], object] | None = None
    """None if the pane handles the key."""


def name_of(key: str) -> str:
    return _NAMES.get(key, key.capitalize() if key.isalnum() and len(key) > 1 else key)


def _show_help(app: AppState) -> None:
    app.dialog = TextPane("Keys", _help_lines)


def _show_messages(app: AppState) -> None:
    messages = [*map(Message, app.browser.table.notes), *reversed(app.messages.log)] or [Message("None.")]

    def lines(width: int) -> list[Line]:
        return [line for m in messages for line in wrapped(m.text, width, theme.ERROR if m.is_error else "", "  ")]

    app.dialog = TextPane("This page's notes, and all messages from the newest on", lines)


KEYS = {
    "Move": (
        Key(("Arrows", "h j k l"), "Move the cursor; in `Lanes`, lane by lane"),
        Key(("Shift-Arrows", "H L"), "One column sideways; ^ and $ go to the first and the last"),
        Key(("PgUp PgDn Home End",), "Scroll"),
        Key(("tab",), "The next page; 1 to 9 pick one, and 0 the allocations", partial(navigation.cycle_page, step=1)),
        Key(("s-tab",), "The page before", partial(navigation.cycle_page, step=-1)),
        Key(("u",), "The summary, where a shows all of it", partial(navigation.show_tab, name=navigation.SUMMARY)),
        Key(("enter",), "Focus the lane, or the warp's first active thread; on other rows, as o", navigation.enter),
        Key(("o",), "Open the underlined cell's link, or else the row's or the finding's", navigation.follow_link),
        Key(("<", "backspace"), "Back", lambda app: app.browser.step_history(is_back=True)),
        Key((">",), "Forward", lambda app: app.browser.step_history(is_back=False)),
        Key((".",), "Go to the row that has the focus", navigation.go_to_focus),
    ),
    "Arrange": (
        Key(
            ("/",),
            "Filter, or search for text: Tab completes, Up brings earlier ones",
            lambda app: app.filter_bar.open(),
        ),
        Key(("escape",), "Stop slow work; else come back from a link; else clear the filter", navigation.escape),
        Key(("s",), "Sort by this column: up, down, not at all", columns.sort),
        Key(("+",), "The same, after the columns that already sort", partial(columns.sort, adds_key=True)),
        Key(("g",), "Group by this column, or stop grouping", columns.toggle_grouping),
        Key(("G",), "Group by several columns", columns.choose_grouping),
        Key(("=",), "Sum columns, in each group or over all rows", columns.choose_sums),
        Key(("c",), "Choose and order the columns", columns.choose_columns),
        Key(("-",), "Hide this column, or remove a watch", columns.hide_column),
        Key(("r",), "Reset the page", columns.reset),
    ),
    "Look": (
        Key(("d",), "The detail pane: part of the screen, all of it, closed", navigation.cycle_details),
        Key(("J",), "Scroll it down", lambda app: app.details.scroll(3)),
        Key(("K",), "Scroll it up", lambda app: app.details.scroll(-3)),
        Key(("]",), "Show the source of the next frame", lambda app: app.details.select_frame(1)),
        Key(("[",), "The same, of the frame before", lambda app: app.details.select_frame(-1)),
        Key(("m",), "The map of the GPU, where + and - zoom", navigation.toggle_map),
        Key(("x",), "Memory: of this allocation or pointer, or else by a name", navigation.open_memory),
        Key(("b",), "Bookmarks: open, add, rename, delete", bookmarks.show_bookmarks),
        Key(("B",), "Keep this view as a bookmark", bookmarks.add_bookmark),
        Key(("!",), "All notes and messages", _show_messages),
        Key(("?", "f1"), "The keys, and the syntax of filters", _show_help),
        Key(("q", "c-c"), "Leave", navigation.exit_tui),
    ),
    "Share": (
        Key(("y",), "Copy the cell, or the finding", sharing.copy_cell),
        Key(("Y",), "Copy the row, or the whole summary", sharing.copy_row),
        Key(("v",), "Copy the command that prints this view", sharing.copy_command),
        Key(("e",), "Export this view to a file", sharing.export),
    ),
    "In cuda-gdb": (
        Key((":",), "Type a gdb command; on a dump too", live.ask_command),
        Key(("p", "f9"), "Set a breakpoint on the line in view, or delete it", live.toggle_breakpoint),
        Key(("P",), "Edit that `break` command first, for another line or a condition", live.edit_breakpoint),
        Key(("W",), "Break there only where this view's filter holds, or else in this row's block", live.break_where),
        Key(("w",), "Add a column with a C expression's value; on a dump too", live.add_watch),
        Key(("f",), "Freeze the warps of this row", partial(live.set_frozen, is_frozen=True, is_all=False)),
        Key(("t",), "Thaw them", partial(live.set_frozen, is_frozen=False, is_all=False)),
        Key(("F",), "Freeze those of all rows that match", partial(live.set_frozen, is_frozen=True, is_all=True)),
        Key(("T",), "Thaw them", partial(live.set_frozen, is_frozen=False, is_all=True)),
        Key(("z",), "Choose the freeze mode", live.choose_mode),
        Key(("C", "f5"), "Continue; Ctrl-C stops the program", partial(live.run, verb=Verb.CONTINUE)),
        Key(("n", "f10"), "Step the focus to the next line, over calls", partial(live.run, verb=Verb.NEXT)),
        Key(("S", "f11"), "The same, into calls", partial(live.run, verb=Verb.STEP)),
        Key(("i",), "The same, by one instruction", partial(live.run, verb=Verb.STEPI)),
        Key(("R",), "Run until the function returns", partial(live.run, verb=Verb.FINISH)),
    ),
}
_ACTIONS = {name: key.action for keys in KEYS.values() for key in keys for name in key.names if key.action}
MOUSE = (
    "A click moves the cursor, sorts by a heading, or presses a tab or a key in the bars. A double click is Enter. "
    "A click on the link under the cursor opens it. A click on a source line's number sets a breakpoint. "
    "The wheel scrolls, sideways with Shift. "
    "Most terminals select text while Shift is held."
)


def press(app: AppState, key: str) -> None:
    if app.editor:
        app.editor.press(key)
    elif app.dialog and not (key == ":" and isinstance(app.dialog, TextPane)):
        if not app.dialog.press(key) and key in ("escape", "q", "c-c", "?", "f1", "!", "b", "x", "enter", "backspace"):
            app.dialog = None
    elif key == "c-c" and app.browser.pending:
        app.browser.cancel()
    elif app.main.press(key):
        pass
    elif key in _ACTIONS:
        _ACTIONS[key](app)
    elif key in PAGE_KEYS:
        app.browser.show(PAGE_KEYS[key])


def _help_lines(width: int) -> list[Line]:
    lines: list[Line] = []
    for section, keys in KEYS.items():
        lines += [[Span(theme.TITLE, section)]]
        for key in keys:
            for at, part in enumerate(wrapped(key.help.replace("`", ""), width - _KEY_WIDTH - 3)):
                names = "" if at else "  ".join(map(name_of, key.names))
                lines.append([Span(theme.KEY, f"  {names:<{_KEY_WIDTH}} "), *part])
        lines.append([])
    lines += [[Span(theme.TITLE, "Mouse")], *wrapped(MOUSE, width), [], [Span(theme.TITLE, "Marks")]]
    lines.append([Span("", "  "), Span(theme.ARROW, "→"), Span("", " has the focus   "), Span(theme.FROZEN, "*")])
    lines[-1].append(Span("", " is frozen   ? is unavailable, and the line below the table says why"))
    for status, look in LANE_LOOKS.items():
        lines.append([Span("", "  "), theme.badge(status), Span("", f" {status:<13} {look.meaning}")])
    lines += [[], [Span(theme.TITLE, "Filters")]]
    return lines + [part for text in SYNTAX.split("\n") for part in wrapped(text, width, indent=" " * 12)]
