"""The text of a function's instructions.

nvdisasm is given the bare code, since it refuses some of the cubins that drivers have loaded.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import accumulate
from threading import Thread

from cudainfo.cubin.elf import DAMAGE, DAMAGED, FunctionSymbol, Relocation
from cudainfo.cubin.image import Cubin
from cudainfo.model import Unavailable
from cudainfo.sass.instruction import INSTRUCTION_SIZE
from cudainfo.support import hosting
from cudainfo.support.caching import cached_on_self

_LINE = re.compile(r"^\s*/\*([0-9a-f]+)\*/\s+(.*?)\s*;", re.MULTILINE)
_LAST_NUMBER = re.compile(r"-?0x[0-9a-f]+$")
_CALL = re.compile(r"\bCALL\.")
_HALVES = {56: "32@lo", 57: "32@hi", 62: "32@lo", 63: "32@hi"}
"""R_CUDA_ABS32_LO_32 and _HI_32, and the same for function descriptors."""
_FIRST_WITH_VARIANTS = 90
_BASE = 0x5A5A00000000
"""Code is always disassembled here, so that the cached text serves wherever the code is loaded."""
_OWN_ADDRESS = re.compile(r"(?<!-)\b0x5a5[9a][0-9a-f]{8}$")
_NO_CODE = Unavailable("the module's image holds no code for the function")


def instructions(cubin: Cubin, function: FunctionSymbol) -> Mapping[int, str] | Unavailable:
    """By PC and in address order, such as `@P0 LDG.E R2, desc[UR4][R2.64]`. Branch targets are PCs too.

    The PCs of a function that is not loaded count from its section's start.
    """
    from cudainfo.cubin.disassembly import nvdisasm

    return _of_function(cubin, function, nvdisasm.find())


@cached_on_self
def _of_function(cubin: Cubin, function: FunctionSymbol, _programs: object) -> Mapping[int, str] | Unavailable:
    found = instructions_of_all(cubin, (cubin.owner(function),)) if cubin.code(function) else _NO_CODE
    if isinstance(found, Unavailable):
        return found
    return {pc: text for pc, text in found.items() if 0 <= pc - function.address < function.size}


def instructions_of_all(cubin: Cubin, owners: Sequence[FunctionSymbol]) -> Mapping[int, str] | Unavailable:
    """Of several sections, each named by the function that owns it. Those not seen before share one run of nvdisasm."""
    while threads := _threads(cubin):
        threads.pop().join()
    return _joined(cubin, owners)


def disassemble_ahead(cubin: Cubin, owners: Sequence[FunctionSymbol]) -> None:
    """Not inside gdb, whose signals must come to its own thread."""
    if hosting.session is None:
        _threads(cubin).append(thread := Thread(target=_joined, args=(cubin, owners), daemon=True))
        thread.start()


@cached_on_self
def _threads(_cubin: Cubin) -> list[Thread]:
    return []


def _joined(cubin: Cubin, owners: Sequence[FunctionSymbol]) -> Mapping[int, str] | Unavailable:
    # Imported here, so that importing this module costs plain pages nothing.
    from cudainfo.cubin.disassembly import nvdisasm

    programs = nvdisasm.find()
    if isinstance(programs, Unavailable):
        return programs
    listings = _listings(cubin, programs)
    if new := [owner for owner in owners if owner not in listings]:
        found = _disassemble(cubin, new, programs)
        listings.update(dict.fromkeys(new, found) if isinstance(found, Unavailable) else zip(new, found, strict=True))
    joined: dict[int, str] = {}
    for listing in map(listings.__getitem__, owners):
        if isinstance(listing, Unavailable):
            return listing
        joined |= listing
    return joined


@cached_on_self
def _listings(_cubin: Cubin, _programs: tuple[str, ...]) -> dict[FunctionSymbol, dict[int, str] | Unavailable]:
    return {}


def _disassemble(
    cubin: Cubin, owners: list[FunctionSymbol], programs: tuple[str, ...]
) -> list[dict[int, str]] | Unavailable:
    from cudainfo.cubin.disassembly import nvdisasm, result_cache

    codes = [bytes(cubin.code(owner)) for owner in owners]
    if not all(codes):
        return _NO_CODE
    version = cubin.elf.sm_version
    # The `a` variant of an architecture has all of the plain one's instructions.
    options = ["--binary", f"SM{version}{'a' if version >= _FIRST_WITH_VARIANTS else ''}", "-base", hex(_BASE)]
    key = result_cache.key(programs, b"".join((options[1].encode(), *codes)))
    if (found := result_cache.INSTRUCTIONS.load(key)) is None:
        printed = nvdisasm.run(programs, options, b"".join(codes))
        if isinstance(printed, Unavailable):
            return printed
        if not (found := {int(pc, 16): " ".join(text.split()) for pc, text in _LINE.findall(printed)}):
            return nvdisasm.printed_no("instructions")
        result_cache.INSTRUCTIONS.store({key: found})
    starts = accumulate(map(len, codes), initial=_BASE)
    try:
        return [_placed(cubin, owner, found, start) for owner, start in zip(owners, starts, strict=False)]
    except DAMAGE:
        return DAMAGED


def _placed(cubin: Cubin, owner: FunctionSymbol, found: Mapping[int, str], start: int) -> dict[int, str]:
    """Moves a section's listing from where nvdisasm saw it to its own address."""
    shift = owner.address - start
    listing = {
        pc + shift: _OWN_ADDRESS.sub(lambda match: hex(int(match[0], 16) + shift), found[pc])
        for pc in range(start, start + len(cubin.code(owner)), INSTRUCTION_SIZE)
        if pc in found
    }
    for relocation in cubin.elf.relocations(owner.section):
        if (pc := owner.address + relocation.offset) in listing:
            listing[pc] = _named(listing[pc], relocation)
    return listing


def _named(text: str, relocation: Relocation) -> str:
    """The address in a relocated instruction is not the one that the GPU has, so the symbol takes its place."""
    name = "".join(character if character.isprintable() else "?" for character in relocation.name)
    target = f"{name}+{relocation.addend:#x}" if relocation.addend else name
    if _CALL.search(text):
        return _LAST_NUMBER.sub(lambda _: target, text)
    if relocation.type in _HALVES:
        return _LAST_NUMBER.sub(lambda _: f"{_HALVES[relocation.type]}({target})", text)
    return text
