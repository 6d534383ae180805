"""Opens the view, and opens it again each time that the program has run."""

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
from cudainfo.query import View
from cudainfo.support.source_files import SourceFinder
from cudainfo.tui import keys
from cudainfo.tui.browser import Browser
from cudainfo.tui.desk import Desk
from cudainfo.tui.messages import Messages
from cudainfo.tui.screen import Screen
from cudainfo.tui.subject import Subject


def browse(
    subject: Subject,
    page: str | None,
    view: View | None,
    sources: SourceFinder,
    terminal: Callable[[], AbstractContextManager[object]] | None,
    notify: Callable[[str], None],
) -> None:
    """A page or a view that is None is as it was left. `terminal` borrows it from a debugger that has it."""
    messages = Messages()
    memory = ViewState(lambda error: messages.warn(str(error)))
    page = page or next((name for name in PAGES if name == memory.option("page")), "warps")
    desk = Desk(Browser(subject, memory, messages, page, view), sources, keys.press)
    # In gdb, sys.stdout is no file.
    keyboard = create_input(sys.__stdin__)
    screen = Screen(desk, keyboard, create_output(sys.__stdout__), may_suspend=terminal is None)
    try:
        while True:
            lent = terminal() if terminal else _ending_in_order(screen)
            with lent, _collecting_new_garbage(), suppress(EOFError):
                screen.run()
            memory.save()
            if desk.verb is None or not _run(desk, desk.verb, notify):
                return
    finally:
        clear_typeahead(keyboard)
        memory.save()
        for warning in messages.unseen_warnings:
            notify(warning)


@contextmanager
def _ending_in_order(screen: Screen) -> Iterator[None]:
    """Being killed or hung up on still puts the terminal back and saves the pages."""
    before = {n: signal.signal(n, lambda n, _frame: screen.end(128 + n)) for n in (signal.SIGTERM, signal.SIGHUP)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _collecting_new_garbage() -> Iterator[None]:
    """Other commands are too short to collect at all. Going over a full GPU's records would make scrolling stutter."""
    gc.freeze()
    gc.enable()
    try:
        yield
    finally:
        gc.unfreeze()


def _run(desk: Desk, verb: Verb, notify: Callable[[str], None]) -> bool:
    """Whether there is anything to come back to."""
    debugger = desk.subject.live()
    try:
        desk.messages.say(*debugger.resume(verb))
    except CudainfoError as error:
        desk.messages.warn(str(error))
    try:
        desk.subject.snapshot = debugger.snapshot()
    except CudainfoError:
        notify("The program has ended, and so has the view.")
        return False
    desk.browser.refresh()
    return True
