"""`cudainfo focus`."""

from __future__ import annotations

from argparse import Namespace

from cudainfo.analysis.coordinates import find_lane
from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.statuses import absence
from cudainfo.api.arguments import all_of
from cudainfo.cli.arguments import coordinates, gpu_of
from cudainfo.cli.commands.page import FOR_FILTER
from cudainfo.cli.environment import Environment
from cudainfo.cli.options import CORE, PLACE, Command, Option
from cudainfo.cubin.names import short_name
from cudainfo.errors import SourceError, UsageError
from cudainfo.model import Unavailable
from cudainfo.pages.lanes import LANES
from cudainfo.pages.warps import WARPS
from cudainfo.query import Query
from cudainfo.query.threads import ValueSearch, first_fitting
from cudainfo.report.cells import printable
from cudainfo.report.notes import undecided_notes
from cudainfo.support.phrases import spell


def move_focus(arguments: Namespace, environment: Environment) -> None:
    place, text = coordinates(arguments), all_of(arguments.filter)
    if text and place.are_given:
        raise UsageError("Both a filter and coordinates are given", "give only one of them")
    has_values = bool(arguments.eval) or arguments.frame is not None
    pages = (LANES,) if arguments.lanes else (WARPS, LANES)
    search = first_fitting(pages, text) if text and not has_values else None
    snapshot = gpu_of(arguments, environment).snapshot()
    if not snapshot.warps:
        raise SourceError("No kernel is running on the GPU at this stop, so there is no thread to focus on.")
    if has_values:
        warp, lane = _first_with_values(snapshot, text, arguments, environment)
    elif search:
        warp, lane = _first_match(snapshot, search, environment)
    elif place.are_given:
        warp, lane = find_lane(snapshot, place)
    elif snapshot.focus and snapshot.focus_warp:
        environment.write(f"Focus: {_describe(snapshot, snapshot.focus_warp, snapshot.focus.lane)}\n")
        return
    else:
        environment.write("Focus: a host thread\n")
        return
    if gone := absence(warp, lane):
        raise UsageError(
            f"Lane {lane} of warp {warp.index} in block {spell(warp.block.idx)} is {gone}, so the focus is unchanged",
            "pick a lane that holds a thread",
        )
    if environment.debugger and arguments.core is None:
        environment.debugger.control.set_focus(warp.focus_on(lane))
    else:
        environment.notify("A dump keeps no focus between commands; give `cudainfo lanes` these coordinates.")
    environment.write(f"Focus: {_describe(snapshot, warp, lane)}\n")


def _first_with_values(
    snapshot: Snapshot, text: str, arguments: Namespace, environment: Environment
) -> tuple[ResidentWarp, int]:
    control = environment.debugger.control if environment.debugger and arguments.core is None else None
    search = ValueSearch(text, arguments.eval or (), arguments.frame, lambda: snapshot, control)
    found = next(search.matches(), None)
    for note in (*search.notices, *undecided_notes(search.undecided, "passed over")):
        environment.notify(note)
    if found is None:
        remedy = "see the values with `cudainfo watch --all`"
        raise SourceError("None of the threads matches the filter, so the focus is unchanged", remedy)
    return found


def _first_match(snapshot: Snapshot, query: Query, environment: Environment) -> tuple[ResidentWarp, int]:
    page = query.page
    assert page.threads
    rows, undecided = query.matching(snapshot, page.rows(snapshot))
    for note in (*query.notices, *undecided_notes(undecided)):
        environment.notify(note)
    if not rows:
        remedy = "see `cudainfo lanes --all`" if page.threads.is_by_lane else "add --lanes to search single threads"
        raise SourceError(f"None of the {page.name} matches the filter, so the focus is unchanged", remedy)
    return page.threads.lane_of(rows[0])


def _describe(snapshot: Snapshot, warp: ResidentWarp, lane: int) -> str:
    raw, thread, pc = warp.raw, warp.thread_idx(lane), snapshot.lane_pc(warp, lane)
    text = f"device {raw.device}, grid {raw.grid_id}, block {spell(raw.block_idx)}"
    if thread is None or pc is None:
        return f"{text}, warp {warp.index}, lane {lane}"
    text += f", thread {spell(thread)}, warp {warp.index}, lane {lane}"
    frame = snapshot.code.innermost_frame(raw.device, pc)
    if isinstance(frame, Unavailable):
        return f"{text}, at {pc:#x}"
    where = frame.file_and_line or f"{pc:#x}"
    return printable(f"{text}, in {short_name(frame.symbol)} at {where}")


COMMANDS = {
    "focus": Command(
        "Show the focus, or move it to coordinates or to the first warp or thread that matches a filter.",
        (
            Option("--filter", "EXPR", "the first row of the warps page for which EXPR holds", is_repeatable=True),
            Option("--lanes", None, "apply the filter to every lane instead"),
            *FOR_FILTER,
            *PLACE,
            CORE,
        ),
        move_focus,
    )
}
