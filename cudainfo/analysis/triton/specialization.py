"""The types and constants that a Triton kernel was compiled for. Triton's key is parsed, never evaluated."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from cudainfo.model import Unavailable

BAD_PYTHON = (SyntaxError, ValueError, RecursionError, MemoryError)
CONSTEXPR = "constexpr"
_DESCRIPTOR_SIZE = 128
_UNASKED_OPTIONS = ("debug", "instrumentation_mode", "fpsan_homomorphic_casts")
"""Triton adds these to every launch."""
_UNREADABLE = Unavailable("this version of Triton writes its kernels' keys in an unknown form")
_STRING_OR_OBJECT = r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")|<[^<>]*>|\w+Function\([^()]*\)"""
_OLD_TYPE = r"\*?k?(?:[iu](?:64|32|16|8|1)|fp(?:64|32|16|8e[45](?:nv|b15|b16|b8)?)|bf16)|none|nvTmaDesc"

Value = int | float | str
"""Text for what is no number."""


class Leaf(NamedTuple):
    """An argument of the Python function, or a part of a tuple or of a tensor descriptor."""

    owner: int
    """The argument's place in the function."""
    path: str
    """Follows the argument's name, as in `[1]` or `.shape[0]`."""
    type: str
    value: Value | None = None
    """Of a constant. None where the specialization does not hold it."""


class Specialization(NamedTuple):
    arity: int
    leaves: list[Leaf]
    options: dict[str, Value]


def from_key(key: str, are_constexpr: Sequence[bool] = ()) -> Specialization | Unavailable:
    """The key is a list with each argument's type and constant value, followed by a dictionary of options.

    Before Triton 3.3 it does not say where the constexpr arguments stand, so that needs `are_constexpr`.
    """
    old = re.match(rf"((?:{_OLD_TYPE})*)([DN1]*)(?=\(\()", key)
    text = re.sub(_STRING_OR_OBJECT, lambda found: found[1] or "...", key[old.end() if old else 0 :])
    try:
        match ast.parse(text.replace("]{", "],{"), mode="eval").body:
            case ast.Tuple([ast.List(entries), ast.Dict() as options]):
                leaves = [leaf for at, entry in enumerate(entries) for leaf in _of_entry(at, entry)]
                return Specialization(len(entries), leaves, _options(options))
            case ast.Tuple([ast.Tuple(constants), ast.Dict() as options]) if old:
                leaves = _of_old_key(re.findall(_OLD_TYPE, old[1]), old[2], constants, are_constexpr)
                return Specialization(len(leaves), leaves, _options(options))
    except BAD_PYTHON:
        pass
    return _UNREADABLE


def _of_entry(owner: int, entry: ast.expr) -> Iterator[Leaf]:
    types, values = _parts(entry).values()
    return leaves_of(owner, types, values)


def _of_old_key(types: list[str], hints: str, constants: list[ast.expr], are_constexpr: Sequence[bool]) -> list[Leaf]:
    """Raises ValueError if the parts do not fit each other."""
    are_constexpr = are_constexpr or [False] * len(types) + [True] * len(constants)
    places = [[at for at, each in enumerate(are_constexpr) if each is wanted] for wanted in (False, True)]
    leaves = [Leaf(at, "", CONSTEXPR, value_of(node)) for at, node in zip(places[1], constants, strict=True)]
    for at, kind, hint in zip(places[0], types, hints, strict=True):
        # Triton 3.1 marks True as 1, but passes it.
        value: Value | None = "None" if kind == "none" else 1 if hint == "1" and kind != "i1" else None
        leaves.append(Leaf(at, "", CONSTEXPR if value else kind, value))
    return sorted(leaves)


def leaves_of(owner: int, types: ast.expr, values: ast.expr | None, path: str = "") -> Iterator[Leaf]:
    """A tuple's types and values are tuples of the same form. Raises ValueError for what is no type."""
    if isinstance(types, ast.Constant) and isinstance(kind := types.value, str):
        yield Leaf(owner, path, kind, value_of(values) if values and kind == CONSTEXPR else None)
        return
    parts = _parts(types)
    inner: list[ast.expr | None] = [*_parts(values).values()] if values else [None] * len(parts)
    for (step, part), value in zip(parts.items(), inner, strict=True):
        yield from leaves_of(owner, part, value, path + step)


def _parts(node: ast.expr) -> dict[str, ast.expr]:
    match node:
        case ast.Tuple(items) | ast.List(items):
            return {f"[{at}]": item for at, item in enumerate(items)}
        case ast.Call(keywords=fields):  # A named tuple
            return {f".{field.arg}": field.value for field in fields}
    raise ValueError("not a tuple")


def _options(node: ast.Dict) -> dict[str, Value]:
    found = {str(value_of(name)): value_of(value) for name, value in zip(node.keys, node.values, strict=True) if name}
    return {name: value for name, value in found.items() if name not in _UNASKED_OPTIONS}


def value_of(node: ast.expr) -> Value:
    match node:
        case ast.Constant(int() | float() | str() as value) if not isinstance(value, bool):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
    return ast.unparse(node)


def size_of(kind: str) -> int | None:
    if kind.startswith(("*", "tensordesc", "nvTmaDesc")):
        return 8 if kind[0] == "*" else _DESCRIPTOR_SIZE
    bits = re.match(r"(?:[iu]|fp|bf)(\d{1,2})", kind)
    return -(-int(bits[1]) // 8) if bits else None


def lowered(leaves: Sequence[Leaf], sizes: Sequence[int]) -> list[Leaf] | None:
    """Returns the leaf that each of the kernel's own parameters holds, or None if their sizes do not fit."""
    found: list[Leaf] = []
    for leaf in leaves:
        if descriptor := re.match(r"tensordesc<(\w+)\[([^]]*)]", leaf.type):
            # Gluon's type goes on with a long layout.
            parts = _descriptor(f"{descriptor[0]}>", descriptor[1], descriptor[2].count(",") + 1, sizes[len(found) :])
            found += (Leaf(leaf.owner, leaf.path + step, kind) for step, kind in parts)
        elif leaf.type != CONSTEXPR:
            found.append(leaf)
    return found if fits([each.type for each in found], sizes) else None


def fits(types: Sequence[str], sizes: Sequence[int]) -> bool:
    """Whether these are the kernel's own parameters. Up to two scratch pointers follow them."""
    return any([*map(size_of, types), *[8] * scratch] == list(sizes) for scratch in range(3))


def _descriptor(kind: str, element: str, rank: int, sizes: Sequence[int]) -> list[tuple[str, str]]:
    """Before sm_90 there is no tensor map, and a pointer, a second shape and strides, and flags take its place."""

    def extents(size_type: str) -> list[tuple[str, str]]:
        named = ("shape", size_type), ("strides", "i64")
        return [(f".{name}[{at}]", each) for name, each in named for at in range(rank)]

    if _DESCRIPTOR_SIZE in sizes[:1]:
        return [("", kind), *extents("i32")]
    flags = zip((".padding", ".round_f32_to_tf32"), takewhile((1).__eq__, sizes[1 + 2 * rank :]), strict=False)
    return [(".base", f"*{element}"), *extents("i64"), *((name, "i1") for name, _ in flags), *extents("i32")]
