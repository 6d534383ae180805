"""What the integer instructions compute, on every architecture from sm_75 on.

An instruction, modifier or operand that is not named here has no rule, and its results are unknown.
"""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from cudainfo.sass.statements import LONG, Expression, NoRule, Statement, computed, following, is_predicate, source
from cudainfo.sass.values import APPROXIMATE, ROUNDED_UP, SELECT, WORD, Inverse, Rule

Assignments = list[tuple[str, Expression]]
_COMPARISONS = {name: getattr(operator, name.lower()) for name in ("LT", "LE", "GT", "GE", "EQ", "NE")}
_JOINS = {"AND": operator.and_, "OR": operator.or_, "XOR": operator.xor}
_COMMON_TABLES: dict[int, Callable[..., int]] = {
    0xC0: lambda a, b, c: a & b,
    0xFC: lambda a, b, c: a | b,
    0x3C: lambda a, b, c: a ^ b,
    0x33: lambda a, b, c: b ^ WORD,
}


class _Operands(NamedTuple):
    modifiers: tuple[str, ...]
    result: str
    carries: list[str]
    """The predicates that it writes besides its result, without PT."""
    sources: list[str]
    conditions: list[Expression]
    """The predicates that follow the sources."""

    def has(self, *modifiers: str) -> bool:
        return any(modifier in self.modifiers for modifier in modifiers)

    def words(self, word: int = 0) -> list[Expression]:
        return [source(operand, word) for operand in self.sources]


@lru_cache(maxsize=1 << 14)
def assignments(statement: Statement) -> Assignments | None:
    """Each register that the instruction writes, with its value in terms of the old ones. None without a rule."""
    name = statement.name if statement.name in _RULES else statement.name.removeprefix("U")
    rule, allowed = _RULES.get(name, (None, ""))
    if rule is None or not set(statement.modifiers) <= set(allowed.split()):
        return None
    try:
        return [(register, value) for register, value in rule(_parts(statement)) if register[-1] not in "ZT"]
    except (NoRule, ValueError, IndexError, StopIteration, OverflowError):
        return None


def _parts(statement: Statement) -> _Operands:
    result, *rest = statement.operands
    if statement.name.endswith("PLOP3"):
        return _Operands(statement.modifiers, result, [p for p in rest[:1] if p[-1] != "T"], rest[1:], [])
    if statement.name in ("IMNMX", "UIMNMX") and is_predicate(result):
        # From sm_120 on it has two predicate results first and one more source last. Only their unused form is known.
        if (result, rest[0], rest[-1]) not in (("PT", "PT", "!PT"), ("UPT", "UPT", "!UPT")):
            raise NoRule(result)
        result, *rest = rest[1:-1]
    if statement.name.endswith("LOP3") and is_predicate(result):
        result, rest[0] = rest[0], result
    first = next(at for at, operand in enumerate(rest) if not is_predicate(operand))
    sources = [operand for operand in rest[first:] if not is_predicate(operand)]
    conditions = [source(operand) for operand in rest[first + len(sources) :]]
    return _Operands(statement.modifiers, result, [p for p in rest[:first] if p[-1] != "T"], sources, conditions)


def _signed(number: int, bits: int = 32) -> int:
    return number - (number >> bits - 1 << bits)


def _sign_bit(is_signed: bool) -> int:
    """Flipping it orders signed words as unsigned ones. Subtracting it afterwards gives their numbers."""
    return is_signed << 31


def _reader(parts: _Operands) -> Callable[[int], int]:
    return int if parts.has("U32") else _signed


def _results(parts: _Operands, *words: Expression) -> Assignments:
    if parts.carries:
        raise NoRule(parts.carries[0])
    return [(following(parts.result, at), word) for at, word in enumerate(words)]


def _elementwise(compute: Callable[..., int], arity: int) -> Callable[[_Operands], Assignments]:
    def rule(parts: _Operands) -> Assignments:
        if len(parts.sources) != arity or parts.conditions:
            raise NoRule(parts.result)
        return _results(parts, computed(Rule(compute), *parts.words()))

    return rule


def _move(parts: _Operands) -> Assignments:
    (operand,) = parts.sources
    return _results(parts, *(source(operand, word) for word in range(2 if parts.has("64") else 1)))


def _clear(parts: _Operands) -> Assignments:
    if parts.sources != ["SRZ"]:
        raise NoRule(parts.sources[0])
    return _results(parts, *[0] * (1 if parts.has("32") else 2))


