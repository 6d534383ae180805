"""Reads the predicate that decides whether an instruction runs."""

from __future__ import annotations

from cudainfo.model import Source, Warp, lanes_of
from cudainfo.sass.instruction import Instruction


def guard_holds(source: Source, warp: Warp, instruction: Instruction) -> bool | None:
    """Whether the lead lane's predicates, as they are now, let it run; None if they cannot be read."""
    if instruction.guard is None:
        return True
    number, wanted = instruction.guard
    value = source.predicate(warp, warp.lead_lane, number)
    return None if value is None else value == wanted


def may_run_in_any_lane(source: Source, warp: Warp, instruction: Instruction) -> bool:
    """Whether its guard holds, or cannot be read, in any active lane."""
    lanes = (warp._replace(lead_lane=lane) for lane in lanes_of(warp.active_mask))
    return instruction.guard is None or any(guard_holds(source, lane, instruction) is not False for lane in lanes)
