"""Names and types a Triton kernel's parameters, and finds the constants that were compiled into it.

Triton passes neither constexprs nor arguments that are 1 or None, flattens tuples, and appends scratch pointers. So a
name counts only where the key or the cache shows which argument a parameter holds, or the numbers leave no choice.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from cudainfo.analysis.code import CodeLocation
from cudainfo.analysis.hierarchy import FinishedGrid, RecordedGrid, ResidentGrid
from cudainfo.analysis.origins import origin_of
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.triton.cache import Entry, entries_of, spelled, tuned_by_inductor
from cudainfo.analysis.triton.source import Function, function_of
from cudainfo.analysis.triton.specialization import CONSTEXPR, Leaf, Specialization, Value, fits, from_key, lowered
from cudainfo.cubin.parameters import Parameter
from cudainfo.cubin.ptx import parameter_types
from cudainfo.model import Unavailable, known
from cudainfo.model.summary.host import Setting

_SCRATCH = ("(global scratch)", "(profile scratch)")
"""Triton 3.3 added the first, and 3.5 the second."""
_C_TYPES = {"fp16": "__half", "bf16": "__nv_bfloat16", "fp32": "float", "fp64": "double", "i1": "bool", "u1": "bool"}
_C_TYPES |= {"fp8e4nv": "__nv_fp8_e4m3", "fp8e5": "__nv_fp8_e5m2", "i8": "signed char", "u8": "unsigned char"}
_C_TYPES |= {"i16": "short", "i32": "int", "i64": "long"}
_C_TYPES |= {"u16": "unsigned short", "u32": "unsigned int", "u64": "unsigned long"}
_PTX_TYPES = {"f32": "fp32", "f64": "fp64", "u32": "i32"}
_NO_CODE = Unavailable("the record does not hold the kernel's code")
_NO_KEY = Unavailable("the record lacks Triton's key for this launch", "it needs stacks, and `kernel[grid](...)`")
_NOT_TUNED = Unavailable("Inductor notes its constants only for the best configuration, and only in its cache")
_MISFIT = Unavailable("the recorded launch does not fit the kernel")
_OTHER_SOURCE = Unavailable("the source does not fit the kernel")
_UNALIGNED = Unavailable("the source does not show which arguments were passed", "`cudainfo run` records that")
_AMBIGUOUS = Unavailable("Triton's cache has the same code for different arguments")
_OTHER_ENTRY = Unavailable("the entry in Triton's cache does not fit the kernel")
_UNNAMED = Unavailable("Triton's cache has names only from version 3.5 on")


class Constant(NamedTuple):
    name: str
    value: Value | Unavailable


class _Launch(NamedTuple):
    specialization: Specialization
    passed: list[Leaf]
    is_likely: bool


class Signature(NamedTuple):
    parameters: list[Parameter]
    constants: list[Constant] | Unavailable
    function: Function | Unavailable
    names: list[str | None]
    """Of the Python function's arguments. Empty if their number is not known."""
    problem: Unavailable
    """Why a name is missing."""
    type_problem: Unavailable
    is_likely: bool
    """Whether it rests on a launch that is only likely to be the grid's."""
    is_signless: bool
    """Whether the integers' types are the IR's, and so may be unsigned."""


def signature(gpu: Snapshot, grid: ResidentGrid, kernel: CodeLocation | None, each: Sequence[Parameter]) -> Signature:
    """Without `kernel`, as for a launch that is only recorded, the key gives just the types."""
    sizes = [parameter.size for parameter in each]
    source = function_of(gpu, kernel) if kernel else _NO_CODE
    function = known(source)
    cached = entries_of(kernel.cubin, kernel.function, function and function.name) if kernel else _NO_CODE
    entries = [entry for entry in known(cached) or () if fits(entry.types, sizes)]
    launch = _launch(gpu, grid, function, sizes, entries)
    if found := known(launch):
        entries = [entry for entry in entries if _are_alike(entry, found.passed)]
    names = _agreed(entry.names or [] for entry in entries) or (_from_dwarf(kernel, sizes) if kernel else [])
    if function and not _is_source_of(function, found, names):
        source, function = _OTHER_SOURCE, None

    declared = _declared(function, found, names)
    if isinstance(launch, Unavailable):
        types = _agreed(entry.types for entry in entries)
        names = names or _by_count(function, len(types) if entries else len(sizes) - len(_SCRATCH))
        own = len(names or types) or None
        constants = _left_out(function, names, launch) if function else launch
    else:
        types, own = [leaf.type for leaf in launch.passed], len(launch.passed)
        names = [_name(leaf, declared, name) for leaf, name in zip_longest(launch.passed, names[:own])]
        tuned = tuned_by_inductor(function.path, entries) if function and function.specialization else {}
        constants = _constants(launch.specialization, declared, tuned)
    return Signature(
        _typed(kernel, each, names, types, own, is_signless=not found),
        constants,
        source,
        declared,
        *_problems(source, cached, entries),
        is_likely=bool(found and found.is_likely),
        is_signless=not found,
    )


