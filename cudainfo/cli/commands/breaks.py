"""`cudainfo break`."""

from __future__ import annotations

from argparse import Namespace

from cudainfo.api.arguments import all_of
from cudainfo.breakpoints.conditions import Conditions
from cudainfo.breakpoints.locations import location_of
from cudainfo.breakpoints.tracking import Request
from cudainfo.cli.arguments import coordinates
from cudainfo.cli.commands.page import FOR_FILTER
from cudainfo.cli.environment import Environment
from cudainfo.cli.options import PLACE, Command, Option, positive
from cudainfo.errors import UsageError
from cudainfo.pages.lanes import LANES
from cudainfo.query.expressions import checked, split_expressions
from cudainfo.report.breakpoints import as_typed
from cudainfo.report.cells import printable
from cudainfo.support.phrases import counted


def set_breakpoint(arguments: Namespace, environment: Environment) -> None:
    expressions = checked(split_expressions(", ".join(arguments.eval or ())))
    conditions = Conditions(coordinates(arguments), all_of(arguments.filter), expressions)
    if environment.debugger is None:
        raise UsageError("`cudainfo break` needs a live program", "start one with `cudainfo gdb PROGRAM`")
    breakpoints = environment.debugger.breakpoints()
    if typed := " ".join(arguments.operands).strip():
        breakpoints.add(Request(location_of(typed, breakpoints.current_file()), conditions, arguments.launch))
    elif conditions.place.are_given or conditions.text or arguments.launch:
        raise UsageError("No line or kernel is named", "write one first, as in `cudainfo break kernel.cu:13 --block 5`")
    else:
        lines = [
            printable(f"{each.number}  {as_typed(each.tracker.request)}")
            + f"  ({'' if each.enabled else 'disabled, '}{counted(each.tracker.hits, 'stop')})"
            for each in breakpoints.points
        ]
        environment.write("\n".join(lines or ["`cudainfo break` has set no breakpoints."]) + "\n")


_MORE = """\
LOCATION is FILE:LINE or a kernel's name. With none, it lists these breakpoints with their conditions.
Set it before `run`: then the GPU itself tests the block, and no other block stops.
`info breakpoints`, `disable`, `delete`, `ignore` and `commands` work as for any breakpoint."""

COMMANDS = {
    "break": Command(
        "Stop at a line or a kernel, but only in a chosen launch, block or thread.",
        (
            *(option for option in PLACE if option.flag not in ("--grid", "--device")),
            Option("--launch", "N", "in the Nth launch of that kernel, counting from 1", positive),
            Option(
                "--filter", "EXPR", "where EXPR holds, on the lanes page or else the warps page", is_repeatable=True
            ),
            FOR_FILTER[0],
        ),
        set_breakpoint,
        "[LOCATION]",
        _MORE,
        page=LANES,
    )
}
