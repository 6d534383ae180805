"""Type-checked expressions, and how null and unknown values propagate through them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from filter_lang.errors import FilterError, closest
from filter_lang.fields import Kind, match_name
from filter_lang.parser import Node

_MAX_CHOICES_LISTED = 8
Evaluate = Callable[[Any], Any]
Unknown = Callable[[str], object]
"""The class of unavailable values. Its constructor takes the reason."""


class Term(NamedTuple):
    node: Node
    kind: Kind
    evaluate: Evaluate
    choices: tuple[str, ...] = ()
    bits: int = 0

    @property
    def is_literal(self) -> bool:
        return self.node.form == "literal"

    def require(self, *kinds: Kind, user: str) -> "Term":
        if self.kind not in kinds:
            wanted = " or ".join(kind.value for kind in kinds)
            raise mistake(self.node, f"{user} needs {wanted}, but this is {self.kind.value}.")
        return self


def mistake(node: Node, message: str) -> FilterError:
    return FilterError(message, node.start, node.end)


def literal(node: Node, value: object) -> Term:
    kinds = {bool: Kind.BOOLEAN, str: Kind.TEXT, type(None): Kind.NULL}
    return Term(node._replace(form="literal", value=value), kinds.get(type(value), Kind.NUMBER), lambda _row: value)


def no_such_choice(term: Term, choices: Sequence[str]) -> FilterError:
    typed = term.node.value
    if typed.lower() in ("", "none", "null"):
        remedy = "did you mean null?"
    elif sum(choice.lower().startswith(typed.lower()) for choice in choices) > 1:
        remedy = f'did you mean .StartsWith("{typed}")?'
    elif guess := closest(typed, choices):
        remedy = f"did you mean {guess!r}?"
    else:
        listed = ", ".join(f'"{choice}"' for choice in choices[:_MAX_CHOICES_LISTED])
        remedy = f"its values {'include' if choices[_MAX_CHOICES_LISTED:] else 'are'} {listed}."
    return mistake(term.node, f"This column never holds {typed!r}; {remedy}")


def as_choice(term: Term, choices: Sequence[str]) -> Term:
    """Replaces a text literal with the choice that it names, or raises if it names none."""
    if not (choices and term.is_literal and term.kind is Kind.TEXT):
        return term
    choice = match_name(term.node.value, choices)
    if choice is None:
        raise no_such_choice(term, choices)
    return literal(term.node, choice)


def lift(function: Callable[[Any], Any], term: Term, unknown: Unknown, of_null: object = None) -> Evaluate:
    """Applies a function to the term's value. An unknown value passes through, and null gives `of_null`."""
    evaluate = term.evaluate

    def lifted(row: Any) -> Any:
        value = evaluate(row)
        if type(value) is unknown:
            return value
        return of_null if value is None else function(value)

    return lifted


def lift_pair(
    function: Callable[[Any, Any], Any], left: Term, right: Term, unknown: Unknown, of_null: object = None
) -> Evaluate:
    def guarded(a: Any, b: Any) -> Any:
        return of_null if a is None or b is None else function(a, b)

    return lift_nullable_pair(guarded, left, right, unknown)


def lift_nullable_pair(function: Callable[[Any, Any], Any], left: Term, right: Term, unknown: Unknown) -> Evaluate:
    first, second = left.evaluate, right.evaluate

    def lifted(row: Any) -> Any:
        a, b = first(row), second(row)
        if type(a) is unknown:
            return a
        return b if type(b) is unknown else function(a, b)

    return lifted


def connect(conditions: Sequence[Evaluate], decisive: bool, unknown: Unknown) -> Evaluate:
    """Three-valued `||` (decisive=True) or `&&` (False). The result is unknown only if no operand is decisive."""

    def connected(row: Any) -> Any:
        result: Any = not decisive
        for condition in conditions:
            value = condition(row)
            if value is decisive:
                return decisive
            if type(value) is unknown and type(result) is not unknown:
                result = value
        return result

    return connected