def configuration(key: str, of_grid: Signature | None) -> list[Setting] | Unavailable:
    """The constants and options of one launch."""
    function, names = (known(of_grid.function), of_grid.names) if of_grid else (None, [])
    if isinstance(found := from_key(key, function.are_constexpr if function else ()), Unavailable):
        return found
    pairs = [*_constants(found, function.arguments if function else names, {}), *found.options.items()]
    return [Setting(name, value if isinstance(value, int) else str(value)) for name, value in pairs]


def _launch(
    gpu: Snapshot, grid: ResidentGrid, function: Function | None, sizes: Sequence[int], entries: Sequence[Entry]
) -> _Launch | Unavailable:
    found: Specialization | Unavailable | None = function and function.specialization
    is_likely = False
    if found is None:
        key, is_likely = _key(gpu, grid)
        found = from_key(key, function.are_constexpr if function else ()) if isinstance(key, str) else key
    if isinstance(found, Unavailable):
        return found
    if (passed := lowered(found.leaves, sizes)) is None:
        return _MISFIT
    if is_likely and entries and not any(_are_alike(entry, passed) for entry in entries):
        return _MISFIT
    return _Launch(found, passed, is_likely)


def _key(gpu: Snapshot, grid: ResidentGrid) -> tuple[str | Unavailable, bool]:
    """Returns the key of the grid's launch, and whether that launch is only likely to be its own."""
    if isinstance(gpu.recorded, Unavailable):
        return gpu.recorded, False
    if isinstance(grid, RecordedGrid):
        return ((isinstance(grid, FinishedGrid) and grid.capture) or grid.launch).configuration or _NO_KEY, False
    origin = origin_of(gpu.recorded, grid)
    return origin.configuration or _NO_KEY, origin.assumption is not None


def _problems(
    source: Function | Unavailable, cached: list[Entry] | Unavailable, entries: Sequence[Entry]
) -> tuple[Unavailable, Unavailable]:
    """Returns why a name would be missing, and why a type would."""
    for_types = cached if isinstance(cached, Unavailable) else _AMBIGUOUS if entries else _OTHER_ENTRY
    for_names = _UNNAMED if entries and not any(entry.names for entry in entries) else for_types
    in_source = source if isinstance(source, Unavailable) else _UNALIGNED
    both = ", and ".join(dict.fromkeys((in_source.reason, for_names.reason)))
    return Unavailable(both, remedy=in_source.remedy or for_names.remedy), for_types


def _are_alike(entry: Entry, passed: Sequence[Leaf]) -> bool:
    def signless(kind: str) -> str:
        return "descriptor" if kind.startswith(("tensordesc", "nvTma")) else re.sub(r"^(\*?)k?[iu]?", r"\1", kind)

    return list(map(signless, entry.types)) == [signless(leaf.type) for leaf in passed]


def _agreed(readings: Iterable[Sequence[str]]) -> list[str | None]:
    """What all say of each parameter. Entries of the same code can differ, as in fp16 and bf16 for a copy."""
    distinct = set(map(tuple, readings))
    if len(set(map(len, distinct))) != 1:
        return []
    return [column[0] if len(set(column)) == 1 else None for column in zip(*distinct, strict=True)]


