"""How many general registers are live at each instruction, by nvdisasm's dataflow analysis."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from cudainfo.cubin.disassembly import nvdisasm, result_cache
from cudainfo.cubin.disassembly.excerpt import excerpt
from cudainfo.cubin.elf import DAMAGE, DAMAGED, FunctionSymbol
from cudainfo.cubin.image import Cubin
from cudainfo.model import Unavailable
from cudainfo.support import tools
from cudainfo.support.caching import cached_on_self

Counts = Mapping[int, int]
_Run = Callable[[], Mapping[FunctionSymbol, Counts] | Unavailable]
"""Waits for nvdisasm, and returns the counts by offset of each section's owner."""
_Sections = dict[FunctionSymbol, Counts | Unavailable | _Run]

_OPTIONS = ("--print-code", "--life-range-mode", "narrow")
_SECTION_START = re.compile(r"^\s*\.section\s+\.text\.f(\d+),", re.MULTILINE)
# The table behind the instructions starts with the general registers: their count, and a mark for each from R0 on.
_LINE = re.compile(r"^ */\*([0-9a-f]+)\*/ +(?:@\S+ +)?(CALL)?[^/\n]*// \| *\d* ([^|]*)", re.MULTILINE)
_FIRST_WITHOUT_OLD_FORMAT = 100
_BATCH_BYTES, _MOST_RUNS = 384 << 10, 4
"""So much code takes nvdisasm three times as long as starting does, and about 180 MB."""


def live_registers(cubin: Cubin, function: FunctionSymbol, is_scanning: bool = False) -> Counts | Unavailable:
    """By PC, for the function's whole section. Padding and other code that nothing leads to is left out.

    While `is_scanning`, asking for a second function reads ahead, in several runs of several functions each.
    """
    programs = nvdisasm.find()
    if isinstance(programs, Unavailable):
        return programs
    sections, owner = _sections(cubin, programs), cubin.owner(function)
    if is_scanning and sections and (owner not in sections or callable(sections[owner])):
        _read_ahead(cubin, function, programs, sections)
    if owner not in sections:
        sections |= _start(cubin, [owner], programs)
    while callable(run := sections[owner]):
        batch, found = [other for other, state in sections.items() if state is run], run()
        if isinstance(found, Unavailable) and batch[1:]:
            # Another function of the batch may be the one that nvdisasm refuses.
            for other in batch:
                del sections[other]
            sections |= _start(cubin, [owner], programs)
        else:
            sections |= {other: found if isinstance(found, Unavailable) else _by_pc(other, found) for other in batch}
    return run


@cached_on_self
def _sections(_cubin: Cubin, _programs: tuple[str, ...]) -> _Sections:
    return {}


def _by_pc(owner: FunctionSymbol, found: Mapping[FunctionSymbol, Counts]) -> Counts | Unavailable:
    if owner not in found:
        return nvdisasm.printed_no("register counts")
    return {owner.address + offset: count for offset, count in found[owner].items()}


def _read_ahead(cubin: Cubin, first: FunctionSymbol, programs: Sequence[str], sections: _Sections) -> None:
    position = cubin.functions.index(first)
    owners = dict.fromkeys(map(cubin.owner, [*cubin.functions[position:], *cubin.functions[:position]]))
    batches = _batches([owner for owner in owners if owner not in sections])
    most = min(tools.cores(), _MOST_RUNS)
    while len(set(filter(callable, sections.values()))) < most and (batch := next(batches, None)):
        sections |= _start(cubin, batch, programs)


def _batches(owners: Sequence[FunctionSymbol]) -> Iterator[list[FunctionSymbol]]:
    batch: list[FunctionSymbol] = []
    size = 0
    for owner in owners:
        if batch and size + owner.size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(owner)
        size += owner.size
    yield batch


def _start(cubin: Cubin, owners: Sequence[FunctionSymbol], programs: Sequence[str]) -> _Sections:
    """Takes what the cache has, and starts one run for the rest."""
    formats = (False, True) if cubin.elf.sm_version < _FIRST_WITHOUT_OLD_FORMAT else (False,)
    sections: _Sections = {}
    keys = {}
    for owner in owners:
        try:
            key = result_cache.key(programs, " ".join(_OPTIONS).encode() + excerpt(cubin, [owner]))
        except DAMAGE:
            sections[owner] = DAMAGED
        else:
            if kept := result_cache.LIVE_REGISTERS.load(key):
                sections[owner] = _by_pc(owner, {owner: kept})
            else:
                keys[owner] = key
    if not (wanted := list(keys)):
        return sections
    output = nvdisasm.start(programs, _OPTIONS, *(excerpt(cubin, wanted, is_old) for is_old in formats))

    def run() -> Mapping[FunctionSymbol, Counts] | Unavailable:
        if isinstance(listing := output(), Unavailable):
            return listing
        found = {wanted[position]: counts for position, counts in _parse(listing)}
        result_cache.LIVE_REGISTERS.store({keys[owner]: counts for owner, counts in found.items()})
        return found

    return sections | dict.fromkeys(wanted, run)


def _parse(listing: str) -> Iterator[tuple[int, Counts]]:
    _, *parts = _SECTION_START.split(listing)
    for position, text in zip(parts[::2], parts[1::2], strict=True):
        if (lines := _LINE.findall(text)) and re.search(r"\| +GPR", text):
            # At a call, nvdisasm also marks scratch registers that only other functions of its input use.
            own = max(len(marks.rstrip()) for _, is_call, marks in lines if not is_call)
            yield int(position), {int(offset, 16): len(marks[:own].replace(" ", "")) for offset, _, marks in lines}
