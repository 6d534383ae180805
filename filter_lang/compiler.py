"""Type-checks a syntax tree against the fields and compiles it to closures that can only read their row."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from filter_lang import methods, operators
from filter_lang.errors import closest
from filter_lang.fields import Field, Kind, match_name, no_such_column
from filter_lang.notices import NullWatch, about_text
from filter_lang.parser import COMPARISONS, Node, parse
from filter_lang.terms import Evaluate, Term, Unknown, connect, lift, literal, mistake
from filter_lang.tokens import FLOAT_NAMES


class Filter(NamedTuple):
    test: Evaluate
    """Returns True or False for a row, or the unknown value that left it undecided."""
    fields: frozenset[str]
    """The names of the fields that the filter reads."""
    notices: Sequence[str] = ()
    """How its text may mislead."""
    nulls: NullWatch | None = None


def compile_filter(text: str, fields: Iterable[Field], unknown: Unknown) -> Filter:
    """Raises FilterError for an invalid filter, without reading any row. A blank filter matches every row."""
    if not text.strip():
        return Filter(lambda _row: True, frozenset())
    tree, by_name = parse(text), {field.name: field for field in fields}
    nulls = NullWatch(tree, by_name)
    compiler = Compiler(nulls.fields, unknown)
    return Filter(compiler.condition(tree), frozenset(compiler.used), about_text(text, tree, by_name), nulls)


class Compiler:
    def __init__(self, fields: Iterable[Field], unknown: Unknown) -> None:
        self.fields = {field.name: field for field in fields}
        self.unknown = unknown
        self.used: set[str] = set()

    def condition(self, node: Node) -> Evaluate:
        term = self.term(node)
        if term.kind is Kind.BOOLEAN:
            return lift(bool, term, self.unknown, of_null=False) if node.form in ("name", "column") else term.evaluate
        if term.kind is Kind.NUMBER:
            return lift(bool, term, self.unknown, of_null=False)
        raise mistake(node, f"This is {term.kind.value}, not a condition; compare it, and write !(a == b) to negate.")

    def term(self, node: Node, choices: Sequence[str] = ()) -> Term:
        unknown = self.unknown
        match node.form:
            case "literal":
                return literal(node, node.value)
            case "name" | "column":
                return self._field(node, choices)
            case "tuple":
                return self._triple(node)
            case "logical":
                for child in node.children:
                    if child.form == "literal" and type(child.value) is int:
                        raise mistake(child, "A lone number is the same for every row; write Column in (1, 2).")
                sides = [self.condition(child) for child in node.children]
                return Term(node, Kind.BOOLEAN, connect(sides, node.value == "||", unknown))
            case "unary" if node.value == "!":
                return self._negate(Term(node, Kind.BOOLEAN, self.condition(node.children[0])))
            case "unary":
                return operators.apply_sign(node, self.term(node.children[0]), unknown)
            case "binary" if node.value in COMPARISONS:
                return self._comparison(node)
            case "call":
                return methods.call(node, [self.term(child) for child in node.children], unknown)
        first = self.term(node.children[0])
        rest = [self.term(child, first.choices) for child in node.children[1:]]
        if node.form == "binary":
            return operators.calculate(node, first, rest[0], unknown)
        if node.form == "index":
            return methods.item(node, first, rest[0], unknown)
        return methods.member(node, first, rest, unknown)

    def _field(self, node: Node, choices: Sequence[str]) -> Term:
        # A shell strips the quotes from Status=="Breakpoint", so a bare word may be one of the choices.
        if node.form == "name" and match_name(node.value, choices):
            return literal(node, node.value)
        name = match_name(node.value, list(self.fields))
        if name is not None:
            self.used.add(name)
            field = self.fields[name]
            return Term(node, field.kind, field.read, field.choices, field.bits)
        if node.form == "name" and node.value.lower() == "none":
            return literal(node, None)
        if node.form == "name" and node.value.lower() in FLOAT_NAMES:
            return literal(node, FLOAT_NAMES[node.value.lower()])
        if node.form == "name" and closest(node.value, choices):
            return literal(node, node.value)
        raise mistake(node, no_such_column(node.value, self.fields))

    def _right_operand(self, node: Node, other: Term) -> Term:
        is_word = node.form == "name" and match_name(node.value, [*self.fields, "None"]) is None
        if is_word and other.kind is Kind.TEXT and not other.choices:
            raise mistake(node, f"There is no column {node.value!r} here; if it is text, put it in quotes.")
        return self.term(node, other.choices)

    def _triple(self, node: Node) -> Term:
        if len(node.children) != 3:
            raise mistake(node, "A triple has three parts; write (x,y,z).")
        parts = [self.term(child).require(Kind.NUMBER, user="A triple").evaluate for child in node.children]
        unknown = self.unknown

        def evaluate(row: Any) -> Any:
            values = tuple(part(row) for part in parts)
            return next((value for value in values if type(value) is unknown), values)

        return Term(node, Kind.TRIPLE, evaluate)

    def _comparison(self, node: Node) -> Term:
        left, right = self.term(node.children[0]), node.children[1]
        if left.kind is Kind.TEXT and left.is_literal and all(n.form == "literal" for n in right.children or [right]):
            name = match_name(left.node.value, list(self.fields))
            remedy = f'write the column as $("{name}")' if name else "name a column on one side"
            raise mistake(left.node, f"This is text, so the comparison is the same for every row; {remedy}.")
        if not node.value.endswith("in"):
            return operators.compare(node, node.value, left, self._right_operand(right, left), self.unknown)
        if not right.children:
            raise mistake(right, "This list is empty; name the values to look for.")
        # Evaluate the left side once, not for each item; otherwise nested lists take exponential time.
        left_value: list[Any] = [None]
        cached_left = left._replace(evaluate=lambda _row: left_value[0])
        tests = [
            operators.compare(item, "==", cached_left, self._right_operand(item, left), self.unknown).evaluate
            for item in right.children
        ]
        any_equal = connect(tests, True, self.unknown)

        def evaluate(row: Any) -> Any:
            left_value[0] = left.evaluate(row)
            return any_equal(row)

        found = Term(node, Kind.BOOLEAN, evaluate)
        return found if node.value == "in" else self._negate(found)

    def _negate(self, term: Term) -> Term:
        return term._replace(evaluate=lift(operator.not_, term, self.unknown))
