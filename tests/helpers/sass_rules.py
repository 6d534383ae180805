"""What instructions compute within one lane, where the product's replay has no rule: chiefly floating point."""

import math
import operator
import struct
from functools import cache

from cudainfo.sass import semantics
from cudainfo.sass.statements import NoRule, computed, following, source
from cudainfo.sass.values import SELECT, WORD, Rule

_FLOATS = {32: struct.Struct("<f"), 16: struct.Struct("<e")}
_INTEGRAL = {"TRUNC": math.trunc, "FLOOR": math.floor, "CEIL": math.ceil}
_FUNCTIONS = {
    "RCP": lambda x: 1 / x if x else math.copysign(math.inf, x),
    "RSQ": lambda x: x**-0.5 if x > 0 else math.nan if x else math.copysign(math.inf, x),
    "SQRT": lambda x: math.sqrt(x) if x >= 0 else math.nan,
    "EX2": lambda x: 2.0 ** min(x, 200),
    "LG2": lambda x: math.log2(x) if x > 0 else math.nan if x else -math.inf,
    "TANH": math.tanh,
}
_ROUNDED = "FTZ SAT RM RP RZ"
_MODIFIERS = {
    **dict.fromkeys(("FADD", "FMUL", "FFMA"), _ROUNDED),
    **dict.fromkeys(("I2F", "I2FP"), "F32 S32 U32 S64 U64 RM RP RZ"),
    **dict.fromkeys(("F2I", "FRND"), "FTZ NTZ U32 S64 U64 TRUNC FLOOR CEIL"),
    **dict.fromkeys(("FSEL", "FMNMX", "FCHK", "P2R", "R2P"), "FTZ"),
    **dict.fromkeys(("F2F", "F2FP", "HADD2"), "F16 F32 PACK_AB"),
    "MUFU": " ".join(_FUNCTIONS),
    "FLO": "U32 SH",
}


def signed(number, bits=32):
    return number - (number >> bits - 1 << bits)