def _load_constant(parts: _Operands) -> Assignments:
    (operand,) = parts.sources
    count = 4 if parts.has("128") else 2 if parts.has("64") else 1
    if bits := next((int(modifier[1:]) for modifier in parts.modifiers if modifier[0] in "US"), None):
        return _results(parts, computed(extension(bits, parts.has("S8", "S16")), source(operand)))
    return _results(parts, *(source(operand, word) for word in range(count)))


@cache
def extension(bits: int, is_signed: bool, shift: int = 0) -> Rule:
    mask = (1 << bits) - 1
    return Rule(lambda a: _signed(a >> shift & mask, bits) & WORD if is_signed else a >> shift & mask)


def _half_constants(parts: _Operands) -> Assignments:
    """Evaluates the half-precision multiply-add of zeros with which compilers load a constant."""
    a, b, high, low = parts.sources
    if (a, b) != ("-RZ", "RZ"):
        raise NoRule(a)
    return _results(parts, int.from_bytes(struct.pack("<ee", float(low), float(high)), "little"))


def _term(operand: str, word: int = 0) -> tuple[bool, Expression]:
    """Whether the operand is subtracted, and its value. Subtracting adds 2**32 - value, which matters to a carry."""
    is_negated = operand.startswith("-") and not operand.startswith("-0x")
    return is_negated, source(operand[1:] if is_negated else operand, word)


def _sum(parts: _Operands, terms: Sequence[tuple[bool, Expression]]) -> Assignments:
    terms = [term for term in (*terms, *((False, carry) for carry in parts.conditions)) if term != (False, 0)]
    inputs, negated = [value for _, value in terms], [is_negated for is_negated, _ in terms]

    def part(shift: int, mask: int) -> Callable[..., int]:
        """Gives some bits of the sum."""
        if not any(negated):
            return lambda a=0, b=0, c=0, d=0, e=0: a + b + c + d + e >> shift & mask
        base, (x, y, z, *_) = sum(negated) << 32, (-1 if each else 1 for each in (*negated, False, False))
        return lambda a, b=0, c=0, d=0, e=0: base + x * a + y * b + z * c + d + e >> shift & mask

    if len(terms) > 5 or any(negated[3:]):
        raise NoRule(parts.result)
    result = inputs[0] if negated == [False] else computed(Rule(part(0, WORD), Inverse.LINEAR), *inputs)
    carry = part(32, -1)
    if len(parts.carries) < 2:
        return [(parts.result, result), *((p, computed(Rule(carry), *inputs)) for p in parts.carries)]
    # Only the sum of two carries is known, so neither is compared with the real one.
    first = computed(Rule(lambda *n: int(carry(*n) > 0), adds=APPROXIMATE), *inputs)
    second = computed(Rule(lambda *n: int(carry(*n) > 1), adds=APPROXIMATE), *inputs)
    return [(parts.result, result), *zip(parts.carries, (first, second), strict=True)]


def _add(parts: _Operands) -> Assignments:
    lows = list(map(_term, parts.sources))
    if not parts.has("64"):
        return _sum(parts, lows)
    if parts.carries or parts.conditions:
        raise NoRule(parts.result)
    signs = [-1 if is_negated else 1 for is_negated, _ in lows]
    words = [_term(operand, word)[1] for operand in parts.sources for word in (0, 1)]

    def high(*n: int) -> int:
        return sum(sign * (n[2 * at + 1] << 32 | n[2 * at]) for at, sign in enumerate(signs)) >> 32 & WORD

    return [*_sum(parts, lows), (following(parts.result), computed(Rule(high), *words))]


def _multiply_add(parts: _Operands) -> Assignments:
    a, b, c = parts.sources
    x, y = source(a), source(b)
    if not parts.has("WIDE", "HI"):
        product = 0 if 0 in (x, y) else x if y == 1 else computed(Rule(lambda a, b: a * b & WORD, Inverse.LINEAR), x, y)
        return _sum(parts, [(False, product), _term(c)])
    sign = -1 if _term(c)[0] else 1
    if _term(a)[0] or _term(b)[0] or len(parts.carries) > 1 or "0x" in c.partition("[")[0]:
        raise NoRule(c)
    if sign < 0 and (parts.carries or parts.conditions):
        raise NoRule(c)
    top, inputs = _sign_bit(not parts.has("U32")), (x, y, _term(c)[1], _term(c, 1)[1], *parts.conditions)

    def part(shift: int, mask: int) -> Callable[..., int]:
        return lambda a, b, low, high, carry=0: (
            (((a ^ top) - top) * ((b ^ top) - top) & LONG) + sign * (high << 32 | low) + carry >> shift & mask
        )

    # A division multiplies by its reciprocal last, and that product no longer depends on the reciprocal's last bits.
    drops = APPROXIMATE | ROUNDED_UP if parts.has("HI") and c == "RZ" else 0
    high = computed(Rule(part(32, WORD), drops=drops), *inputs)
    carries = [(p, computed(Rule(part(64, -1)), *inputs)) for p in parts.carries]
    if parts.has("HI"):
        return [(parts.result, high), *carries]
    low_word = Rule(lambda a, b, low, carry=0: a * b + sign * low + carry & WORD, Inverse.LINEAR)
    low = computed(low_word, *inputs[:3], *parts.conditions)
    return [(parts.result, low), (following(parts.result), high), *carries]


