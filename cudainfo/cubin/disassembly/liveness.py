"""How many general registers are live at each instruction, by nvdisasm's dataflow analysis."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from weakref import WeakKeyDictionary

from cudainfo.cubin.disassembly import nvdisasm, result_cache
from cudainfo.cubin.disassembly.excerpt import excerpt
from cudainfo.cubin.elf import DAMAGE, DAMAGED, FunctionSymbol
from cudainfo.cubin.image import Cubin
from cudainfo.model import Unavailable

Counts = Mapping[int, int]

_OPTIONS = ("--print-code", "--life-range-mode", "count")
_SECTION_START = re.compile(r"^\s*\.section\s+\.text\.f(\d+),", re.MULTILINE)
# The first column of the table behind the instructions is that of the general registers.
_LINE = re.compile(r"^\s*/\*([0-9a-f]+)\*/.*// \| *(\d*)", re.MULTILINE)
_FIRST_WITHOUT_OLD_FORMAT = 100
_READ_AHEAD = 128 << 10
"""Bytes of code that take nvdisasm as long as starting does."""

_known: WeakKeyDictionary[Cubin, dict[tuple[tuple[str, ...], int], Counts | Unavailable]] = WeakKeyDictionary()


def live_registers(cubin: Cubin, function: FunctionSymbol, is_scanning: bool = False) -> Counts | Unavailable:
    """By PC, for the function's whole section. Padding and other code that nothing leads to is left out.

    While `is_scanning`, asking for a second function reads ahead, so that one nvdisasm run covers several.
    """
    programs = nvdisasm.find()
    if isinstance(programs, Unavailable):
        return programs
    known = _known.setdefault(cubin, {})
    owner = cubin.owner(function)
    if (programs, owner.section) not in known:
        batch = [owner]
        if is_scanning and known:
            position = cubin.functions.index(function)
            later = map(cubin.owner, [*cubin.functions[position:], *cubin.functions[:position]])
            batch = _within_budget([other for other in later if (programs, other.section) not in known])
        for analysed, counts in _analyse(cubin, batch, programs).items():
            known[programs, analysed.section] = counts
    return known[programs, owner.section]


def _within_budget(functions: Sequence[FunctionSymbol]) -> list[FunctionSymbol]:
    batch: list[FunctionSymbol] = []
    size = 0
    for function in dict.fromkeys(functions):
        size += function.size
        if batch and size > _READ_AHEAD:
            break
        batch.append(function)
    return batch


def _analyse(
    cubin: Cubin, owners: list[FunctionSymbol], programs: Sequence[str]
) -> Mapping[FunctionSymbol, Counts | Unavailable]:
    """Returns a result at least for the first function, which is retried alone if the batch fails."""
    found: Mapping[FunctionSymbol, Counts] | Unavailable
    try:
        found = _from_disk_or_tool(cubin, owners, programs)
    except DAMAGE:
        found = DAMAGED
    if not isinstance(found, Unavailable):
        return {owner: {owner.address + offset: n for offset, n in counts.items()} for owner, counts in found.items()}
    return _analyse(cubin, owners[:1], programs) if owners[1:] else {owners[0]: found}


def _from_disk_or_tool(
    cubin: Cubin, owners: list[FunctionSymbol], programs: Sequence[str]
) -> Mapping[FunctionSymbol, Counts] | Unavailable:
    """By offset."""
    keys = {owner: result_cache.key(programs, excerpt(cubin, [owner])) for owner in owners}
    found = {owner: counts for owner, key in keys.items() if (counts := result_cache.LIVE_REGISTERS.load(key))}
    if owners[0] in found:
        return found
    wanted = [owner for owner in owners if owner not in found]
    formats = (False, True) if cubin.elf.sm_version < _FIRST_WITHOUT_OLD_FORMAT else (False,)
    listing = nvdisasm.run(programs, _OPTIONS, *(excerpt(cubin, wanted, is_old) for is_old in formats))
    if isinstance(listing, Unavailable):
        return listing
    _, *parts = _SECTION_START.split(listing)
    for position, text in zip(parts[::2], parts[1::2], strict=True):
        counts = {int(offset, 16): int(count or 0) for offset, count in _LINE.findall(text)}
        if counts and "| GPR" in text:
            found[wanted[int(position)]] = counts
    result_cache.LIVE_REGISTERS.store({keys[owner]: found[owner] for owner in wanted if owner in found})
    return found if owners[0] in found else nvdisasm.printed_no("register counts")
