"""The pages, `watch` and `focus`."""

from __future__ import annotations

from cudainfo.cli.options import CORE, PLACE, VIEW, Command, Option
from cudainfo.pages import PAGES
from cudainfo.pages.watch import WATCH

_SHOW = "commands.page:show_page"
_EVAL = Option("--eval", "EXPR", "add a column with this C expression's value; in cuda-gdb only", is_repeatable=True)
_OF_LANES = (*VIEW, _EVAL, *PLACE, Option("--all", None, "the lanes of every warp"))
_FREED = Option("--freed", None, "those that were freed instead, the latest first")
_OPTIONS = {"warps": (*VIEW, _EVAL), "lanes": _OF_LANES, "allocations": (*VIEW, _FREED)}
_ON_WATCH = """\
Spaces or commas separate the expressions: cudainfo watch v tile[t] v + 1 --filter v > 3
A filter names one as it was typed, or within arithmetic as $("v + 1").
Every column of the lanes page can be asked for too."""

COMMANDS = {
    **{name: Command(page.help, _OPTIONS.get(name, VIEW), _SHOW) for name, page in PAGES.items()},
    "watch": Command(WATCH.help, _OF_LANES, _SHOW, "EXPR...", _ON_WATCH),
    "focus": Command(
        "Show the focus, or move it to coordinates or to the first warp that matches a filter.",
        (
            Option("--filter", "EXPR", "the first row of the warps page for which EXPR holds", is_repeatable=True),
            Option("--lanes", None, "apply the filter to every lane instead"),
            *PLACE,
            CORE,
        ),
        "commands.focus:move_focus",
    ),
}
