"""How many times a lane can have executed some instructions on its way to a PC."""

from __future__ import annotations

from collections.abc import Callable

from cudainfo.sass.cfg import Cfg
from cudainfo.sass.dataflow import solve
from cudainfo.sass.instruction import Instruction

MANY = 16
"""Stands for this count and any higher one, as in a loop."""


def counts_before(cfg: Cfg, entry: int, is_counted: Callable[[Instruction], bool]) -> dict[int, tuple[int, int]]:
    """The least and the greatest count at each PC that `entry` leads to. Calls are stepped over."""

    def transfer(pc: int, counts: int) -> int:
        counts |= pc == entry
        if not is_counted(instruction := cfg.at(pc)):
            return counts
        more = (counts << 1 | counts & 1 << MANY) & (2 << MANY) - 1
        return counts | more if instruction.guard else more

    # Bit n is set where the count can be n.
    found = {pc: counts | (pc == entry) for pc, counts in solve([entry], cfg.successors, transfer)}
    return {pc: ((counts & -counts).bit_length() - 1, counts.bit_length() - 1) for pc, counts in found.items()}
