"""The commands that hold warps and run the others."""

from __future__ import annotations

from cudainfo.cli.options import CORE, FORMAT, PLACE, Command, Option, warp_indices
from cudainfo.freeze.holds import Mode, scope_of
from cudainfo.freeze.verbs import Verb

_WARPS = (
    Option("--filter", "EXPR", "the rows of the warps page for which EXPR holds", is_repeatable=True),
    Option("--all", None, "every resident warp"),
    Option("--warp", "N", "these Warp Indexes of the block, as 2, 1,3 or 0-3; without it, all", warp_indices, "warps"),
    *(option for option in PLACE if option.flag != "--warp"),
    CORE,
)
_ON_FREEZE = """\
While warps are frozen, continue, next, step, stepi, nexti and finish run the others only, and the host stands still.
In scripts, and with an argument, write `cudainfo continue`, `cudainfo next 3`, `cudainfo until 20`.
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
        "commands.freeze:freeze_or_thaw",
        more=_ON_FREEZE,
    ),
    "thaw": Command("Let go of the focus warp, or of others.", _WARPS, "commands.freeze:freeze_or_thaw"),
    "freeze-mode": Command(
        "Show or set which warps move when running and when stepping.",
        (CORE,),
        "commands.freeze:set_mode",
        "[MODE]",
        _ON_MODES,
        tuple(mode.value for mode in Mode),
    ),
    **{verb.value: Command(help, (CORE,), "commands.freeze:resume", operands) for verb, help, operands in _VERBS},
}