def _shift_add(parts: _Operands) -> Assignments:
    a, b, *upper, count = parts.sources
    shift, is_inverted, (is_negated, low) = int(count, 16), a.startswith("~"), _term(a.lstrip("~"))
    flip = WORD if is_inverted else 0
    if not parts.has("HI"):
        shifted = computed(Rule(lambda a: a << shift & WORD ^ flip), low)
    elif parts.has("SX32"):
        shifted = computed(Rule(lambda a: _signed(a) << shift >> 32 & WORD ^ flip), low)
    else:
        shifted = computed(Rule(lambda a, c: (c << 32 | a) << shift >> 32 & WORD ^ flip), low, source(upper[0]))
    return _sum(parts, [(is_negated, shifted), _term(b)])


def _funnel_shift(parts: _Operands) -> Assignments:
    width, is_left, top = 64 if parts.has("U64", "S64") else 32, parts.has("L"), _sign_bit(parts.has("S32", "S64"))
    wraps, half = parts.has("W"), 32 if parts.has("HI") else 0

    def shift(low: int, count: int, high: int) -> int:
        whole = (high ^ top) - top << 32 | low
        if count >= width:
            count = count % width if wraps else width
        return (whole << count if is_left else whole >> count) >> half & WORD

    return _elementwise(shift, 3)(parts)


def _table(number: int, limit: int) -> Callable[..., int]:
    """Gives the function with that truth table, as an exclusive or of products of its inputs."""
    for step, rows in ((1, 0xAA), (2, 0xCC), (4, 0xF0)):
        number ^= number << step & rows
    one, of_c, of_b, of_bc, of_a, of_ac, of_ab, of_abc = (limit * (number >> row & 1) for row in range(8))
    return lambda a, b, c: one ^ c & of_c ^ b & (of_b ^ c & of_bc) ^ a & (of_a ^ c & of_ac ^ b & (of_ab ^ c & of_abc))


def _logic(parts: _Operands) -> Assignments:
    *operands, number = parts.sources
    table = int(number, 16)
    rule = Rule(_COMMON_TABLES.get(table) or _table(table, WORD), Inverse.XOR if table in (0x3C, 0x33, 0x96) else None)
    result = computed(rule, *map(source, operands))
    tests = (
        (p, computed(Rule(lambda a, other: int(bool(a or other))), result, parts.conditions[0])) for p in parts.carries
    )
    return [(parts.result, result), *tests]


def _predicate_logic(parts: _Operands) -> Assignments:
    a, b, c, table, _ = parts.sources
    if parts.carries:
        raise NoRule(parts.carries[0])
    return [(parts.result, computed(Rule(_table(int(table, 16), 1)), *map(source, (a, b, c))))]


def _compare(parts: _Operands) -> Assignments:
    test = next(_COMPARISONS[modifier] for modifier in parts.modifiers if modifier in _COMPARISONS)
    join = Rule(next(_JOINS[modifier] for modifier in parts.modifiers if modifier in _JOINS))
    top = _sign_bit(not parts.has("U32", "U64"))
    if parts.has("U64", "S64"):
        rule, more = Rule(lambda a, b, x, y: 1 if test((x ^ top, a), (y ^ top, b)) else 0), parts.words(1)
    elif parts.has("EX"):
        rule = Rule(lambda a, b, lower: lower if a == b else 1 if test(a ^ top, b ^ top) else 0)
        more = parts.conditions[1:]
    else:
        rule, more = Rule(lambda a, b: 1 if test(a ^ top, b ^ top) else 0), []
    holds, other = computed(rule, *parts.words(), *more), parts.conditions[0]
    opposites = ((p, computed(join, computed(Rule(lambda a: a ^ 1), holds), other)) for p in parts.carries)
    return [(parts.result, holds if other == 1 and parts.has("AND") else computed(join, holds, other)), *opposites]


def _select(parts: _Operands) -> Assignments:
    words = range(2 if parts.has("64") else 1)
    return _results(parts, *(computed(SELECT, parts.conditions[0], *parts.words(word)) for word in words))


