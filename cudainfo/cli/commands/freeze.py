"""`cudainfo freeze`, `thaw`, `freeze-mode` and the run commands."""

from __future__ import annotations

from argparse import Namespace

from cudainfo.analysis.coordinates import find_warps
from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.api.arguments import all_of
from cudainfo.api.rows import Rows
from cudainfo.cli.arguments import coordinates, gpu_of
from cudainfo.cli.commands.page import FOR_FILTER
from cudainfo.cli.environment import Environment, Freezer
from cudainfo.cli.options import CORE, FORMAT, PLACE, Command, Option, warp_indices
from cudainfo.cli.output import is_table, write_rows
from cudainfo.errors import SourceError, UsageError
from cudainfo.freeze.holds import NOTHING_RUNS, Mode, scope_of
from cudainfo.freeze.verbs import Verb
from cudainfo.pages.warps import WARPS
from cudainfo.query import Query, View
from cudainfo.query.threads import ValueSearch, no_filter
from cudainfo.report.freezing import describe_change, describe_mode
from cudainfo.report.notes import undecided_notes
from filter_lang.errors import closest

_LISTED_COLUMNS = "Device,Grid ID,blockIdx,Warp Index,Status,Function,File,Line"

_CORE = CORE._replace(help="refused, since nothing runs in a dump")


def _freezer(arguments: Namespace, environment: Environment) -> Freezer:
    if arguments.core is not None:
        raise SourceError(NOTHING_RUNS)
    if environment.debugger is None:
        raise UsageError(
            f"`cudainfo {arguments.command}` needs a live program", "start one with `cudainfo gdb PROGRAM`"
        )
    return environment.debugger.freezer()


def freeze_or_thaw(arguments: Namespace, environment: Environment) -> None:
    text, place = all_of(arguments.filter), coordinates(arguments)
    if arguments.warps and place.thread is not None:
        raise UsageError("--warp and --thread both pick a warp", "give only one")
    wants_list = getattr(arguments, "list", False)
    if sum(map(bool, (arguments.filter, place.are_given or arguments.warps, arguments.all, wants_list))) > 1:
        raise UsageError("Give only one of --filter, coordinates, --all and --list.")
    if arguments.filter and not text:
        raise UsageError("The filter is empty", "write one, or use --all")
    has_values = bool(arguments.eval) or arguments.frame is not None
    if has_values and not text:
        raise no_filter()
    query = None if has_values else Query(WARPS, View(text))
    freezer = _freezer(arguments, environment)
    holds = freezer.holds()
    gpu = gpu_of(arguments, environment)
    if wants_list:
        columns = _LISTED_COLUMNS if is_table(arguments.format) else None
        write_rows(
            Rows(gpu.page(WARPS.name, filter="Frozen", columns=columns).result, []), arguments.format, environment
        )
        return
    snapshot = gpu.snapshot()
    is_freeze = arguments.command == "freeze"
    if not snapshot.warps and (is_freeze or not arguments.all):
        raise SourceError("No kernel is running on the GPU at this stop", "break inside one first")
    keys = [warp.key for warp in _chosen(arguments, environment, snapshot, query)]
    report = describe_change(holds, holds.set_frozen(keys, is_freeze), is_freeze, len(snapshot.warps))
    freezer.holds_changed()
    environment.write(report + "\n")


def _chosen(
    arguments: Namespace, environment: Environment, snapshot: Snapshot, query: Query | None
) -> list[ResidentWarp]:
    """With no query, the filter uses C expressions."""
    if arguments.all or arguments.filter:
        if query:
            warps, undecided = query.matching(snapshot, snapshot.warps)
            notices = query.notices
        else:
            control = environment.debugger.control if environment.debugger else None
            search = ValueSearch(
                all_of(arguments.filter), arguments.eval or (), arguments.frame, lambda: snapshot, control
            )
            warps = [warp for warp, _ in search.matches()]
            undecided, notices = search.undecided, search.notices
        for note in (*notices, *undecided_notes(undecided, "left as before")):
            environment.notify(note)
        if arguments.filter and not warps:
            command = "warps" if query else "watch --all"
            raise SourceError("None of the warps matches the filter", f"try it with `cudainfo {command} --filter`")
        return list(warps)
    place = coordinates(arguments)
    if place.are_given or arguments.warps:
        return find_warps(snapshot, place, arguments.warps or ())
    if snapshot.focus_warp is None:
        raise UsageError("The focus is on a host thread", "name warps with --block and --warp, --filter or --all")
    return [snapshot.focus_warp]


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
    environment.write(describe_mode(holds) + "\n")


def resume(arguments: Namespace, environment: Environment) -> None:
    _freezer(arguments, environment).resume(Verb(arguments.command), " ".join(arguments.operands))


_WARPS = (
    Option("--filter", "EXPR", "the rows of the warps page for which EXPR holds", is_repeatable=True),
    *FOR_FILTER,
    Option("--all", None, "every resident warp"),
    Option("--warp", "N", "these Warp Indexes of the block, as 2, 1,3 or 0-3; without it, all", warp_indices, "warps"),
    *(option for option in PLACE if option.flag != "--warp"),
    _CORE,
)
_ON_FREEZE = """\
While warps are frozen, continue, next, step, stepi, nexti and finish run the others only, and the host stands still.
In scripts, write `cudainfo continue` or `cudainfo next 3`, and anywhere `cudainfo until 20`.
`help set cudainfo` has the settings."""
_ON_MODES = "\n".join(
    (
        f"{'Mode':<14}{'Running moves':<20}Stepping moves",
        *(f"{m.value:<14}{scope_of(m, False).value:<20}{scope_of(m, True).value}" for m in Mode),
    )
)
_VERBS = (
    (Verb.CONTINUE, "Run the warps that are not held.", ""),
    (Verb.NEXT, "Step to the next line, over calls, leaving held warps alone.", "[COUNT]"),
    (Verb.STEP, "The same, into calls.", "[COUNT]"),
    (Verb.STEPI, "The same, by one instruction.", "[COUNT]"),
    (Verb.NEXTI, "The same, by one instruction or call.", "[COUNT]"),
    (Verb.UNTIL, "Bring the warps that are not held to a location; with none, step out of a loop.", "[LOCATION]"),
    (Verb.ADVANCE, "Bring the warps that are not held to a location.", "LOCATION"),
    (Verb.FINISH, "Run the warps that are not held until the selected frame returns.", ""),
)

COMMANDS = {
    "freeze": Command(
        "Hold the focus warp, or others, still while the rest run.",
        (*_WARPS, Option("--list", None, "show the frozen warps"), FORMAT),
        freeze_or_thaw,
        more=_ON_FREEZE,
    ),
    "thaw": Command("Let the focus warp, or others, run again.", _WARPS, freeze_or_thaw),
    "freeze-mode": Command(
        "Show or set which warps move when running and when stepping.",
        (_CORE,),
        set_mode,
        "[MODE]",
        _ON_MODES,
        tuple(mode.value for mode in Mode),
    ),
    **{verb.value: Command(help, (_CORE,), resume, operands) for verb, help, operands in _VERBS},
}
