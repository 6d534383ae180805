"""A kernel's parameters: where they lie, and their names and types as far as the cubin tells."""

from __future__ import annotations

import re
import struct
from collections.abc import Sequence
from typing import NamedTuple

from cudainfo.cubin.elf import DAMAGE, DAMAGED, FunctionSymbol
from cudainfo.cubin.image import EIATTR_KPARAM_INFO, Cubin, attributes, is_global_pointer
from cudainfo.cubin.names import full_name
from cudainfo.model import Unavailable
from cudainfo.support.caching import cached_on_self

_EIATTR_PARAM_CBANK, _EIATTR_KPARAM_INFO_V2 = 0x0A, 0x45


class Parameter(NamedTuple):
    number: int
    offset: int
    size: int
    type: str | None
    """In C."""
    is_global_pointer: bool = False
    name: str | None = None
    """Only a Triton kernel's has one. Those of CUDA C++ are in the DWARF."""
    spelled: str | None = None
    """The type as Triton writes it."""


class Parameters(NamedTuple):
    start: int
    """Their offset in constant bank 0."""
    size: int
    each: list[Parameter]


@cached_on_self
def parameters(cubin: Cubin, kernel: FunctionSymbol) -> Parameters | Unavailable:
    start, size, places, pointers = 0, 0, [], {}
    try:
        for attribute, entry in attributes(cubin, f".nv.info.{kernel.name}"):
            if attribute == _EIATTR_PARAM_CBANK:
                start, size = struct.unpack_from("<HH", entry, 8)
            elif attribute in (EIATTR_KPARAM_INFO, _EIATTR_KPARAM_INFO_V2):
                number, offset, packed = struct.unpack_from("<HHI", entry, 8)
                # Kernels with over 4 KB of parameters use the second form.
                places.append((number, offset, packed >> 18 if attribute == EIATTR_KPARAM_INFO else packed & 0xFFFF))
                pointers[number] = attribute == EIATTR_KPARAM_INFO and is_global_pointer(entry)
    except DAMAGE:
        return DAMAGED
    each = (found._replace(is_global_pointer=pointers[found.number]) for found in typed(kernel.name, sorted(places)))
    return Parameters(start, size, list(each))


def typed(symbol: str, places: Sequence[tuple[int, int, int]]) -> list[Parameter]:
    """Each place is a number, an offset and a size."""
    types = parameter_types(full_name(symbol))
    named = types if len(types) == len(places) else [None] * len(places)
    return [Parameter(*place, kind) for place, kind in zip(places, named, strict=True)]


def parameter_types(signature: str) -> list[str]:
    """From a demangled signature, with `float const*` spelled `const float *`."""
    types, depth, end = [], 0, len(signature) - 1
    for at in range(end, -1, -1) if signature.endswith(")") else ():
        depth += (signature[at] in ")]>}") - (signature[at] in "([<{")
        if depth == 0 or (depth == 1 and signature[at] == ","):
            types.append(signature[at + 1 : end].strip())
            end = at
        if depth == 0:
            break
    in_order = (re.sub(r"^([^*]+) const(\*+)$", r"const \1\2", kind) for kind in reversed(types) if kind)
    return [re.sub(r"(?<![*\s])(\*+)$", r" \1", kind) for kind in in_order]
