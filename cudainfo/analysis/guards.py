"""Reads the predicate that decides whether an instruction runs."""

from __future__ import annotations

from cudainfo.cubin.sass import Instruction
from cudainfo.model import Source, Warp


def guard_holds(source: Source, warp: Warp, instruction: Instruction) -> bool | None:
    """Whether the lead lane's predicates, as they are now, let it run; None if they cannot be read."""
    if instruction.guard is None:
        return True
    number, wanted = instruction.guard
    value = source.predicate(warp, warp.lead_lane, number)
    return None if value is None else value == wanted
