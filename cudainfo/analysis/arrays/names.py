"""Finds a shared variable, a kernel's pointer argument or a module's variable by its name, without a debugger."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from typing import NamedTuple

from cudainfo.analysis.arguments import Argument, arguments, triton_signature
from cudainfo.analysis.coordinates import Coordinates, find_lane
from cudainfo.analysis.hierarchy import ResidentGrid
from cudainfo.analysis.memory.expressions import Pointer
from cudainfo.analysis.memory.value_types import Type, declared_type, tensor_type, vector_length
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.dwarf.declarations import declaration
from cudainfo.cubin.elf import Elf
from cudainfo.cubin.names import short_name
from cudainfo.cubin.shared_variables import shared_variables, source_name
from cudainfo.cubin.variables import Variable, variables
from cudainfo.errors import Unavailable, UsageError
from cudainfo.model import Address, known

_MOST_LISTED = 20
_NAME = r"[A-Za-z_]\w*(?:(?:\.|::)\w+|\[\d+\])*?"
_NUMBER = r"0x[0-9a-fA-F]{1,16}|[0-9]{1,18}"
_OPERAND = rf"&(?P<indexed>{_NAME})\[(?P<index>{_NUMBER})\]|&?(?P<name>{_NAME})(?:\+(?P<added>{_NUMBER}))?"


class Operand(NamedTuple):
    name: str
    element: int = 0


class Named(NamedTuple):
    name: str
    is_shared: bool
    describe: Callable[[], Pointer]
    """It may read DWARF, which is slow."""
    is_argument: bool = False


def parse_operand(text: str) -> Operand | None:
    """Takes `name`, `name + 4` and `&name[4]`."""
    if (match := re.fullmatch(_OPERAND, re.sub(r"\s*([][&+])\s*", r"\1", text))) is None:
        return None
    index = match["index"] or match["added"] or "0"
    return Operand(match["indexed"] or match["name"], int(index, 16 if "x" in index else 10))


def look_up(gpu: Snapshot, place: Coordinates, operand: Operand, kind: Type | None) -> tuple[Pointer, bool] | None:
    """Returns the pointer and whether it is to shared memory. `kind` is for an index where no type is declared."""
    grid = _grid(gpu, place)
    found = [each for each in _of_kernel(gpu, grid) if each.name == operand.name]
    found = found or [each for each in _of_modules(gpu, grid) if f"::{each.name}".endswith(f"::{operand.name}")]
    if not found:
        return None
    pointer, *others = (each.describe() for each in found)
    if addresses := sorted(set(others) - {pointer}):
        listed = ", ".join(map(hex, (pointer, *addresses)))
        raise UsageError(f"Several variables are named {operand.name}", f"give the address of one: {listed}")
    if is_argument := found[0].is_argument:
        pointer.holder = gpu.addresses.holder(int(pointer), grid)
    if not operand.element:
        return pointer, found[0].is_shared
    kind = kind or tensor_type(pointer.holder and pointer.holder.tensor)
    if (step := pointer.step or (kind and kind.size)) is None:
        raise UsageError(f"The type of {operand.name} is not known, so an index into it has no size", "add --type")
    moved = Pointer(pointer + operand.element * step)
    moved.type, moved.step = pointer.type, pointer.step
    moved.holder = gpu.addresses.holder(int(moved), grid) if is_argument else None
    if pointer.size is not None:
        moved.size = pointer.size - operand.element * step
        if moved.size <= 0:
            raise UsageError(f"{operand.name} has no element {operand.element:,}", f"it has {pointer.size // step:,}")
    return moved, found[0].is_shared


def kernel_names(gpu: Snapshot, place: Coordinates) -> list[str]:
    names = dict.fromkeys(each.name for each in _of_kernel(gpu, _grid(gpu, place)))
    found = [name for name in names if parse_operand(name)]
    return found[:_MOST_LISTED]


def is_tritons_argument(gpu: Snapshot, text: str) -> bool:
    """Whether it names an argument of the Triton kernel that has the focus, or an element of one."""
    if not (operand := parse_operand(text)) or not (gpu.focus_warp and gpu.triton_in_focus):
        return False
    found = triton_signature(gpu, gpu.focus_warp.block.grid)
    return bool(found and {operand.name, operand.name.rpartition("[")[0]} & {each.name for each in found.parameters})


def not_in_triton_kernel(gpu: Snapshot, place: Coordinates, text: str) -> UsageError | None:
    """The error for a name that was not found, if the kernel is Triton's."""
    operand = parse_operand(text)
    grid = _grid(gpu, place) if operand else None
    if not (operand and grid and (found := triton_signature(gpu, grid))):
        return None
    offered = f"the kernel's pointers are {', '.join(kernel_names(gpu, place)) or 'null'}"
    if operand.name in {each.name for each in (*found.parameters, *(known(found.constants) or ()))}:
        return UsageError(f"{operand.name} is no pointer to memory", "`cudainfo arguments` shows its value")
    if all(each.name for each in found.parameters):
        return UsageError(f"The Triton kernel has no pointer argument {operand.name}", offered)
    return UsageError(f"The arguments' names are not known, because {found.problem.reason}", offered)


def _grid(gpu: Snapshot, place: Coordinates) -> ResidentGrid | None:
    """After a fault, a grid can outlast all of its warps."""
    if gpu.warps or place.block is not None:
        return find_lane(gpu, place)[0].block.grid
    return next((g for g in gpu.grids if place.grid in (None, g.raw.id) and place.device in (None, g.raw.device)), None)


def _of_kernel(gpu: Snapshot, grid: ResidentGrid | None) -> Iterator[Named]:
    if grid is None or isinstance(kernel := gpu.kernel(grid), Unavailable):
        return
    for variable in sorted(shared_variables(kernel.cubin, kernel.function), key=lambda each: each.address):
        yield Named(source_name(variable), True, partial(_variable, kernel.cubin.elf, variable))
    for argument in known(arguments(gpu, grid, True)) or ():
        is_unused_scratch = not argument.value and (argument.name or "").startswith("(")
        if isinstance(argument.value, Address) and not is_unused_scratch:
            numbered = f"arg{argument.parameter.number}" if argument.is_whole else None
            for name in filter(None, (argument.name, numbered)):
                yield Named(name, False, partial(_argument, argument), is_argument=True)


def _of_modules(gpu: Snapshot, grid: ResidentGrid | None) -> Iterator[Named]:
    for _, cubin in gpu.code.cubins(grid.raw.device if grid else None):
        for variable in variables(cubin.elf):
            yield Named(short_name(variable.name), False, partial(_variable, cubin.elf, variable))


def _variable(elf: Elf, variable: Variable) -> Pointer:
    pointer = Pointer(variable.address)
    pointer.size = variable.size
    if (declared := declaration(elf, variable.name)) is None or not prod(declared.dimensions):
        return pointer
    pointer.type, pointer.dimensions = declared_type(declared.element), declared.dimensions
    pointer.step = variable.size // prod(declared.dimensions[:1])
    return pointer


def _argument(argument: Argument) -> Pointer:
    pointer = Pointer(argument.value)
    # The mangled name has no typedefs.
    spelled = (argument.is_whole and argument.parameter.type) or argument.type or ""
    element = re.sub(r"[*&]\s*$", "", spelled)
    pointer.type = declared_type(element) if element != spelled else None
    pointer.step = pointer.type and pointer.type.size * vector_length(element)
    return pointer
