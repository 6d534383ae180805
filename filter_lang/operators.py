"""Type-checks and compiles comparisons and arithmetic."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

from filter_lang.fields import Kind
from filter_lang.limits import WIDEST_NUMBER
from filter_lang.parser import BITWISE, Node
from filter_lang.terms import Term, Unknown, as_choice, lift, lift_nullable_pair, lift_pair, literal, mistake

_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_MISMATCH_REMEDIES = {
    frozenset((Kind.NUMBER, Kind.TEXT)): "put text in quotes and numbers without them",
    frozenset((Kind.NUMBER, Kind.TRIPLE)): "pick a part with .x, .y or .z, or compare with (x,y,z)",
    frozenset((Kind.TEXT, Kind.LIST)): 'use .Contains("...")',
    frozenset((Kind.TEXT, Kind.BOOLEAN)): "write true and false without quotes, and !(a == b) with parentheses",
    frozenset((Kind.NUMBER, Kind.BOOLEAN)): "write true or false, and !(a == b) with parentheses",
}


def compare(node: Node, sign: str, left: Term, right: Term, unknown: Unknown) -> Term:
    kinds = frozenset((left.kind, right.kind))
    if len(kinds) == 2 and (Kind.NULL not in kinds or sign in _ORDERINGS):
        remedy = _MISMATCH_REMEDIES.get(kinds, "compare like with like")
        raise mistake(node, f"This compares {left.kind.value} with {right.kind.value}; {remedy}.")
    if sign in _ORDERINGS:
        if left.kind is Kind.TRIPLE:
            raise mistake(node, "Triples have no order; pick a part with .x, .y or .z.")
        if left.choices or right.choices:
            raise mistake(node, "This column's values have no order; use == or in (...).")
        if _is_nan(left) or _is_nan(right):
            raise mistake(node, "Nothing is less or greater than nan; use isnan(x) or isfinite(x).")
        left.require(Kind.NUMBER, Kind.TEXT, user=sign)
        return Term(node, Kind.BOOLEAN, lift_pair(_ORDERINGS[sign], left, right, unknown, of_null=False))
    if _is_nan(left) or _is_nan(right):
        # By IEEE 754 this would be the same for every row, which nobody who types it means.
        other, wanted = right if _is_nan(left) else left, sign == "=="
        return Term(node, Kind.BOOLEAN, lift(lambda value: (value != value) is wanted, other, unknown, not wanted))
    left, right = as_choice(left, right.choices), as_choice(right, left.choices)
    if bits := max(left.bits, right.bits):
        left, right = _unsigned(left, bits, unknown), _unsigned(right, bits, unknown)
    test = operator.eq if sign == "==" else operator.ne
    for constant, other in ((right, left), (left, right)):
        if constant.is_literal and type(constant.node.value) is float:
            return Term(
                node, Kind.BOOLEAN, lift(_with_nearest(test, constant.node.value), other, unknown, sign != "==")
            )
    return Term(node, Kind.BOOLEAN, lift_nullable_pair(test, left, right, unknown))


def _with_nearest(test: Callable[[Any, Any], bool], number: float) -> Callable[[Any], bool]:
    """Tests a value against the number, rounded by the `nearest` method of the value's type if that has one."""
    nearest: Callable[[type], float] = cache(lambda kind: getattr(kind, "nearest", float)(number))
    return lambda value: test(value, nearest(type(value)))


def _is_nan(term: Term) -> bool:
    return term.is_literal and term.node.value != term.node.value


def _unsigned(term: Term, bits: int, unknown: Unknown) -> Term:
    """Makes `~0` and `-1` equal a full mask, as they do in C."""
    if term.bits or term.is_literal:
        return term
    return term._replace(evaluate=lift(lambda value: value % (1 << bits) if value < 0 else value, term, unknown))


def _divide(a: Any, b: Any) -> Any:
    if isinstance(a, float) or isinstance(b, float):
        return a / b
    quotient = abs(a) // abs(b)
    return quotient if (a < 0) == (b < 0) else -quotient


def _shift_left(a: Any, b: Any) -> Any:
    if b > WIDEST_NUMBER:
        raise OverflowError
    return _bounded(a << b)


def _bounded(value: Any) -> Any:
    if isinstance(value, int) and value.bit_length() > 2 * WIDEST_NUMBER:
        raise OverflowError
    return value


_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": lambda a, b: _bounded(a * b),
    "/": _divide,
    "%": lambda a, b: a - b * _divide(a, b),
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": _shift_left,
    ">>": operator.rshift,
}


def calculate(node: Node, left: Term, right: Term, unknown: Unknown) -> Term:
    sign = node.value
    if sign in ("&", "|") and Kind.BOOLEAN in (left.kind, right.kind):
        raise mistake(node, f"{sign} works on bits; join conditions with {sign * 2}.")
    left.require(Kind.NUMBER, user=sign)
    right.require(Kind.NUMBER, user=sign)
    if sign in ("/", "%") and right.is_literal and right.node.value == 0:
        raise mistake(right.node, "This divides by zero; use another divisor.")
    function = _ARITHMETIC[sign]

    def guarded(a: Any, b: Any) -> Any:
        try:
            return function(a, b)
        except ZeroDivisionError:
            return unknown("the filter divides by zero")
        except (OverflowError, ValueError):
            return unknown(f"an operand of {sign} is out of range")

    if sign in (*BITWISE, "<<", ">>", "%"):
        left, right = whole(left, unknown), whole(right, unknown)
    bits = max(left.bits, right.bits) if sign in BITWISE else 0
    if bits:
        left, right = _unsigned(left, bits, unknown), _unsigned(right, bits, unknown)
    return Term(node, Kind.NUMBER, lift_pair(guarded, left, right, unknown), bits=bits)


def whole(term: Term, unknown: Unknown) -> Term:
    """Requires an integer operand: a float literal is an error, and a float value becomes unknown."""
    if term.is_literal and isinstance(term.node.value, float):
        raise mistake(term.node, "Only a whole number can stand here; drop the fraction.")
    if term.is_literal or term.bits:
        return term
    fraction = unknown("the filter needs a whole number where it has a fraction")
    return term._replace(evaluate=lift(lambda value: fraction if isinstance(value, float) else value, term, unknown))


def apply_sign(node: Node, operand: Term, unknown: Unknown) -> Term:
    operand.require(Kind.NUMBER, user=node.value)
    if node.value != "~" and operand.is_literal and type(operand.node.value) is float:
        return literal(node, -operand.node.value if node.value == "-" else operand.node.value)
    if node.value != "~":
        return Term(node, Kind.NUMBER, lift(operator.neg if node.value == "-" else operator.pos, operand, unknown))
    ones = (1 << operand.bits) - 1 if operand.bits else -1
    return Term(
        node, Kind.NUMBER, lift(lambda value: value ^ ones, whole(operand, unknown), unknown), bits=operand.bits
    )