def _from_dwarf(kernel: CodeLocation, sizes: Sequence[int]) -> list[str | None]:
    """From Triton 3.7 on, LLVM_EXTRACT_DI_LOCAL_VARIABLES puts the names into the cubin. Its types are only rough."""
    if ".debug_info" not in kernel.cubin.elf.by_name:
        return []
    from cudainfo.cubin.dwarf.members import members

    described = [each for parameter in members(kernel.cubin.elf, kernel.function.name) or () for each in parameter]
    is_whole = [each.size for each in described] == list(sizes[: -len(_SCRATCH)])
    return [*spelled([each.name for each in described])] if is_whole else []


def _stem(name: str) -> str:
    return re.split(r"[ .[]", name)[0]


def _is_source_of(function: Function, launch: _Launch | None, names: Sequence[str | None]) -> bool:
    """`names` are the cache's."""
    if launch is None:
        stems = list(dict.fromkeys(_stem(name) for name in names if name))
        return stems == [each for each in function.arguments if each in stems]
    if launch.specialization.arity != len(function.arguments):
        return False
    return all(
        not function.are_constexpr[leaf.owner] and (not name or _stem(name) == function.arguments[leaf.owner])
        for leaf, name in zip_longest(launch.passed, names[: len(launch.passed)])
    )


def _declared(function: Function | None, launch: _Launch | None, names: Sequence[str | None]) -> list[str | None]:
    if function or not launch:
        return [*function.arguments] if function else []
    by_owner = {leaf.owner: _stem(name) for leaf, name in zip(launch.passed, names, strict=False) if name}
    return [by_owner.get(at) for at in range(launch.specialization.arity)]


def _name(leaf: Leaf, declared: Sequence[str | None], cached: str | None) -> str | None:
    """From Triton 3.6 on, the key has lost a named tuple's fields, which the cache has from 3.7 on."""
    if cached and "." in cached and leaf.path.startswith("["):
        return cached
    return name + leaf.path if (name := declared[leaf.owner]) else None


def _by_count(function: Function | None, count: int) -> list[str | None]:
    """If no argument takes several parameters, and there are as many of both, then none was left out."""
    if function is None:
        return []
    plain = [
        name for name, is_constant in zip(function.arguments, function.are_constexpr, strict=True) if not is_constant
    ]
    return [*plain] if len(plain) == count and function.scalars.issuperset(plain) else []


def _constants(special: Specialization, declared: Sequence[str | None], tuned: dict[str, object]) -> list[Constant]:
    constants = []
    for leaf in (each for each in special.leaves if each.type == CONSTEXPR):
        name = (len(declared) == special.arity and declared[leaf.owner]) or f"argument {leaf.owner}"
        best = tuned.get(name)
        value = leaf.value if leaf.value is not None else best if isinstance(best, int) else _NOT_TUNED
        constants.append(Constant(name + leaf.path, value))
    return constants


def _left_out(function: Function, names: Sequence[str | None], why: Unavailable) -> list[Constant]:
    """The arguments that are known not to be passed."""
    stems = {_stem(name) for name in names if name} if names and all(names) else set(function.arguments)
    pairs = zip(function.arguments, function.are_constexpr, strict=True)
    return [Constant(name, why) for name, is_constexpr in pairs if is_constexpr or name not in stems]


def _typed(
    kernel: CodeLocation | None,
    each: Sequence[Parameter],
    names: Sequence[str | None],
    types: Sequence[str | None],
    own: int | None,
    is_signless: bool,
) -> list[Parameter]:
    """`own` is how many are not scratch pointers. The cubin alone shows the pointers, and its PTX the floats."""
    in_ptx, found = parameter_types(kernel.cubin, kernel.function) if kernel else {}, []
    for at, parameter in enumerate(each):
        if own is not None and at >= own:
            found.append(parameter._replace(name=_SCRATCH[at - own], type="void *", spelled="*i8"))
            continue
        kind = (types[at] if types else None) or _PTX_TYPES.get(in_ptx.get(at, ""))
        plain = _C_TYPES.get((kind or "").lstrip("*k"))
        if parameter.is_global_pointer or (kind or "").startswith("*"):
            # Bytes of unknown sign are better read as their tensor's type.
            plain = f"{plain if plain and not (is_signless and kind == '*i8') else 'void'} *"
        found.append(parameter._replace(name=names[at] if names else None, type=plain, spelled=kind))
    return found
