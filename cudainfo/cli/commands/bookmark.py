"""`cudainfo bookmark`."""

from __future__ import annotations

from argparse import Namespace
from collections import Counter

from cudainfo.api.arguments import page_named
from cudainfo.api.rows import Rows
from cudainfo.bookmarks.store import Bookmark, BookmarkStore, Origin
from cudainfo.cli.arguments import view_of
from cudainfo.cli.commands.page import show_view
from cudainfo.cli.environment import Environment
from cudainfo.cli.options import VIEW, Command, Option
from cudainfo.cli.output import write_rows
from cudainfo.errors import UsageError
from cudainfo.pages import PAGES, Column, Style
from cudainfo.query import Result
from cudainfo.query.cells import Cells
from cudainfo.report.cells import printable
from filter_lang.errors import closest

ACTIONS = ("list", "open", "add", "rename", "remove")
_OTHER_NAMES = {"ls": "list", "show": "open", "save": "add", "mv": "rename", "rm": "remove", "delete": "remove"}
_PRESETS = ("filter", "columns", "sort", "group_by", "sum")
_OPTIONS = {
    "list": ("format",),
    "open": (*_PRESETS, "limit", "offset", "format", "core", "project"),
    "add": (*_PRESETS, "page", "replace", "project"),
    "rename": ("project",),
    "remove": ("project",),
}
_LISTED = {
    "Name": 1,
    "Page": 2,
    "Origin": 4,
    "Filter": 3,
    "Columns": 7,
    "Sort": 6,
    "Group By": 5,
    "Sum": 6,
    "Problem": 8,
}


def run_bookmark(arguments: Namespace, environment: Environment) -> None:
    typed, *names = arguments.operands or ["list"]
    action = _OTHER_NAMES.get(typed.lower(), typed.lower())
    if action not in ACTIONS:
        guess = closest(action, ACTIONS)
        remedy = f"did you mean {guess}?" if guess else f"it takes {', '.join(ACTIONS)}."
        raise UsageError(f"`cudainfo bookmark` has no action {typed!r}", remedy)
    for option, value in vars(arguments).items():
        # --core does no harm, and a script may well give it to every command.
        if value not in (None, False) and option not in (*_OPTIONS[action], "command", "operands", "core"):
            raise UsageError(f"`cudainfo bookmark {action}` takes no --{option.replace('_', '-')}", "leave it out")
    if bool(names) == (action == "list"):
        remedy = "takes no name; `open` shows one" if names else "needs a name; `list` shows the ones there are"
        raise UsageError(f"`cudainfo bookmark {action}` {remedy}.")
    store = BookmarkStore()
    if action == "list":
        _list(store, arguments, environment)
    elif action == "add":
        _add(store, names, arguments, environment)
    elif action == "open":
        bookmark = usable_bookmark(store, " ".join(names), environment, arguments.project)
        show_view(bookmark.page, view_of(arguments, bookmark.view), arguments, environment)
    elif action == "remove":
        bookmark = _find(store, " ".join(names), environment, arguments.project, is_to_change=True)
        store.remove(bookmark)
        environment.write(printable(f"Removed {bookmark.name!r} from {store.paths[bookmark.origin]}.") + "\n")
    else:
        if len(names) != 2:
            raise UsageError("`cudainfo bookmark rename` takes the old name and the new", "quote one that has spaces")
        bookmark = _find(store, names[0], environment, arguments.project, is_to_change=True)
        store.rename(bookmark, names[1])
        environment.write(printable(f"Renamed {bookmark.name!r} to {names[1]!r}.") + "\n")


def usable_bookmark(store: BookmarkStore, name: str, environment: Environment, in_project: bool = False) -> Bookmark:
    bookmark = _find(store, name, environment, in_project)
    store.check(bookmark)
    return bookmark


def _find(
    store: BookmarkStore, name: str, environment: Environment, in_project: bool, is_to_change: bool = False
) -> Bookmark:
    try:
        bookmark = store.find(name, Origin.PROJECT if in_project else None)
    finally:
        for notice in map(str, store.problems):
            environment.notify(notice)
    if is_to_change and bookmark.origin is Origin.PROJECT and not in_project:
        raise UsageError(f"{bookmark.name!r} is the project's, which others share", "add --project to change it")
    return bookmark


def _add(store: BookmarkStore, words: list[str], arguments: Namespace, environment: Environment) -> None:
    page = arguments.page
    if page is None and len(words) > 1 and words[-1] in PAGES:
        *words, page = words
    origin = Origin.PROJECT if arguments.project else Origin.USER
    bookmark = Bookmark(" ".join(words), page_named(page or "warps").name, view_of(arguments), origin)
    store.add(bookmark, arguments.replace)
    environment.write(printable(f"Added {bookmark.name!r}, for {bookmark.page}, to {store.paths[origin]}.") + "\n")


def _list(store: BookmarkStore, arguments: Namespace, environment: Environment) -> None:
    cells = [
        [
            mark.name,
            mark.page,
            mark.origin.value,
            *(getattr(mark.view, part) or None for part in _PRESETS),
            mark.problem,
        ]
        for mark in store.bookmarks
    ]
    columns = [
        Column(name, Style.TEXT, rank, "", lambda *_: None, is_occasional=True) for name, rank in _LISTED.items()
    ]
    notes = list(map(str, store.problems))
    notes += (f"{mark.name!r} is not valid. {mark.problem}" for mark in store.bookmarks if mark.problem)
    count, nothing = len(cells), frozenset[str]()
    result = Result(
        "bookmarks", columns, Cells.of_rows(cells), count, count, None, 0, Counter(), nothing, False, frozenset()
    )
    write_rows(Rows(result, notes), arguments.format, environment)


_ON_BOOKMARK = """\
  cudainfo bookmark list
  cudainfo bookmark open NAME          print its page; a --filter narrows it, other options replace its own
  cudainfo bookmark add NAME [PAGE]    keep --filter, --columns, --sort, --group-by and --sum under that name
  cudainfo bookmark rename NAME NEW
  cudainfo bookmark remove NAME

Your bookmarks are in cudainfo/bookmarks.toml under XDG_CONFIG_HOME (~/.config), and a project's in .cudainfo.toml
in its repository. The TUI remembers its pages in cudainfo/pages.json under XDG_STATE_HOME (~/.local/state)."""
COMMANDS = {
    "bookmark": Command(
        "List, open, add, rename or remove bookmarks: pages with a preset filter, columns and order.",
        (
            *VIEW,
            Option("--page", "PAGE", "the page of a new bookmark; warps unless named", choices=tuple(PAGES)),
            Option("--replace", None, "let `add` replace a bookmark of the same name"),
            Option("--project", None, "use the project's file, which others share, instead of your own"),
        ),
        run_bookmark,
        f"{'|'.join(ACTIONS)} [NAME]",
        _ON_BOOKMARK,
        ACTIONS,
    )
}
