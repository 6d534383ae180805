"""Finds the null pointer that an address was computed from, where the arguments' types show no pointer."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from cudainfo.analysis.arguments import Argument, arguments, is_integer
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.diagnosis.crash.replays import Replayer, Subject
from cudainfo.model import Address, known
from cudainfo.sass.statements import LONG, Expression
from cudainfo.sass.values import FROM_MEMORY

_SHIFT = 0x1300
"""Keeps any alignment, and is no likely size of anything."""
_LARGEST_OFFSET = 1 << 46
"""From there on lie the GPU's mappings, as of a `__device__` array to which the zero is an index."""


class NullMember(NamedTuple):
    pointer: Argument
    is_proved: bool


def null_member(
    gpu: Snapshot, replayer: Replayer, subject: Subject, pc: int, address: Expression, involved: Sequence[Argument]
) -> NullMember | None:
    """A pointer is the 8 bytes that move the address by just what is added to them. `involved` has no pointer."""
    pairs = _pairs(involved)
    if all(each.value for each in pairs) or (plain := replayer.first_value(subject, pc, address)) is None:
        return None
    if _LARGEST_OFFSET <= plain[0] <= LONG - _LARGEST_OFFSET:
        return None

    def moves_address(pair: Argument) -> bool:
        moved = replayer.first_value(subject, pc, address, {pair.offset: int(pair.value) + _SHIFT})
        return moved is not None and moved[0] == plain[0] + _SHIFT & LONG

    # A smaller number that is added too is an offset in bytes. A larger one may be a pointer into a pool.
    added = [each for each in pairs if not 0 < each.value < 1 << 32 and moves_address(each)]
    if not added or any(each.value for each in added):
        return None
    declared = {each.offset: each for each in known(arguments(gpu, replayer.grid, True)) or () if each.name}
    if declared:
        named = [declared[each.offset] for each in added if each.offset in declared]
        return next((NullMember(each, True) for each in named if isinstance(each.value, Address)), None)
    # A pointer that was loaded may be the real base.
    return NullMember(added[0]._replace(value=Address(0)), len(added) == 1 and not plain[1] & FROM_MEMORY)


def _pairs(involved: Sequence[Argument]) -> list[Argument]:
    """Returns the aligned 8 bytes of unknown type among them, with unsigned values."""
    untyped = [each for each in involved if isinstance(each.value, int) and not is_integer(each.parameter.type)]
    joined = [
        low._replace(size=8, value=int(high.value) << 32 | int(low.value) % (1 << 32))
        for low, high in pairwise(untyped)
        if (low.offset % 8, low.size, high.offset, high.parameter) == (0, 4, low.offset + 4, low.parameter)
    ]
    pairs = [*joined, *(each for each in untyped if each.size == 8)]
    return sorted((each._replace(value=int(each.value) & LONG) for each in pairs), key=lambda each: each.offset)
