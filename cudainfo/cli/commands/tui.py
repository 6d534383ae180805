"""`cudainfo tui`."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Iterable
from itertools import chain
from typing import TYPE_CHECKING

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.api.arguments import page_named
from cudainfo.api.rows import Rows
from cudainfo.bookmarks.store import BookmarkStore
from cudainfo.cli.arguments import gpu_of, view_of
from cudainfo.cli.commands.bookmark import usable_bookmark
from cudainfo.cli.commands.page import show_view
from cudainfo.cli.environment import Environment
from cudainfo.cli.options import CORE, RECORD, SOURCE_MAP, VIEW, Command, Option
from cudainfo.cli.output import is_table, printout, write_summary
from cudainfo.cli.source_maps import source_finder
from cudainfo.dump.overwriting import OpenFile
from cudainfo.errors import UsageError
from cudainfo.pages import PAGES
from cudainfo.pages.warps import WARPS
from cudainfo.query import Query, View
from cudainfo.report.cells import printable
from cudainfo.report.formats import importing_for

if TYPE_CHECKING:
    from cudainfo.model.summary import Summary


def open_tui(arguments: Namespace, environment: Environment) -> None:
    page, view = _start_view(arguments, environment)
    sources = source_finder(arguments, environment)
    if reason := _why_no_terminal():
        environment.notify(f"The full-screen view needs a terminal, and {reason}, so here is the table instead.")
        show_view(page or WARPS.name, view or View(), arguments, environment)
        return
    with importing_for("full-screen view"):
        from cudainfo.tui.session import browse
    from cudainfo.tui.model.target import Target

    file = OpenFile(os.path.expanduser(arguments.core)) if arguments.core else None
    snapshot = gpu_of(arguments, environment).snapshot()
    debugger = environment.debugger.for_tui() if environment.debugger else None
    if debugger and arguments.core is None:
        target = Target(snapshot, debugger.title(), debugger, debugger.dump_file(), session=environment.debugger)
    else:
        target = Target(snapshot, os.path.basename(arguments.core or arguments.record), None, file)
    target.path, target.record, target.is_at_prompt = arguments.core, arguments.record, debugger is not None
    browse(target, page, view, sources, debugger.terminal if debugger else None, environment.notify, render)


def render(content: Rows | Summary, gpu: Snapshot, form: str, shows_all: bool) -> Iterable[str]:
    """Returns what the command would write to a file, in parts. A table's notes follow it."""
    if isinstance(content, Rows):
        rows, notes, counts = printout(content, form, None, False)
        return chain(rows, [counts], (f"{printable(note)}\n" for note in notes if is_table(form)))
    if form == "html":
        with importing_for("html format"):
            from cudainfo.report.html.reports import Subject, summary_page
        return [summary_page([Subject(content, gpu)], shows_all)]
    parts: list[str] = []
    write_summary(
        content, shows_all, form, Environment(parts.append, parts.append, is_terminal=False, width=None, colour=False)
    )
    return parts


def _start_view(arguments: Namespace, environment: Environment) -> tuple[str | None, View | None]:
    """Returns the page and the view to start at. None means as in the last run."""
    if len(arguments.operands) + (arguments.bookmark is not None) > 1:
        raise UsageError("`cudainfo tui` starts at one page or at one bookmark", "name only one")
    page, preset = page_named(arguments.operands[0]).name if arguments.operands else None, View()
    if arguments.bookmark is not None:
        bookmark = usable_bookmark(BookmarkStore(), arguments.bookmark, environment)
        page, preset = bookmark.page, bookmark.view
    view = view_of(arguments, preset)
    if view == View() and arguments.bookmark is None:
        return page, None
    Query(PAGES[page or WARPS.name], view)
    return page or WARPS.name, view


def _why_no_terminal() -> str | None:
    if not os.isatty(1):
        return "the output is not one"
    if not os.isatty(0):
        return "the input is not one"
    return "TERM says that this one is dumb" if os.environ.get("TERM") == "dumb" else None


_PRESETS = tuple(option for option in VIEW if option.is_repeatable)
_DETAILS = """\
Without a page, a crash or a hang opens on its summary. Press ? there for the keys, and q to leave.
With no terminal it prints the page as a table."""
COMMANDS = {
    "tui": Command(
        "Browse every page in a full-screen view, with links, a map of the GPU and the source.",
        (*_PRESETS, Option("--bookmark", "NAME", "start at this bookmark"), SOURCE_MAP, CORE, RECORD),
        open_tui,
        "[PAGE]",
        _DETAILS,
        tuple(PAGES),
        is_own_operand=lambda word: word.lower() in PAGES,
    )
}
