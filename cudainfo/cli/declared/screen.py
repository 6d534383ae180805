"""`tui` and `bookmark`."""

from __future__ import annotations

from cudainfo.cli.options import CORE, RECORD, SOURCE_MAP, VIEW, Command, Option
from cudainfo.pages import PAGES

ACTIONS = ("list", "open", "add", "rename", "remove")
_PRESETS = tuple(option for option in VIEW if option.is_repeatable)
_ON_TUI = """\
Press ? there for the keys, and q to leave. With no terminal it prints the page as a table."""
_ON_BOOKMARK = """\
  cudainfo bookmark list
  cudainfo bookmark open NAME          print its page; a --filter narrows it, other options replace its own
  cudainfo bookmark add NAME [PAGE]    keep --filter, --columns, --sort and --group-by under that name
  cudainfo bookmark rename NAME NEW
  cudainfo bookmark remove NAME

Your bookmarks are in cudainfo/bookmarks.toml under XDG_CONFIG_HOME (~/.config), and a project's in .cudainfo.toml
in its repository. The TUI remembers its pages in cudainfo/pages.json under XDG_STATE_HOME (~/.local/state)."""

COMMANDS = {
    "tui": Command(
        "Browse every page in a full-screen view, with links, a map of the GPU and the source.",
        (
            *_PRESETS,
            Option("--bookmark", "NAME", "start at this bookmark"),
            SOURCE_MAP,
            CORE,
            RECORD,
        ),
        "commands.tui:open_tui",
        "[PAGE]",
        _ON_TUI,
        tuple(PAGES),
    ),
    "bookmark": Command(
        "List, open, add, rename or remove bookmarks: pages with a preset filter, columns and order.",
        (
            *VIEW,
            Option("--page", "PAGE", "the page of a new bookmark; warps unless named", choices=tuple(PAGES)),
            Option("--replace", None, "let `add` replace a bookmark of the same name"),
            Option("--project", None, "use the project's file, which others share, instead of your own"),
        ),
        "commands.bookmark:run_bookmark",
        f"{'|'.join(ACTIONS)} [NAME]",
        _ON_BOOKMARK,
        ACTIONS,
    ),
}
