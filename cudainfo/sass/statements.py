"""An instruction as nvdisasm prints it, and its operands as expressions."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from cudainfo.sass.opcodes import Space
from cudainfo.sass.values import WORD, Inverse, Rule

LONG = (1 << 64) - 1
_REGISTER = re.compile(r"(U?R)(\d+)")
_PREDICATE = re.compile(r"!?U?P[0-7T]")
_CONSTANT = re.compile(r"c\[(0x\w+)\]\[(?:(U?R(?:\d+|Z))\+?)?(-?0x\w+)?\]")
_RELOCATION = re.compile(r"32@(lo|hi)\((.+?)(?:\+(0x\w+))?\)")
_NOT, _INVERT = Rule(lambda a: a ^ 1, Inverse.XOR), Rule(lambda a: a ^ WORD, Inverse.XOR)
_NEGATE = Rule(lambda a: -a & WORD, Inverse.LINEAR)


class NoRule(Exception):
    """The instruction or one of its operands has a form whose meaning is not known."""


class Computed(NamedTuple):
    rule: Rule
    inputs: tuple[Expression, ...]


class Constant(NamedTuple):
    bank: int
    offset: int
    register: str | None


class SymbolHalf(NamedTuple):
    """Half of the address that a relocation puts into an instruction."""

    name: str
    addend: int
    shift: int


Expression = int | str | Computed | Constant | SymbolHalf
"""A string names a register, a predicate or a special register."""


class Statement(NamedTuple):
    guard: Expression
    name: str
    modifiers: tuple[str, ...]
    operands: tuple[str, ...]


class MemoryOperand(NamedTuple):
    space: Space
    size: int
    address: Expression


def computed(rule: Rule, *inputs: Expression) -> Computed:
    return Computed(rule, inputs)


@lru_cache(maxsize=1 << 14)
def parse(text: str) -> Statement:
    guard: Expression = 1
    if text.startswith("@"):
        predicate, _, text = text[1:].partition(" ")
        guard = source(predicate)
    mnemonic, _, rest = text.replace(".reuse", "").partition(" ")
    name, *modifiers = mnemonic.split(".")
    return Statement(guard, name, tuple(modifiers), tuple(re.findall(r"[^,\s]+", rest)))


@lru_cache(maxsize=1 << 12)
def is_predicate(operand: str) -> bool:
    return bool(_PREDICATE.fullmatch(operand))


@lru_cache(maxsize=1 << 12)
def following(register: str, count: int = 1) -> str:
    """The register `count` after this one. RZ is followed by RZ."""
    if register in ("RZ", "URZ"):
        return register
    if (match := _REGISTER.fullmatch(register)) is None:
        raise NoRule(register)
    return f"{match[1]}{int(match[2]) + count}"


@lru_cache(maxsize=1 << 14)
def source(operand: str, word: int = 0) -> Expression:
    """Parses a source operand. `word` is 1 for the upper half of a 64-bit one."""
    if operand in ("RZ", "URZ", "SRZ", "PT", "UPT", "!PT", "!UPT"):
        return int(operand in ("PT", "UPT"))
    if re.fullmatch(r"-?0x[0-9a-f]+", operand):
        return int(operand, 16) >> 32 * word & WORD
    if operand[0] in "!~" or (operand[0] == "-" and not word):
        return computed({"!": _NOT, "~": _INVERT, "-": _NEGATE}[operand[0]], source(operand[1:], word))
    if match := _CONSTANT.fullmatch(operand):
        register = None if match[2] in (None, "RZ", "URZ") else match[2]
        return Constant(int(match[1], 16), int(match[3] or "0", 16) + 4 * word, register)
    if not word and (match := _RELOCATION.fullmatch(operand)):
        return SymbolHalf(match[2], int(match[3] or "0", 16), 32 if match[1] == "hi" else 0)
    return operand if not word and (is_predicate(operand) or operand.startswith("SR_")) else following(operand, word)


_SPACES = {
    **dict.fromkeys(("LD", "ST", "ATOM"), Space.GENERIC),
    **dict.fromkeys(("LDG", "STG", "ATOMG", "RED", "REDG", "LDGSTS"), Space.GLOBAL),
    **dict.fromkeys(("LDS", "STS", "ATOMS", "LDSM", "STSM", "SYNCS"), Space.SHARED),
    **dict.fromkeys(("LDL", "STL"), Space.LOCAL),
}
_SIZES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "S64": 8, "F64": 8, "TRANS64": 8, "128": 16, "256": 32}


def size_of(statement: Statement) -> int:
    if statement.name in ("LDSM", "STSM"):
        return 16
    return next((_SIZES[modifier] for modifier in statement.modifiers if modifier in _SIZES), 4)


@lru_cache(maxsize=1 << 12)
def memory_operand(statement: Statement, prefers_shared: bool = False) -> MemoryOperand | None:
    """The space, size and address of an access. Of an asynchronous copy, `prefers_shared` picks the destination."""
    brackets = [operand for operand in statement.operands if operand.endswith("]")]
    if (space := _SPACES.get(statement.name)) is None or not brackets:
        return None
    if statement.name in ("LDSM", "STSM") and "4" not in statement.modifiers:
        return None  # Only some lanes give an address.
    if statement.name == "LDGSTS" and prefers_shared:
        space, brackets = Space.SHARED, brackets[:1]
    elif "ZFILL" in statement.modifiers:
        return None  # The address holds a byte count.
    is_wide = space in (Space.GLOBAL, Space.GENERIC)
    try:
        return MemoryOperand(space, size_of(statement), address(brackets[-1], is_wide))
    except (NoRule, ValueError):
        return None


@lru_cache(maxsize=1 << 12)
def address(operand: str, is_wide: bool) -> Expression:
    """Parses an address such as `desc[UR4][R2.64+0x8]` or `[R6.X4+UR4]`."""
    offset, limit = 0, LONG if is_wide else WORD
    words: list[Expression] = []
    factors: list[int] = []
    for term in operand[operand.rindex("[") + 1 : -1].split("+"):
        register, _, suffix = term.partition(".")
        if "R" not in register:
            offset += int(term, 16)
        elif suffix in ("", "64", "U32", "X4", "X8", "X16"):
            halves = 2 if is_wide and suffix != "U32" else 1
            words += (source(register, half) for half in range(halves))
            factors += (int(suffix[1:]) if suffix.startswith("X") else 1 << 32 * half for half in range(halves))
        else:
            raise NoRule(term)
    if factors == [1, 1 << 32]:
        return computed(Rule(lambda low, high: (high << 32) + low + offset & limit), *words)
    if factors == [1]:
        return computed(Rule(lambda number: number + offset & limit), *words)
    return computed(Rule(lambda *numbers: sum(map(int.__mul__, factors, numbers)) + offset & limit), *words)
