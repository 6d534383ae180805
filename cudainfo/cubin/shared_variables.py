"""Where a kernel's `__shared__` variables lie."""

from __future__ import annotations

import re

from cudainfo.cubin.elf import DAMAGE, FunctionSymbol
from cudainfo.cubin.image import Cubin
from cudainfo.cubin.names import short_name
from cudainfo.cubin.properties import RESERVED_SHARED_BYTES
from cudainfo.cubin.variables import Variable, objects_in
from cudainfo.support.caching import cached_on_self

_DECLARATION = re.compile(rb"\0\s*(?:\.weak |\.visible )?\.shared \.align (\d+) \.[a-z]+(\d+) ([\w$]+)(?:\[(\d+)\])?;")
_FUNCTION_BODY = re.compile(rb"\0\{\0.*?(?=\0(?:\.\w+ )?\.(?:entry|func)\b|\Z)", re.DOTALL)
_EXTERN = re.compile(rb"\0\.extern \.shared \.align (\d+)")


def shared_variable_at(cubin: Cubin, kernel: FunctionSymbol, offset: int) -> Variable | None:
    """Its name is the one in the source, without the function that declares it."""
    found = next((each for each in shared_variables(cubin, kernel) if 0 <= offset - each.address < each.size), None)
    return found and found._replace(name=source_name(found))


def source_name(variable: Variable) -> str:
    return short_name(variable.name).rpartition("::")[2]


@cached_on_self
def shared_variables(cubin: Cubin, kernel: FunctionSymbol) -> list[Variable]:
    """Empty where the cubin does not tell. Addresses are as the kernel's instructions use them."""
    start = RESERVED_SHARED_BYTES if cubin.elf.sm_version >= 90 else 0
    try:
        if (section := cubin.elf.by_name.get(f".nv.shared.{kernel.name}")) is None:
            return []
        named = objects_in(cubin.elf, {cubin.elf.sections.index(section)})
        if not named:
            return _declared(cubin.elf.read(".nv_debug_ptx_txt"), kernel.name.encode(), start, section.size)
    except DAMAGE:
        return []
    # The linker counts from the end of the reserved part.
    shift = start if min(each.address for each in named) < start else 0
    return [each._replace(address=each.address + shift) for each in named]


def _declared(ptx: bytes, kernel: bytes, start: int, end: int) -> list[Variable]:
    """An optimised build has no such symbols, but with -lineinfo it keeps its PTX.

    ptxas lays out the kernel's own variables in the order of their declarations, then those of the module that it
    uses, then its callees'. The result counts only if it fills the section, which rules out the last and dropped ones.
    """
    header = ptx.find(b".entry " + kernel + b"(")
    if header < 0 or (body := _FUNCTION_BODY.search(ptx, header)) is None:
        return []
    words = set(re.findall(rb"[\w$]+", body[0]))
    first_function = re.search(rb"\0\{\0", ptx)
    outside = ptx[: first_function.start()] if first_function else b""
    declarations = _DECLARATION.findall(body[0]) + [each for each in _DECLARATION.findall(outside) if each[2] in words]
    found, at = [], 0
    for alignment, bits, name, count in declarations:
        at += -at % int(alignment)
        found.append(Variable(name.decode(), start + at, int(bits) // 8 * int(count or 1), False))
        at += found[-1].size
    # Dynamic shared memory starts at the section's end, which is padded for it.
    padding = -at % max(16, *map(int, dynamic)) if (dynamic := _EXTERN.findall(ptx)) else 0
    return found if end - start in (at, at + padding) else []
