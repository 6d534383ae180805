"""Type-checks and compiles member access, method calls, function calls and indexing."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache

from filter_lang.errors import closest
from filter_lang.fields import Kind, match_name
from filter_lang.operators import whole
from filter_lang.parser import Node
from filter_lang.terms import Term, Unknown, as_choice, lift, lift_pair, mistake, no_such_choice

MEMBERS = {
    Kind.TEXT: ("StartsWith", "Contains", "EndsWith", "Matches"),
    Kind.LIST: ("Contains", "Count"),
    Kind.TRIPLE: ("x", "y", "z"),
}
_FLOAT_TESTS = {"isnan": math.isnan, "isinf": math.isinf, "isfinite": math.isfinite}
FUNCTIONS = ("popcount", "unavailable", "abs", *_FLOAT_TESTS)
_OTHER_NAMES = {"popc": "popcount", "fabs": "abs", "fabsf": "abs"}
_TEXT_TESTS: dict[str, Callable[[str, str], bool]] = {
    "StartsWith": str.startswith,
    "Contains": operator.contains,
    "EndsWith": str.endswith,
}


def member(node: Node, owner: Term, arguments: Sequence[Term], unknown: Unknown) -> Term:
    name = _member_name(node.value, owner.kind)
    if owner.kind is Kind.TRIPLE:
        if node.form == "method":
            raise mistake(node, f"Write .{name} without parentheses.")
        return Term(node, Kind.NUMBER, lift(operator.itemgetter("xyz".index(name)), owner, unknown))
    if len(arguments) != 1:
        raise mistake(node, f'.{name} takes one argument, as in .{name}("text").')
    argument = arguments[0].require(Kind.TEXT, user=f".{name}")
    if owner.kind is Kind.TEXT:
        return _text_test(node, name, owner, argument, unknown)
    item = as_choice(argument, owner.choices)
    if name == "Count":
        return Term(node, Kind.NUMBER, lift_pair(operator.countOf, owner, item, unknown))
    return Term(node, Kind.BOOLEAN, lift_pair(operator.contains, owner, item, unknown, of_null=False))


def _member_name(typed: Node, kind: Kind) -> str:
    names = MEMBERS.get(kind, ())
    name = match_name(typed.value, names)
    if name is not None:
        return name
    if guess := closest(typed.value, names):
        remedy = f"did you mean .{guess}?"
    else:
        remedy = f"it has {', '.join('.' + name for name in names)}." if names else "compare it directly."
    raise mistake(typed, f"This is {kind.value}, which has no .{typed.value}; {remedy}")


def _text_test(node: Node, name: str, owner: Term, argument: Term, unknown: Unknown) -> Term:
    if not argument.is_literal:
        if name == "Matches":
            raise mistake(argument.node, ".Matches needs its regular expression in quotes.")
        return Term(node, Kind.BOOLEAN, lift_pair(_TEXT_TESTS[name], owner, argument, unknown, of_null=False))
    test = _literal_test(name, argument.node, bool(owner.choices), unknown)
    if owner.choices:
        if any(type(test(choice)) is unknown for choice in owner.choices):
            raise mistake(argument.node, "This backtracks for too long; avoid nested repeats such as (a+)+.")
        matching = frozenset(filter(test, owner.choices))
        if not matching:
            raise no_such_choice(argument, owner.choices)
        test = matching.__contains__
    return Term(node, Kind.BOOLEAN, lift(test, owner, unknown, of_null=False))


def _literal_test(name: str, argument: Node, ignore_case: bool, unknown: Unknown) -> Callable[[str], object]:
    if name != "Matches":
        test, wanted = _TEXT_TESTS[name], argument.value
        return (lambda text: test(text.lower(), wanted.lower())) if ignore_case else (lambda text: test(text, wanted))
    from filter_lang.patterns import PatternError, compile_search

    try:
        search = compile_search(argument.value, ignore_case)
    except PatternError as error:
        raise mistake(argument, f"This {error}; mend it or use .Contains.") from None
    too_slow = unknown("the regular expression backtracks for too long (use fewer .* and no nested repeats like (a+)+)")
    return cache(lambda text: too_slow if (found := search(text)) is None else found)


def call(node: Node, arguments: Sequence[Term], unknown: Unknown) -> Term:
    name = match_name(node.value, (*FUNCTIONS, *_OTHER_NAMES))
    if name is None:
        listed = ", ".join(f"{name}()" for name in FUNCTIONS)
        raise mistake(node, f"There is no function {node.value!r}; there are {listed}.")
    name = _OTHER_NAMES.get(name, name)
    if len(arguments) != 1:
        raise mistake(node, f"{name} takes one argument, as in {name}({'ActiveMask' if name == 'popcount' else 'x'}).")
    if name == "unavailable":
        evaluate = arguments[0].evaluate
        return Term(node, Kind.BOOLEAN, lambda row: type(evaluate(row)) is unknown)
    operand = arguments[0].require(Kind.NUMBER, user=name)
    if name in _FLOAT_TESTS:
        return Term(node, Kind.BOOLEAN, lift(_FLOAT_TESTS[name], operand, unknown, of_null=False))
    if name == "abs":
        return Term(node, Kind.NUMBER, lift(abs, operand, unknown))
    operand = whole(operand, unknown)
    negative = unknown("popcount is given a negative number")
    return Term(node, Kind.NUMBER, lift(lambda value: negative if value < 0 else value.bit_count(), operand, unknown))


def item(node: Node, owner: Term, index: Term, unknown: Unknown) -> Term:
    owner.require(Kind.LIST, Kind.TRIPLE, user="[...]")
    index = whole(index.require(Kind.NUMBER, user="[...]"), unknown)
    outside = unknown("the filter's index is out of range")
    evaluate = lift_pair(lambda items, i: items[i] if 0 <= i < len(items) else outside, owner, index, unknown)
    return Term(node, Kind.TEXT if owner.kind is Kind.LIST else Kind.NUMBER, evaluate, owner.choices)
