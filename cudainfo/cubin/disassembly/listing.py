"""The text of a function's instructions.

nvdisasm is given the bare code, since it refuses some of the cubins that drivers have loaded.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import accumulate

from cudainfo.cubin.elf import DAMAGE, DAMAGED, FunctionSymbol, Relocation
from cudainfo.cubin.image import Cubin
from cudainfo.model import Unavailable
from cudainfo.sass.instruction import INSTRUCTION_SIZE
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
_Printed = Callable[[], Mapping[int, str] | Unavailable]
"""Waits for a run of nvdisasm, and returns its instructions by the addresses at which it saw them."""
_Runs = dict[FunctionSymbol, tuple[_Printed, int]]
"""For each section, its run and its address there."""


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
    runs = disassemble_ahead(cubin, owners)
    if isinstance(runs, Unavailable):
        return runs
    joined: dict[int, str] = {}
    for owner in owners:
        if isinstance(listing := _listing(cubin, owner, *runs[owner]), Unavailable):
            return listing
        joined |= listing
    return joined


def disassemble_ahead(cubin: Cubin, owners: Sequence[FunctionSymbol]) -> _Runs | Unavailable:
    """Starts nvdisasm on the sections that it has not been given yet, and does not wait for it."""
    # Imported here, so that importing this module costs plain pages nothing.
    from cudainfo.cubin.disassembly import nvdisasm

    programs = nvdisasm.find()
    if isinstance(programs, Unavailable):
        return programs
    runs = _runs(cubin, programs)
    if codes := {owner: bytes(cubin.code(owner)) for owner in owners if owner not in runs}:
        if not all(codes.values()):
            return _NO_CODE
        printed = _start(programs, cubin.elf.sm_version, b"".join(codes.values()))
        starts = accumulate(map(len, codes.values()), initial=_BASE)
        runs |= {owner: (printed, start) for owner, start in zip(codes, starts, strict=False)}
    return runs


@cached_on_self
def _runs(_cubin: Cubin, _programs: tuple[str, ...]) -> _Runs:
    return {}


def _start(programs: tuple[str, ...], version: int, code: bytes) -> _Printed:
    from cudainfo.cubin.disassembly import nvdisasm, result_cache

    # The `a` variant of an architecture has all of the plain one's instructions.
    options = ["--binary", f"SM{version}{'a' if version >= _FIRST_WITH_VARIANTS else ''}", "-base", hex(_BASE)]
    key = result_cache.key(programs, options[1].encode() + code)
    if (kept := result_cache.INSTRUCTIONS.load(key)) is not None:
        return lambda: kept
    output = nvdisasm.start(programs, options, code)

    @cache
    def printed() -> dict[int, str] | Unavailable:
        if isinstance(text := output(), Unavailable):
            return text
        if not (found := {int(pc, 16): " ".join(words.split()) for pc, words in _LINE.findall(text)}):
            return nvdisasm.printed_no("instructions")
        result_cache.INSTRUCTIONS.store({key: found})
        return found

    return printed


@cached_on_self
def _listing(cubin: Cubin, owner: FunctionSymbol, printed: _Printed, start: int) -> dict[int, str] | Unavailable:
    """Moves a section's listing from where nvdisasm saw it to its own address."""
    try:
        # Before the wait for nvdisasm, during which the dump can be overwritten.
        size, relocations = len(cubin.code(owner)), cubin.elf.relocations(owner.section)
    except DAMAGE:
        return DAMAGED
    if isinstance(found := printed(), Unavailable):
        return found
    shift = owner.address - start
    listing = {
        pc + shift: _OWN_ADDRESS.sub(lambda match: hex(int(match[0], 16) + shift), found[pc])
        for pc in range(start, start + size, INSTRUCTION_SIZE)
        if pc in found
    }
    for relocation in relocations:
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
