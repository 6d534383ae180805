"""`cudainfo freeze`, `thaw`, `freeze-mode` and the run commands."""

from __future__ import annotations

from argparse import Namespace

from cudainfo.analysis.coordinates import find_warps
from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cli.arguments import coordinates, filter_text, open_snapshot
from cudainfo.cli.commands.page import show_rows
from cudainfo.cli.environment import Environment, Freezer
from cudainfo.errors import SourceError, UsageError
from cudainfo.freeze.holds import NOTHING_RUNS, Mode
from cudainfo.freeze.verbs import Verb
from cudainfo.pages import PAGES
from cudainfo.query import Query, View
from cudainfo.report.notes import undecided_notes
from filter_lang.errors import closest

_LISTED_COLUMNS = "Device,Grid ID,blockIdx,Warp Index,Status,Function,File,Line"


def _freezer(arguments: Namespace, environment: Environment) -> Freezer:
    if arguments.core is not None:
        raise SourceError(NOTHING_RUNS)
    if environment.freezer is None:
        raise UsageError(
            f"`cudainfo {arguments.command}` needs a live program", "start one with `cudainfo gdb PROGRAM`"
        )
    return environment.freezer()


def freeze_or_thaw(arguments: Namespace, environment: Environment) -> None:
    text, place = filter_text(arguments), coordinates(arguments)
    wants_list = getattr(arguments, "list", False)
    if sum(map(bool, (arguments.filter, place.are_given or arguments.warps, arguments.all, wants_list))) > 1:
        raise UsageError("Give only one of --filter, coordinates, --all and --list.")
    if arguments.filter and not text:
        raise UsageError("The filter is empty", "write one, or use --all")
    query = Query(PAGES["warps"], View(text))
    freezer = _freezer(arguments, environment)
    holds = freezer.holds()
    snapshot, _ = open_snapshot(arguments, environment)
    if wants_list:
        _list(arguments, environment, snapshot)
        return
    is_freeze = arguments.command == "freeze"
    if not snapshot.warps and (is_freeze or not arguments.all):
        raise SourceError("No kernel is running on the GPU at this stop", "break inside one first")
    keys = [warp.key for warp in _chosen(arguments, environment, snapshot, query)]
    report = holds.set_frozen(keys, is_freeze, len(snapshot.warps))
    freezer.holds_changed()
    environment.write(report + "\n")


def _chosen(arguments: Namespace, environment: Environment, snapshot: Snapshot, query: Query) -> list[ResidentWarp]:
    if arguments.all or arguments.filter:
        warps, undecided = query.matching(snapshot, snapshot.warps)
        for note in undecided_notes(undecided, "left as before"):
            environment.notify(note)
        if arguments.filter and not warps:
            raise SourceError("None of the warps matches the filter", "try it with `cudainfo warps --filter`")
        return list(warps)
    place = coordinates(arguments)
    if place.are_given or arguments.warps:
        return find_warps(snapshot, place, arguments.warps or ())
    if snapshot.focus_warp is None:
        raise UsageError("The focus is on a host thread", "name warps with --block and --warp, --filter or --all")
    return [snapshot.focus_warp]


def _list(arguments: Namespace, environment: Environment, snapshot: Snapshot) -> None:
    is_table = arguments.format in (None, "table")
    view = View("Frozen", columns=_LISTED_COLUMNS if is_table else "")
    result = Query(PAGES["warps"], view, every_column=True).run(snapshot, snapshot.warps)
    show_rows(result, [], arguments.format, environment)


def set_mode(arguments: Namespace, environment: Environment) -> None:
    word = " ".join(arguments.operands).lower().replace("_", "-").replace(" ", "-")
    names = [mode.value for mode in Mode]
    if word and word not in names:
        guess = closest(word, names)
        remedy = f"did you mean {guess}?" if guess else f"the modes are {', '.join(names)}."
        raise UsageError(f"There is no mode {word!r}", remedy)
    freezer = _freezer(arguments, environment)
    holds = freezer.holds()
    if word:
        holds.mode = Mode(word)
        freezer.holds_changed()
    environment.write(holds.describe() + "\n")


def resume(arguments: Namespace, environment: Environment) -> None:
    _freezer(arguments, environment).resume(Verb(arguments.command), " ".join(arguments.operands))