def _min_max(parts: _Operands, adds: bool = False) -> Assignments:
    """The minimum if its predicate holds, or else the maximum. RELU raises a negative result to 0."""
    if parts.has("U64", "S64"):
        return _wide_min_max(parts)
    read, words, (is_min,), is_relu = _reader(parts), parts.words(), parts.conditions, parts.has("RELU")
    if is_relu and parts.has("U32"):
        raise NoRule(parts.result)
    if adds:
        words[:2] = [computed(Rule(lambda a, b: a + b & WORD), *words[:2])]
    result = computed(Rule(lambda is_min, *n: (min if is_min else max)(n, key=read)), is_min, *words)
    return _results(parts, computed(Rule(lambda a: 0 if a >> 31 else a), result) if is_relu else result)


def _wide_min_max(parts: _Operands) -> Assignments:
    (a, b), (x, y), (is_min,) = parts.words(), parts.words(1), parts.conditions
    read = int if parts.has("U64") else _signed
    is_first = Rule(lambda is_min, a, b, x, y: int(((read(x), a) < (read(y), b)) == bool(is_min)))
    choice = computed(is_first, is_min, a, b, x, y)
    # Unlike SELECT, this keeps the origins of both operands.
    pick = Rule(lambda is_first, first, second: first if is_first else second)
    return _results(parts, computed(pick, choice, a, b), computed(pick, choice, x, y))


@lru_cache(maxsize=1 << 12)
def _permute(a: int, selectors: int, b: int) -> int:
    picked = ((selectors >> 4 * at & 8, (b << 32 | a) >> 8 * (selectors >> 4 * at & 7) & 0xFF) for at in range(4))
    return int.from_bytes(bytes(0xFF * (byte >> 7) if spreads else byte for spreads, byte in picked), "little")


def _extend(parts: _Operands) -> Assignments:
    def extend(a: int, bits: int) -> int:
        kept = a & (1 << min(bits, 32)) - 1
        return kept if parts.has("U32") or not bits else _signed(kept, min(bits, 32)) & WORD

    return _elementwise(extend, 2)(parts)


def _leading_one(parts: _Operands) -> Assignments:
    """The highest set bit, or the highest that differs from the sign. SH gives its distance from the top."""
    is_signed, is_distance = not parts.has("U32"), parts.has("SH")

    def position(a: int) -> int:
        length = (a ^ WORD if is_signed and a >> 31 else a).bit_length()
        return 32 - length if is_distance and length else length - 1 & WORD

    return _elementwise(position, 1)(parts)


def _selected_predicates(mask: str) -> list[int]:
    if int(mask, 16) not in range(1 << 7):
        raise NoRule(mask)
    return [number for number in range(7) if int(mask, 16) >> number & 1]


def _pack_predicates(parts: _Operands) -> Assignments:
    """Replaces the bits of a register that the mask selects with the predicates of those numbers."""
    bank, old, mask = parts.sources
    if bank != "PR":
        raise NoRule(bank)
    numbers, kept = _selected_predicates(mask), ~int(mask, 16)
    rule = Rule(lambda a, *bits: a & kept | sum(map(operator.lshift, bits, numbers)))
    return _results(parts, computed(rule, source(old), *(f"P{number}" for number in numbers)))


def _unpack_predicates(parts: _Operands) -> Assignments:
    operand, mask = parts.sources
    register, has_byte, byte = operand.partition(".B")
    if parts.result != "PR":
        raise NoRule(parts.result)
    first = 8 * "0123".index(byte) if has_byte else 0
    return [(f"P{n}", computed(extension(1, False, first + n), source(register))) for n in _selected_predicates(mask)]


def _float_bits(number: float) -> int:
    return int.from_bytes(struct.pack("<f", number), "little")


def _float(bits: int) -> float:
    return float(struct.unpack("<f", bits.to_bytes(4, "little"))[0])


def _float_source(operand: str) -> Expression:
    if (name := operand.strip("-|"))[0] not in "RUc":
        return _float_bits(float(operand))
    kept, flipped = WORD >> ("|" in operand), operand.startswith("-") << 31
    return computed(Rule(lambda a: a & kept ^ flipped), source(name)) if name != operand else source(name)


