"""`cudainfo PAGE` and `cudainfo watch`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from cudainfo.analysis.coordinates import Coordinates, find_lane
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cli.arguments import coordinates, open_snapshot, view_of
from cudainfo.cli.environment import Environment
from cudainfo.errors import UsageError
from cudainfo.pages import PAGES, Page
from cudainfo.pages.allocations import FREED_ALLOCATIONS
from cudainfo.pages.lanes import lanes_in
from cudainfo.pages.watch import WATCH, with_values
from cudainfo.query import FilterMistake, Query, Result, View
from cudainfo.query.expressions import checked, quote_in_filter, split_expressions
from cudainfo.report import data, table
from cudainfo.report.notes import unavailable_notes, undecided_notes

TERMINAL_ROWS = 100


def show_page(arguments: Namespace, environment: Environment) -> None:
    page = FREED_ALLOCATIONS if getattr(arguments, "freed", False) else PAGES.get(arguments.command, WATCH)
    place = coordinates(arguments)
    is_one_warp = page.name in ("lanes", "watch") and not arguments.all
    if place.are_given and not is_one_warp:
        raise UsageError("--all shows every warp, so it takes no coordinates", "narrow it with --filter instead")
    expressions = _expressions(arguments, environment)
    show_view(page, view_of(arguments), arguments, environment, expressions, place if is_one_warp else None)


def show_view(
    page: Page,
    view: View,
    arguments: Namespace,
    environment: Environment,
    expressions: Sequence[str] = (),
    one_warp: Coordinates | None = None,
) -> None:
    """The arguments give the source, the format, the limit and the offset."""
    is_table = arguments.format in (None, "table")
    limit = getattr(arguments, "limit", None)
    view = view._replace(
        filter=quote_in_filter(view.filter, expressions),
        offset=getattr(arguments, "offset", None) or 0,
        limit=limit if limit is not None else TERMINAL_ROWS if is_table and environment.is_terminal else 0,
    )
    query = None if expressions else Query(page, view, every_column=not is_table)
    snapshot, control = open_snapshot(arguments, environment)
    rows = page.rows(snapshot) if one_warp is None else _lanes_of_one_warp(snapshot, one_warp)
    if query is None:
        assert control is not None
        try:
            query = Query(with_values(page, expressions, snapshot, control, rows), view, every_column=not is_table)
        except FilterMistake as error:
            raise UsageError(f"{error}\nA filter can use a C variable once it is among the expressions.") from None
    result = query.run(snapshot, rows)
    notes = [*snapshot.source.caveats(), *page.notes(snapshot)]
    if result.total and not result.matched:
        if one_warp is not None and len(snapshot.warps) > 1:
            notes.append("Only one warp's lanes were searched; add --all to search every warp.")
        notes += (hint for column, hint in page.hints.items() if column in result.wanted)
    show_rows(result, notes, arguments.format, environment)


def show_rows(result: Result, notes: list[str], form: str | None, environment: Environment) -> None:
    if form in (None, "table"):
        _write_table(result, notes, environment)
        return
    environment.write(data.as_json(result, notes) if form == "json" else data.as_csv(result))
    unavailable = [] if form == "json" else unavailable_notes(result.unavailable())
    for note in (*notes, *unavailable, *undecided_notes(result.undecided)):
        environment.notify(note)


def _expressions(arguments: Namespace, environment: Environment) -> list[str]:
    typed = ", ".join((" ".join(arguments.operands), *(getattr(arguments, "eval", None) or ())))
    expressions = checked(split_expressions(typed))
    if arguments.command == "watch" and not expressions:
        raise UsageError("Nothing is named to watch", "write expressions, as in `cudainfo watch v tile[t]`")
    if expressions and (arguments.core is not None or environment.debugged is None):
        raise UsageError("Only cuda-gdb can evaluate expressions", "open the dump there with `target cudacore FILE`")
    return expressions


def _lanes_of_one_warp(snapshot: Snapshot, place: Coordinates) -> Sequence[Any]:
    if not snapshot.warps:
        return []
    if place.are_given:
        return lanes_in([find_lane(snapshot, place)[0]])
    if snapshot.focus_warp is None:
        raise UsageError("The focus is on a host thread", "pick a warp with --block and --thread, or use --all")
    return lanes_in([snapshot.focus_warp])


def _write_table(result: Result, notes: list[str], environment: Environment) -> None:
    if result.cells:
        drawn = table.draw(result, environment.width, environment.colour)
        environment.write(drawn.text)
        if drawn.dropped:
            notes.append(f"Dropped to fit (choose with --columns): {', '.join(drawn.dropped)}.")
        if drawn.clipped:
            notes.append(f"Cut short to fit (whole in a pipe): {', '.join(drawn.clipped)}.")
        notes += unavailable_notes(result.unavailable())
    for note in (*notes, *undecided_notes(result.undecided)):
        environment.notify(note)
    environment.write(table.counts(result) + "\n")
