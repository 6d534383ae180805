"""Runs a view of a page over one stop."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from cudainfo.analysis.coordinates import Coordinates, find_lane
from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.api.rows import Rows
from cudainfo.errors import UsageError
from cudainfo.model import Control
from cudainfo.pages import Page
from cudainfo.pages.watch import with_values
from cudainfo.query import FilterMistake, Query, View
from cudainfo.query.expressions import quote_in_filter
from cudainfo.support import log


def run_view(
    page: Page,
    view: View,
    read: Callable[[], Snapshot],
    control: Control | None,
    expressions: Sequence[str],
    one_warp: Coordinates | None,
    every_column: bool,
    is_whole: bool = True,
) -> Rows:
    if expressions and control is None:
        raise UsageError("Only cuda-gdb can evaluate expressions", "open the dump there with `target cudacore FILE`")
    is_open_ended, page = page.more_columns is not None, page.whole()
    dotted = [column.name for column in page.columns if "." in column.name and column.name in view.filter]
    view = view._replace(filter=quote_in_filter(view.filter, [*expressions, *dotted]))
    # A mistake in the view shows before a dump is opened, unless the view needs the expressions' types.
    query = None if expressions else Query(page, view, every_column)
    gpu = read()
    rows = page.threads.rows_of(_one_warp(gpu, one_warp)) if page.threads and one_warp else page.rows(gpu)
    if query is None:
        assert control
        assert page.threads
        lanes = map(page.threads.lane_of, rows)
        try:
            query = Query(with_values(page, expressions, gpu, control, lanes), view, every_column)
        except FilterMistake as error:
            raise UsageError(f"{error}\nA filter can use a C variable once it is among the expressions.") from None
    is_narrowed = page.nearby is not None and not (is_whole or view.filter)
    result = query.run(gpu, page.nearby(gpu, rows) if page.nearby and is_narrowed else rows)
    if is_open_ended and not view.columns:
        result = result.without([column.name for column in result.empty_columns() if column.is_occasional])
    log.debug(__name__, "%s: %d of %d rows match %s", page.name, result.matched, result.total, view)
    notes = [*gpu.source.caveats(), *page.notes(gpu)]
    if is_narrowed and result.total < len(rows):
        notes.append(f"These are the nearest of {len(rows):,} rows; --all shows every one.")
    if result.total and not result.matched:
        if one_warp and len(gpu.warps) > 1:
            notes.append("Only one warp's lanes were searched; add --all to search every warp.")
        notes += (hint for column, hint in page.hints.items() if column in result.wanted)
    return Rows(result, notes)


def _one_warp(gpu: Snapshot, place: Coordinates) -> list[ResidentWarp]:
    if not gpu.warps:
        return []
    if place.are_given:
        return [find_lane(gpu, place)[0]]
    if gpu.focus_warp is None:
        raise UsageError("The focus is on a host thread", "pick a warp with --block and --thread, or use --all")
    return [gpu.focus_warp]