def _compare_floats(parts: _Operands) -> Assignments:
    """A test that ends in U holds for a NaN too. FTZ takes subnormal numbers as zero."""
    kind, join = parts.modifiers[0], Rule(_JOINS[parts.modifiers[-1]])
    test, least = _COMPARISONS.get(kind[:2]), 2.0**-126 if parts.has("FTZ") else 0

    def holds(*words: int) -> int:
        a, b = (0 if abs(number) < least else number for number in map(_float, words))
        return int(
            kind.endswith(("U", "NAN")) if math.isnan(a) or math.isnan(b) else test(a, b) if test else kind == "NUM"
        )

    if parts.carries:
        raise NoRule(parts.carries[0])
    return [
        (parts.result, computed(join, computed(Rule(holds), *map(_float_source, parts.sources)), *parts.conditions))
    ]


# Floating-point arithmetic has rules only as part of an integer division, which corrects the reciprocal's error.
def _divisor(parts: _Operands) -> Assignments:
    def rounded_up(low: int, high: int = 0) -> int:
        number = high << 32 | low if parts.has("U32", "U64") else _signed(low)
        bits = _float_bits(number)
        return bits if _float(bits) >= number else bits + (1 if number > 0 else -1)

    if not parts.has("RP"):
        raise NoRule(parts.result)
    words = (*parts.words(), *(parts.words(1) if parts.has("U64") else ()))
    return _results(parts, computed(Rule(rounded_up, adds=ROUNDED_UP), *words))


def _reciprocal(parts: _Operands) -> Assignments:
    def reciprocal(bits: int) -> int:
        return _float_bits(1 / _float(bits) if abs(_float(bits)) >= 1 else math.inf)

    return _results(parts, computed(Rule(reciprocal, needs=ROUNDED_UP, adds=APPROXIMATE), *parts.words()))


def _scaled_reciprocal(parts: _Operands) -> Assignments:
    limit = LONG if parts.has("U64") else WORD

    def word(at: int) -> Rule:
        def truncated(bits: int) -> int:
            return int(min(_float(bits), limit)) >> 32 * at & WORD if _float(bits) > 0 else 0

        return Rule(truncated, needs=APPROXIMATE | ROUNDED_UP)

    return _results(parts, *(computed(word(at), *parts.words()) for at in range(2 if parts.has("U64") else 1)))


_RULES: dict[str, tuple[Callable[[_Operands], Assignments], str]] = {
    **dict.fromkeys(("MOV", "R2UR", "S2R", "S2UR"), (_move, "64")),
    **dict.fromkeys(("CS2R", "CS2UR"), (_clear, "32")),
    **dict.fromkeys(("LDC", "LDCU"), (_load_constant, "64 128 U8 S8 U16 S16")),
    "HFMA2": (_half_constants, "MMA"),
    **dict.fromkeys(("IADD3", "IADD", "VIADD"), (_add, "X 64")),
    "IMAD": (_multiply_add, "MOV SHL IADD U32 X WIDE HI"),
    "LEA": (_shift_add, "HI X SX32"),
    "SHF": (_funnel_shift, "L R W U32 S32 U64 S64 HI"),
    "LOP3": (_logic, "LUT"),
    "PLOP3": (_predicate_logic, "LUT"),
    "ISETP": (_compare, " ".join((*_COMPARISONS, *_JOINS, "U32 U64 S64 EX"))),
    "FSETP": (
        _compare_floats,
        " ".join((*_COMPARISONS, *(f"{each}U" for each in _COMPARISONS), *_JOINS, "NUM NAN FTZ")),
    ),
    **dict.fromkeys(("SEL", "FSEL"), (_select, "64")),
    "IMNMX": (_min_max, "U32 S32 U64 S64"),
    **dict.fromkeys(("VIMNMX", "VIMNMX3"), (_min_max, "U32 S32 RELU")),
    "VIADDMNMX": (lambda parts: _min_max(parts, adds=True), "U32 RELU"),
    "PRMT": (_elementwise(_permute, 3), ""),
    "SGXT": (_extend, "U32"),
    "IABS": (_elementwise(lambda a: abs(_signed(a)), 1), ""),
    "POPC": (_elementwise(int.bit_count, 1), ""),
    "FLO": (_leading_one, "U32 SH"),
    "P2R": (_pack_predicates, ""),
    "R2P": (_unpack_predicates, ""),
    "BREV": (_elementwise(lambda a: int(f"{a:032b}"[::-1], 2), 1), ""),
    "BMSK": (_elementwise(lambda at, bits: (1 << min(bits, 32)) - 1 << min(at, 32) & WORD, 2), ""),
    "I2F": (_divisor, "RP U32 U64"),
    "MUFU": (_reciprocal, "RCP"),
    "F2I": (_scaled_reciprocal, "FTZ U32 U64 TRUNC NTZ"),
}
"""By mnemonic, without the U of the uniform datapath: the rule, and the modifiers that it understands."""
