"""Opens the TUI, and reopens it after each run of the program."""

from __future__ import annotations

import gc
import signal
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress

from prompt_toolkit.input import create_input
from prompt_toolkit.input.typeahead import clear_typeahead
from prompt_toolkit.output import create_output

from cudainfo.bookmarks.view_state import ViewState
from cudainfo.errors import CudainfoError
from cudainfo.query import View
from cudainfo.support.progress import ProgressLine
from cudainfo.support.source_files import SourceFinder
from cudainfo.tui import keys
from cudainfo.tui.app_state import AppState, Render, TerminalTask
from cudainfo.tui.model.browser import Browser
from cudainfo.tui.model.messages import Messages
from cudainfo.tui.model.overview import has_crashed
from cudainfo.tui.model.target import Target
from cudainfo.tui.screen import Screen

_BorrowTerminal = Callable[[], AbstractContextManager[object]]


def browse(
    target: Target,
    page: str | None,
    view: View | None,
    sources: SourceFinder,
    terminal: _BorrowTerminal | None,
    notify: Callable[[str], None],
    render: Render,
) -> None:
    """A `page` or `view` of None is restored from the last run. `terminal` borrows the terminal from a debugger."""
    messages = Messages()
    view_state = ViewState(lambda error: messages.warn(str(error)))
    # The first page is read at once, and a Triton kernel's names may need its source.
    target.snapshot.sources = sources
    app = AppState(Browser(target, view_state, messages, page, view), sources, keys.press, render)
    # In gdb, sys.stdout is not a real file.
    keyboard = create_input(sys.__stdin__)
    screen = Screen(app, keyboard, create_output(sys.__stdout__), may_suspend=terminal is None)
    try:
        while True:
            _show(screen, terminal)
            view_state.save()
            if app.terminal_task is None or not _run(app, app.terminal_task, notify):
                return
            target.snapshot.sources = sources
    finally:
        clear_typeahead(keyboard)
        view_state.save()
        for warning in messages.unseen_warnings:
            notify(warning)


def _show(screen: Screen, terminal: _BorrowTerminal | None) -> None:
    # The view shows its own progress, so it keeps the line from any work that would draw on it.
    with ProgressLine(), ExitStack() as cleanup, suppress(EOFError):
        if terminal:
            cleanup.enter_context(terminal())
        # These signals must still restore the terminal and save the pages. Inside gdb, they are gdb's to handle.
        for number in () if terminal else (signal.SIGTERM, signal.SIGHUP):
            cleanup.callback(signal.signal, number, signal.signal(number, lambda n, _frame: screen.end(128 + n)))
        # Short commands run without the collector. It skips the snapshot's objects here, or scrolling would stutter.
        gc.freeze()
        gc.enable()
        cleanup.callback(gc.unfreeze)
        screen.run()


def _run(app: AppState, terminal_task: TerminalTask, notify: Callable[[str], None]) -> bool:
    """Lets the debugger resume the program or run a command, and returns whether there is still a program."""
    target, had_crashed = app.target, has_crashed(app.target.snapshot)
    debugger = target.gdb("run anything")
    try:
        terminal_task()
    except CudainfoError as error:
        app.messages.warn(str(error))
    try:
        target.snapshot = debugger.snapshot()
    except CudainfoError:
        notify("The program has ended, and so has the view.")
        return False
    target.title, target.file = debugger.title(), debugger.dump_file()
    app.browser.refresh()
    if not had_crashed and has_crashed(target.snapshot):
        app.browser.set_summary(True)
    return True
