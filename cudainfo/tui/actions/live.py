"""Actions that need a debugger: freezing, running, watching, breakpoints and its own commands."""

from __future__ import annotations

import re
from functools import partial

from cudainfo.cubin.image import base_name
from cudainfo.errors import UsageError
from cudainfo.freeze.holds import Mode, scope_of
from cudainfo.freeze.verbs import Verb
from cudainfo.query.expressions import checked, split_expressions
from cudainfo.report.cells import printable
from cudainfo.report.freezing import describe_change, describe_mode
from cudainfo.tui.actions import navigation
from cudainfo.tui.app_state import AppState, TerminalTask
from cudainfo.tui.model.messages import Message
from cudainfo.tui.widgets import theme
from cudainfo.tui.widgets.dialogs import Item, Picker, TextPane
from cudainfo.tui.widgets.spans import Line, Span

_MOST_IN_FOOTER = 2
_ENDS_PROGRAM = r"(r|ru|run|starti?|k|ki|kil|kill|qui?t?|q|exit)\b"


def set_frozen(app: AppState, is_frozen: bool, is_all: bool) -> None:
    debugger, table = app.target.live(), app.browser.committed
    if app.main is app.summary:
        raise UsageError("That key is for rows", "Enter opens this finding's")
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
    debugger = app.target.live()
    _outside(app, lambda: app.messages.add(debugger.resume(verb)))


def _outside(app: AppState, terminal_task: TerminalTask) -> None:
    """Exits the screen for the session to do it. Resuming the program from here would break the terminal's mode."""
    app.browser.cancel()
    app.browser.mark_row()
    app.terminal_task, app.is_exiting = terminal_task, True


def ask_command(app: AppState, start: str = "") -> None:
    debugger = app.target.gdb("run gdb's commands")

    def execute(command: str) -> None:
        app.dialog, output = None, debugger.execute(command)
        if len(output) > _MOST_IN_FOOTER:
            app.messages.log += output
            app.dialog = TextPane(printable(f"(cuda-gdb) {command}"), partial(_output_lines, output), (":", "Command"))
        else:
            app.messages.add(output or [Message(f"{command} printed nothing.")])

    def accept(command: str) -> None:
        send = partial(_outside, app, partial(execute, command))
        if re.fullmatch(r"q|quit|exit", command):
            navigation.exit_tui(app)
        elif re.match(r"(cudainfo +tui|tui|layout)\b", command):
            raise UsageError("That command needs the screen", "leave with q first")
        # gdb asks nothing while its output is captured.
        elif re.match(_ENDS_PROGRAM, command) and app.target.holds:
            app.prompt.confirm("That ends the program being debugged. Go on?", send)
        else:
            send()

    app.prompt.ask("gdb command", accept, start)


def _output_lines(output: list[Message], width: int) -> list[Line]:
    """Long lines are folded as a terminal would, which keeps a table's columns aligned."""
    texts = ((printable(message.text), theme.ERROR if message.is_error else "") for message in output)
    return [[Span(style, text[at : at + width])] for text, style in texts for at in range(0, len(text) or 1, width)]


def _line_in_view(app: AppState) -> tuple[str, int]:
    app.target.gdb("set breakpoints")
    app.selection()
    return app.details.source_line()


def toggle_breakpoint(app: AppState) -> None:
    app.details.toggle_breakpoint(*_line_in_view(app))


def edit_breakpoint(app: AppState) -> None:
    path, line = _line_in_view(app)
    ask_command(app, printable(f"break {base_name(path)}:{line}"))


def break_where(app: AppState, bookmarked: str | None = None) -> None:
    path, line = _line_in_view(app)
    table = app.browser.committed
    text = table.visit.view.filter if bookmarked is None else bookmarked
    watches = app.browser.watches[table.visit.page] if bookmarked is None and text else ()
    options = [f"--eval '{each}'" for each in watches if each in table.query.wanted]
    if text:
        options.append(f"--filter '{text}'")
    elif bookmarked is None and app.main is not app.summary and (warps := table.warps_of(app.selection())):
        options.append(f"--block {','.join(map(str, warps[0].block.idx))}")
    app.dialog = None
    ask_command(app, printable(" ".join((f"cudainfo break {base_name(path)}:{line}", *options))))


def add_watch(app: AppState) -> None:
    browser, table = app.browser, app.browser.committed
    page, view = table.visit.page, table.visit.view
    app.target.gdb("evaluate expressions")
    if table.page.threads is None or table.is_grouped or table.failure:
        raise UsageError("A watch column needs a row for each warp or lane", "go to one of those pages, ungrouped")

    def add(text: str) -> None:
        if not (expressions := checked(split_expressions(text))):
            return
        browser.set_watches(page, list(dict.fromkeys((*browser.watches[page], *expressions))))
        browser.set_columns([view.columns, *expressions] if view.columns else [], expressions)
        app.show(app.table_view)

    app.prompt.ask("Watch C expression", add)
