"""Opens the TUI, and reopens it after each run of the program."""

from __future__ import annotations

import gc
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from prompt_toolkit.input import create_input
from prompt_toolkit.input.typeahead import clear_typeahead
from prompt_toolkit.output import create_output

from cudainfo.bookmarks.view_state import ViewState
from cudainfo.errors import CudainfoError
from cudainfo.freeze.verbs import Verb
from cudainfo.pages import PAGES
from cudainfo.pages.warps import WARPS
from cudainfo.query import View
from cudainfo.support.source_files import SourceFinder
from cudainfo.tui import keys
from cudainfo.tui.app_state import AppState
from cudainfo.tui.model.browser import Browser
from cudainfo.tui.model.messages import Messages
from cudainfo.tui.model.target import Target
from cudainfo.tui.screen import Screen


def browse(
    target: Target,
    page: str | None,
    view: View | None,
    sources: SourceFinder,
    terminal: Callable[[], AbstractContextManager[object]] | None,
    notify: Callable[[str], None],
) -> None:
    """A `page` or `view` of None is restored from the last run. `terminal` borrows the terminal from a debugger."""
    messages = Messages()
    view_state = ViewState(lambda error: messages.warn(str(error)))
    page = page or next((name for name in PAGES if name == view_state.option("page")), WARPS.name)
    app = AppState(Browser(target, view_state, messages, page, view), sources, keys.press)
    # In gdb, sys.stdout is not a real file.
    keyboard = create_input(sys.__stdin__)
    screen = Screen(app, keyboard, create_output(sys.__stdout__), may_suspend=terminal is None)
    try:
        while True:
            guard = terminal() if terminal else _exiting_on_signals(screen)
            with guard, _gc_for_new_objects(), suppress(EOFError):
                screen.run()
            view_state.save()
            if app.verb is None or not _run(app, app.verb, notify):
                return
    finally:
        clear_typeahead(keyboard)
        view_state.save()
        for warning in messages.unseen_warnings:
            notify(warning)


@contextmanager
def _exiting_on_signals(screen: Screen) -> Iterator[None]:
    """Makes SIGTERM and SIGHUP restore the terminal and save the pages."""
    before = {n: signal.signal(n, lambda n, _frame: screen.end(128 + n)) for n in (signal.SIGTERM, signal.SIGHUP)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _gc_for_new_objects() -> Iterator[None]:
    """Enables the collector, which short commands leave off. It skips existing objects, or scrolling would stutter."""
    gc.freeze()
    gc.enable()
    try:
        yield
    finally:
        gc.unfreeze()


def _run(app: AppState, verb: Verb, notify: Callable[[str], None]) -> bool:
    """Resumes the program, and returns whether it is still alive."""
    debugger = app.target.live()
    try:
        app.messages.say(*debugger.resume(verb))
    except CudainfoError as error:
        app.messages.warn(str(error))
    try:
        app.target.snapshot = debugger.snapshot()
    except CudainfoError:
        notify("The program has ended, and so has the view.")
        return False
    app.browser.refresh()
    return True
