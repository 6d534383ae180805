"""Which of an instruction's registers are floating-point numbers, and of which type, by nvdisasm's text."""

from __future__ import annotations

import re
from enum import IntFlag
from functools import lru_cache
from typing import NamedTuple

from cudainfo.sass.statements import Statement, following, is_predicate


class Part(IntFlag):
    """What a register holds. A pair of 16-bit values sets two of these."""

    FLOAT = 2
    DOUBLE_LOW = 4
    DOUBLE_HIGH = 8
    HALF_LOW = 16
    BFLOAT_LOW = 32
    HALF_HIGH = 64
    BFLOAT_HIGH = 128


Typed = list[tuple[str, Part]]


class FloatOperands(NamedTuple):
    results: Typed
    sources: Typed


_HALVES, _BFLOATS = Part.HALF_LOW | Part.HALF_HIGH, Part.BFLOAT_LOW | Part.BFLOAT_HIGH
_LOW, _HIGH = Part.HALF_LOW | Part.BFLOAT_LOW, Part.HALF_HIGH | Part.BFLOAT_HIGH
_PARTS = {
    "F32": [Part.FLOAT],
    "TF32": [Part.FLOAT],
    "F64": [Part.DOUBLE_LOW, Part.DOUBLE_HIGH],
    "F64H": [Part.DOUBLE_HIGH],
    "F16": [_HALVES & _LOW],
    "BF16": [_BFLOATS & _LOW],
    "F16_V2": [_HALVES],
    "BF16_V2": [_BFLOATS],
}
_TYPE = re.compile(r"B?F16(_V2)?|T?F32|F64|U?E\dM\d")
_OPERAND = re.compile(r"[-|]*(U?R\d+)\|?(.*)")
_ON_FLOATS = {"FADD", "FMUL", "FFMA", "FMNMX", "FMNMX3", "FSETP", "FSET", "FCHK"}
_ON_DOUBLES = {"DADD", "DMUL", "DFMA", "DSETP"}
_ON_HALVES = {"HADD2", "HMUL2", "HFMA2", "HMNMX2", "VHMNMX", "HSETP2", "HSET2"}
_ATOMICS = {"RED", "REDG", "ATOM", "ATOMG", "ATOMS"}
_ON_MATRICES = {"HMMA", "QMMA", "OMMA", "DMMA", "HGMMA", "QGMMA"}


@lru_cache(maxsize=1 << 14)
def float_operands(statement: Statement) -> FloatOperands:
    """Moves and selections have no type of their own, and 8-bit floats are left out."""
    name = statement.name.removeprefix("U")
    types = [each for each in statement.modifiers if _TYPE.fullmatch(each)]
    operands = [each for each in statement.operands if not is_predicate(each)]
    if not operands:
        return FloatOperands([], [])
    if name.endswith("MMA"):
        return _of_matrices(statement, types, operands)
    if name in _ATOMICS:
        return _of_atomic(statement, operands)
    made, read = _types(name, statement.modifiers, types, operands)
    has_result = not name.endswith(("SETP", "SETP2", "FCHK"))
    sources = operands[has_result:]
    if name == "F2IP" or any(each.endswith("MERGE_C") for each in statement.modifiers):
        sources = sources[:-1]
    results = _group(operands[0], made, 2 if name.endswith("2") and name[0] == "F" else 1) if has_result else []
    return FloatOperands(results, [each for source in sources for each in _group(source, read)])


