"""`cudainfo tui`."""

from __future__ import annotations

import os
from argparse import Namespace

from cudainfo.bookmarks.store import BookmarkStore
from cudainfo.cli.arguments import open_snapshot, page_named, source_finder, view_of
from cudainfo.cli.commands.bookmark import usable_bookmark
from cudainfo.cli.commands.page import show_view
from cudainfo.cli.environment import Environment
from cudainfo.dump.overwriting import OpenFile
from cudainfo.errors import CudainfoError, UsageError
from cudainfo.pages import PAGES
from cudainfo.query import Query, View


def open_tui(arguments: Namespace, environment: Environment) -> None:
    page, view = _start(arguments, environment)
    sources = source_finder(arguments, environment)
    if lack := _lack_of_terminal():
        environment.notify(f"The full-screen view needs a terminal, and {lack}, so here is the table instead.")
        show_view(PAGES[page or "warps"], view or View(), Namespace(**vars(arguments), format=None), environment)
        return
    try:
        from cudainfo.tui.session import browse
    except ImportError as error:
        raise CudainfoError(
            f"The full-screen view needs the package {error.name}",
            "`pip install` cudainfo, and start cuda-gdb with `cudainfo gdb`",
        ) from None
    from cudainfo.tui.subject import Subject

    file = OpenFile(os.path.expanduser(arguments.core)) if arguments.core else None
    snapshot, _ = open_snapshot(arguments, environment)
    debugger = environment.debugger() if environment.debugger else None
    if debugger and arguments.core is None:
        subject = Subject(snapshot, debugger.title(), debugger, debugger.dump_file())
    else:
        subject = Subject(snapshot, os.path.basename(arguments.core or arguments.record), None, file)
    browse(subject, page, view, sources, debugger.terminal if debugger else None, environment.notify)


def _start(arguments: Namespace, environment: Environment) -> tuple[str | None, View | None]:
    """None for what is to be as it was left."""
    if len(arguments.operands) + (arguments.bookmark is not None) > 1:
        raise UsageError("`cudainfo tui` starts at one page or at one bookmark", "name only one")
    page, preset = page_named(arguments.operands[0]).name if arguments.operands else None, View()
    if arguments.bookmark is not None:
        _, page, preset, *_ = usable_bookmark(BookmarkStore(), arguments.bookmark, environment)
    view = view_of(arguments, preset)
    if view == View() and arguments.bookmark is None:
        return page, None
    Query(PAGES[page or "warps"], view)
    return page or "warps", view


def _lack_of_terminal() -> str | None:
    if not os.isatty(1):
        return "the output is not one"
    if not os.isatty(0):
        return "the input is not one"
    return "TERM says that this one is dumb" if os.environ.get("TERM") == "dumb" else None
