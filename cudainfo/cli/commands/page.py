"""`cudainfo PAGE` and `cudainfo watch`."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from cudainfo.analysis.coordinates import Coordinates
from cudainfo.cli.arguments import given, gpu_of
from cudainfo.cli.environment import Environment
from cudainfo.cli.options import PLACE, SOURCE_MAP, VIEW, Command, Option
from cudainfo.cli.output import is_table, row_limit, write_rows
from cudainfo.cli.source_maps import source_finder
from cudainfo.pages import PAGES, Page
from cudainfo.pages.watch import WATCH
from cudainfo.query import View
from cudainfo.support.lazy import LazyMapping


def _run(arguments: Namespace, environment: Environment) -> None:
    options = given(arguments, "all", "freed", "frame", "hex", "float", "find", *Coordinates._fields)
    expressions = [" ".join(arguments.operands), *(getattr(arguments, "eval", None) or ())]
    _show(arguments.command, {**options, "eval": expressions}, arguments, environment)


def show_view(page: str, view: View, arguments: Namespace, environment: Environment) -> None:
    """Over all of the page's rows. The arguments give the source, the format and the limit."""
    _show(page, {**view._asdict(), "limit": getattr(arguments, "limit", None), "all": True}, arguments, environment)


def _show(page: str, options: dict[str, Any], arguments: Namespace, environment: Environment) -> None:
    form = getattr(arguments, "format", None)
    options["limit"] = row_limit(options["limit"], form, environment)
    gpu = gpu_of(arguments, environment)
    if hasattr(arguments, "source_map") and page in PAGES and (PAGES[page].nearby or page == "arguments"):
        gpu.snapshot().sources = source_finder(arguments, environment)
    write_rows(gpu.page(page, **options, every_column=not is_table(form)), form, environment)


_EVAL = Option("--eval", "EXPR", "add a column with this C expression's value; in cuda-gdb only", is_repeatable=True)
_FRAME = Option("--frame", "FRAME", "evaluate in this frame: its number, its function, or user", choices=("user",))
FOR_FILTER = (_EVAL._replace(help="let the filter use this C expression's value, and try it in every thread"), _FRAME)
_FORMS = (
    Option("--hex", None, "show each value's bits in hex"),
    Option("--float", None, "show each value's bits as a float, as for a register"),
)
_FREED = Option("--freed", None, "those that were freed instead, the latest first")
_FIND = Option(
    "--find",
    "VALUE",
    "list the live registers of all lanes that hold this float: nan, inf, +inf, -inf or a number",
    choices=("nan", "inf"),
)
_ON_WATCH = """\
With no expression, it shows the frame's variables.
Spaces or commas separate the expressions: cudainfo watch v tile[t] v + 1 --filter v > 3
A filter names one as it was typed, or within arithmetic as $("v + 1").
hex(v), as_float($R4), as_half(v), as_int(v) and their like show the same bits in another form.
Every column of the lanes page can be asked for too."""


def _command(page: Page, *more: Option) -> Command:
    options: tuple[Option, ...] = (*VIEW, _FREED) if page.freed_rows else VIEW
    if page.threads:
        options += (_EVAL, _FRAME)
    if page.threads and page.threads.is_by_lane:
        options += (*PLACE, Option("--all", None, "the lanes of every warp"))
    if page.nearby:
        options += (Option("--all", None, "the whole functions"), SOURCE_MAP)
    return Command(page.help, (*options, *more), _run, page=page)


def _load(name: str) -> Command:
    if name == WATCH.name:
        return _command(WATCH, *_FORMS)._replace(operands="[EXPR...]", more=_ON_WATCH)
    return _command(PAGES[name], *_OWN_OPTIONS.get(name, ()))


_OWN_OPTIONS = {"arguments": (SOURCE_MAP,), "registers": (_FIND,)}
COMMANDS = LazyMapping((*PAGES, WATCH.name), _load)