def _types(name: str, modifiers: tuple[str, ...], types: list[str], operands: list[str]) -> tuple[str, str]:
    """That of the result, and that of the sources. Either is empty if it is no float."""
    first = next(iter(types), "F32")
    is_mask = name in ("FSET", "HSET2") and "BF" not in modifiers
    if name in _ON_FLOATS or name.removesuffix("2") in _ON_FLOATS:
        return "" if is_mask else "F32", "F32"
    if name in _ON_DOUBLES:
        return "F64", "F64"
    if name in _ON_HALVES:
        kind, registers = "BF16" if "BF16_V2" in types else "F16", list(filter(_OPERAND.fullmatch, operands[1:]))
        # With no register to read, it is how the compiler loads any constant.
        is_constant = not registers and not any("c[" in each for each in operands)
        is_scalar = all(re.search(r"H0_H0|H1_H1", each) for each in operands[1:] if re.search(r"R\d|c\[", each))
        made = "F32" if "F32" in types else kind if is_scalar else f"{kind}_V2"
        return "" if is_mask or is_constant else made, f"{kind}_V2"
    if name in ("MUFU", "FRND"):
        return ("F64H", "F64H") if modifiers[:1] in (("RCP64H",), ("RSQ64H",)) else (first, first)
    if name == "F2F":
        return first, (*types, "F32", "F32")[1]
    if name == "F2FP":
        made, read = (*types, "F32")[:2] if types else ("F16", "F32")
        is_pair = made.endswith("F16") and not ("PACK_AB" in modifiers and operands[1] == "RZ")
        return f"{made}_V2" if is_pair else made, f"{read}_V2" if read.endswith("F16") else read
    return (first, "") if name in ("I2F", "I2FP") else ("", first) if name in ("F2I", "F2IP") else ("", "")


def _group(operand: str, kind: str, count: int = 1) -> Typed:
    """`count` values of that type, or pairs of 16 bits, in the registers from the operand's on."""
    if (match := _OPERAND.fullmatch(operand)) is None or kind not in _PARTS:
        return []
    parts, selector = _PARTS[kind] * count, match[2]
    if "F32" in selector:
        parts = [Part.FLOAT] * (2 if "F32x2" in selector else 1)
    elif halves := set(re.findall(r"H([01])", selector)):
        chosen = (_LOW if "0" in halves else 0) | (_HIGH if "1" in halves else 0)
        parts = [(_BFLOATS if kind.startswith("B") else _HALVES) & chosen]
    return [(following(match[1], at), part) for at, part in enumerate(parts)]


def _of_matrices(statement: Statement, types: list[str], operands: list[str]) -> FloatOperands:
    """A warp shares each matrix evenly among its lanes, and for wgmma four warps do."""
    name, is_group = statement.name, statement.name.endswith("GMMA")
    shapes = (re.fullmatch(r"(\d+)x(\d+)x(\d+)|(16|8)(8)(\d+)", each) for each in statement.modifiers)
    shape = next(filter(None, shapes), None)
    if shape is None or name not in _ON_MATRICES:
        return FloatOperands([], [])
    (m, n, k), lanes = (int(each) for each in shape.groups() if each), 128 if is_group else 32
    summed = "F64" if name == "DMMA" else next(iter(types), "")
    given = summed if name == "DMMA" else (*types, "F16", "F16")[1] if name[0] == "H" else ""

    def matrix(operand: str, kind: str, elements: int) -> Typed:
        is_packed = kind.endswith("F16")
        return _group(operand, f"{kind}_V2" if is_packed else kind, elements // lanes // (1 + is_packed))

    # In wgmma a descriptor stands for B, and for A too unless registers come before it.
    inputs = operands[1:] if not is_group or "desc" not in operands[1] else ["", *operands[1:]]
    a, b, c = (*inputs, "", "", "")[:3]
    dense = m * k // (2 if "SP" in statement.modifiers else 1)
    sources = matrix(a, given, dense) + matrix(b, given, n * k)
    # The first wgmma of a sum ignores what its accumulators held.
    sources += [] if is_group and "!UPT" in statement.operands else matrix(c, summed, m * n)
    return FloatOperands(matrix(operands[0], summed, m * n), sources)


def _of_atomic(statement: Statement, operands: list[str]) -> FloatOperands:
    found = next(filter(None, (re.fullmatch(r"(B?F16|F32|F64)(?:x(\d))?", m) for m in statement.modifiers)), None)
    if found is None:
        return FloatOperands([], [])
    kind, count = found[1], int(found[2] or 1)
    kind, count = (f"{kind}_V2", count // 2) if kind.endswith("F16") else (kind, count)
    return FloatOperands(_group(operands[0], kind, count), _group(operands[-1], kind, count))
