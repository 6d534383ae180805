"""Decides a filter for many rows at once, from the least and greatest value of each of their columns.

No operator is defined again here. Each is the compiler's own, applied to the ends of its operands' spans, which tells
the whole result wherever the operator is monotonic.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from filter_lang.compiler import Compiler
from filter_lang.fields import Field, Kind, loosely, match_name
from filter_lang.parser import Node, parse
from filter_lang.terms import Term, Unknown

_MONOTONIC = {"<", "<=", ">", ">=", "+", "-", "*", ">>", "<<", "~", "isnan", "isinf", "isfinite", "unavailable"}
_EQUALITIES = {"==", "!=", "in", "not in"}
_MOST_SPANS = 3


class Span(NamedTuple):
    """One value of any kind, or finite numbers of one type."""

    low: Any
    high: Any

    @property
    def ends(self) -> Sequence[Any]:
        return self[:1] if self.low is self.high or self.low == self.high else self

    def may_hold(self, other: Span) -> bool:
        return self.low is not None and other.low is not None and self.low <= other.high and other.low <= self.high


Spans = Mapping[str, Span]
"""By field. One that is left out may hold anything."""
_Bound = Callable[[Spans], "Span | None"]
_ZERO = Span(0, 0)


def compile_verdict(text: str, fields: Iterable[Field], unknown: Unknown) -> Callable[[Spans], bool | None]:
    """The function gives the answer of every row within the spans. With None, they must be tested one by one."""
    tree, compiler = parse(text), _SpanCompiler(fields, unknown)
    # As the only operand of &&, a number becomes a condition.
    bound = compiler.bound_of(
        tree if tree.form == "literal" else tree._replace(form="logical", value="&&", children=(tree,))
    )
    return lambda spans: None if (found := bound(spans)) is None else bool(found.low)


class _SpanCompiler(Compiler):
    def __init__(self, fields: Iterable[Field], unknown: Unknown) -> None:
        super().__init__(fields, unknown)
        self._operands: list[tuple[list[Any], _Bound]] = []
        """Of the operator that is being compiled: the cell from which it reads each, and that operand's span."""

    def bound_of(self, node: Node) -> _Bound:
        self.term(node)
        return self._operands.pop()[1]

    def term(self, node: Node, choices: Sequence[str] = ()) -> Term:
        outer, self._operands = self._operands, []
        term, cell = super().term(node, choices), [None]
        operands, self._operands = self._operands, outer
        outer.append((cell, self._bound(term, node, operands)))
        return term if term.is_literal else term._replace(evaluate=lambda _row: cell[0])

    def _bound(self, term: Term, node: Node, operands: list[tuple[list[Any], _Bound]]) -> _Bound:
        if term.is_literal:
            return lambda _spans: Span(term.node.value, term.node.value)
        if node.form in ("name", "column"):
            name = None if term.bits else match_name(node.value, list(self.fields))
            return lambda spans: spans.get(name or "")
        operator = loosely(node.value) if node.form == "call" else node.value if isinstance(node.value, str) else ""
        cells, undecided = [cell for cell, _ in operands], self.unknown("the rows differ")

        def at(values: Iterable[Any]) -> Any:
            for cell, value in zip(cells, values, strict=True):
                cell[0] = value
            return term.evaluate(None)

        def bound(spans: Spans) -> Span | None:
            given = [each(spans) for _, each in operands]
            if node.form == "logical" or operator == "!":
                # Three-valued logic already allows for operands that are not known.
                ends: list[Sequence[Any]] = [
                    [undecided if span is None or _has_zero(span) else span.low for span in given]
                ]
            else:
                ends = _corners(operator, given)
            results = list(map(at, ends))
            if not results or any(type(result) is self.unknown for result in results):
                return None
            if len(results) == 1 or term.kind is Kind.BOOLEAN:
                return Span(results[0], results[0]) if len(results) == 1 or len(set(results)) == 1 else None
            is_finite = all(type(result) is int or (result is not None and math.isfinite(result)) for result in results)
            return Span(min(results), max(results)) if is_finite else None

        return bound


def _has_zero(span: Span) -> bool:
    """Among other values."""
    return len(span.ends) > 1 and span.may_hold(_ZERO)


def _corners(operator: str, given: list[Span | None]) -> list[Sequence[Any]]:
    """The operands at which the operator has its extreme results. Empty if those are not known."""
    spans = [span for span in given if span is not None]
    if len(spans) < len(given):
        return []
    if not (wide := sum(len(span.ends) > 1 for span in spans)):
        is_monotonic = True
    elif operator in ("==", "!=") and spans[0] is spans[1]:
        return [(end, end) for end in spans[0]]
    elif operator in _EQUALITIES:
        is_monotonic = not any(map(spans[0].may_hold, spans[1:]))
    else:
        is_monotonic = operator in _MONOTONIC or (
            operator in ("/", "abs", "fabs", "fabsf") and not _has_zero(spans[-1])
        )
    return list(product(*(span.ends for span in spans))) if is_monotonic and wide <= _MOST_SPANS else []