def to_float(bits, width=32):
    return _FLOATS[width].unpack(bits.to_bytes(width // 8, "little"))[0]


def to_bits(number, modifiers=(), width=32):
    if "SAT" in modifiers:
        number = min(number, 1.0) if number > 0 else 0.0
    if math.isnan(number):
        return (1 << width - 1) - 1
    try:
        bits = int.from_bytes(_FLOATS[width].pack(number), "little")
    except OverflowError:
        bits = to_bits(number * math.inf, width=width)
    if "RZ" in modifiers or ("RP" if number < 0 else "RM") in modifiers:
        bits -= abs(to_float(bits)) > abs(number)
    elif "RP" in modifiers or "RM" in modifiers:
        bits += abs(to_float(bits)) < abs(number)
    return _flushed(bits) if "FTZ" in modifiers else bits


def _flushed(bits):
    return bits if bits & 0x7F800000 else bits & 1 << 31


def _sum(a, b):
    """Rounded to odd, so that rounding it again to 32 bits gives what one rounding would."""
    total = a + b
    error = math.fsum((a, b, -total)) if math.isfinite(total) else 0
    is_even = error and total / math.ulp(total) % 2 == 0
    return math.nextafter(total, error * math.inf) if is_even else total


def _operand(text):
    """The bits of a floating-point operand."""
    if text.lstrip("+-")[0] in "0123456789IQ":
        return to_bits(float(text.replace("QNAN", "nan")))
    if text[0] == "-":
        return computed(Rule(lambda a: a ^ 1 << 31), _operand(text[1:]))
    return computed(Rule(lambda a: a & WORD >> 1), source(text.strip("|"))) if text[0] == "|" else source(text)


@cache
def assignments(statement):
    """As `semantics.assignments`. Its own conversions hold only within a division, so these come first."""
    name = "FLO" if statement.name == "UFLO" else statement.name
    if name not in _MODIFIERS:
        return semantics.assignments(statement)
    if not set(statement.modifiers) <= set(_MODIFIERS[name].split()):
        raise NoRule(name)
    return _rule(name, statement.modifiers, *statement.operands)


def _rule(name, has, result, *operands):
    def of_floats(compute, texts=operands):
        read = (lambda bits: to_float(_flushed(bits))) if "FTZ" in has else to_float
        return computed(Rule(lambda *words: compute(*map(read, words))), *map(_operand, texts))

    def rounded(compute, texts=operands):
        return of_floats(lambda *numbers: to_bits(compute(*numbers), has), texts)

    def chosen(table, default=None):
        return next((table[modifier] for modifier in has if modifier in table), default)

    width, is_signed = 64 if {"S64", "U64"} & set(has) else 32, not {"U32", "U64"} & set(has)
    match name, *operands:
        case "FADD", _, _:
            value = rounded(_sum)
        case "FMUL", _, _:
            value = rounded(operator.mul)
        case "FFMA", _, _, _:
            value = rounded(lambda a, b, c: _sum(a * b, c))
        case "MUFU", _:
            value = rounded(chosen(_FUNCTIONS))
        case "FRND", _:
            value = rounded(lambda a: math.copysign(chosen(_INTEGRAL, round)(a), a) if math.isfinite(a) else a)
        case "FSEL", a, b, which:
            value = computed(SELECT, source(which), _operand(a), _operand(b))
        case "FMNMX", a, b, is_least:
            picks = (rounded(lambda x, y, f=f: y if math.isnan(x) else f(x, y), (a, b)) for f in (min, max))
            value = computed(SELECT, source(is_least), *picks)
        case "FCHK", _, _:
            # It only chooses between two ways to divide, and the slow one is always right.
            value = of_floats(lambda *numbers: int(not all(2**-40 < abs(each) < 2**40 for each in numbers)))
        case "I2F" | "I2FP", a:
            read = (lambda number: signed(number, width)) if is_signed else int
            rule = Rule(lambda low, high=0: to_bits(read(high << 32 | low), has))
            value = computed(rule, *(source(a, word) for word in range(width // 32)))
        case "F2I", _:
            low, integral = -(1 << width - 1) * is_signed, chosen(_INTEGRAL, round)
            whole = of_floats(lambda a: 0 if math.isnan(a) else integral(min(max(a, low), low + (1 << width) - 1)))
            words = (computed(Rule(lambda a, at=at: a >> at & WORD), whole) for at in range(0, width, 32))
            return [(following(result, at), word) for at, word in enumerate(words)]
        case "F2F" | "F2FP", *_ if has[:2] == ("F16", "F32"):
            value = of_floats(lambda *each: sum(to_bits(a, width=16) << 16 * at for at, a in enumerate(each[::-1])))
        case "HADD2", "-RZ", a if has == ("F32",) and a.endswith((".H0_H0", ".H1_H1")):
            value = computed(Rule(lambda n: to_bits(to_float(n >> 16 * int(a[-1]) & 0xFFFF, 16))), source(a[:-6]))
        case "FLO", a if "U32" in has:
            top = Rule(lambda n: WORD if not n else 32 - n.bit_length() if "SH" in has else n.bit_length() - 1)
            value = computed(top, source(a))
        case "P2R", "PR", a, mask:
            rule = Rule(lambda old, mask, *bits: old & ~mask | sum(bit << at for at, bit in enumerate(bits)) & mask)
            value = computed(rule, source(a), source(mask), *(f"P{at}" for at in range(7)))
        case "R2P", a, mask:
            register, _, byte = a.partition(".B")
            bits = (at for at in range(7) if int(mask, 16) >> at & 1)
            bit = Rule(lambda number, at: number >> at & 1)
            return [(f"P{at}", computed(bit, source(register), 8 * int(byte or 0) + at)) for at in bits]
        case _:
            raise NoRule(name)
    return [(result, value)]
