"""The text of a function's instructions.

nvdisasm is given the bare code, since it refuses some of the cubins that drivers have loaded.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from cudainfo.cubin.elf import DAMAGE, DAMAGED, FunctionSymbol, Relocation
from cudainfo.cubin.image import Cubin
from cudainfo.model import Unavailable
from cudainfo.support.caching import cached_on_self

_LINE = re.compile(r"^\s*/\*([0-9a-f]+)\*/\s+(.*?)\s*;", re.MULTILINE)
_LAST_NUMBER = re.compile(r"-?0x[0-9a-f]+$")
_CALL = re.compile(r"\bCALL\.")
_HALVES = {56: "32@lo", 57: "32@hi", 62: "32@lo", 63: "32@hi"}
"""R_CUDA_ABS32_LO_32 and _HI_32, and the same for function descriptors."""
_FIRST_WITH_VARIANTS = 90


def instructions(cubin: Cubin, function: FunctionSymbol) -> Mapping[int, str] | Unavailable:
    """By PC and in address order, such as `@P0 LDG.E R2, desc[UR4][R2.64]`. Branch targets are PCs too.

    The PCs of a function that is not loaded count from its section's start.
    """
    # Imported here, so that importing this module costs plain pages nothing.
    from cudainfo.cubin.disassembly import nvdisasm

    programs = nvdisasm.find()
    return programs if isinstance(programs, Unavailable) else _instructions(cubin, function, programs)


@cached_on_self
def _instructions(cubin: Cubin, function: FunctionSymbol, programs: tuple[str, ...]) -> Mapping[int, str] | Unavailable:
    from cudainfo.cubin.disassembly import nvdisasm

    code = cubin.code(function)
    if not code:
        return Unavailable("the module's image holds no code for the function")
    version = cubin.elf.sm_version
    # The `a` variant of an architecture has all of the plain one's instructions.
    variant = "a" if version >= _FIRST_WITH_VARIANTS else ""
    options = ["--binary", f"SM{version}{variant}", "-base", hex(function.address)]
    listing = nvdisasm.run(programs, options, bytes(code))
    if isinstance(listing, Unavailable):
        return listing
    found = {int(pc, 16): " ".join(text.split()) for pc, text in _LINE.findall(listing)}
    if not found:
        return nvdisasm.printed_no("instructions")
    try:
        relocations = cubin.elf.relocations(function.section)
    except DAMAGE:
        return DAMAGED
    start = cubin.owner(function).address
    for relocation in relocations:
        if start + relocation.offset in found:
            found[start + relocation.offset] = _named(found[start + relocation.offset], relocation)
    return found


def _named(text: str, relocation: Relocation) -> str:
    """The address in a relocated instruction is not the one that the GPU has, so the symbol takes its place."""
    name = "".join(character if character.isprintable() else "?" for character in relocation.name)
    target = f"{name}+{relocation.addend:#x}" if relocation.addend else name
    if _CALL.search(text):
        return _LAST_NUMBER.sub(lambda _: target, text)
    if relocation.type in _HALVES:
        return _LAST_NUMBER.sub(lambda _: f"{_HALVES[relocation.type]}({target})", text)
    return text
