"""Turns tokens into a syntax tree, with C's precedence."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from filter_lang.errors import FilterError
from filter_lang.limits import DEEPEST_FILTER, LONGEST_FILTER
from filter_lang.tokens import Token, tokenize

COMPARISONS = ("==", "!=", "<", "<=", ">", ">=", "in", "not in")
BITWISE = ("|", "^", "&")
_PRECEDENCE_LEVELS = (
    ("||",),
    ("&&",),
    ("|",),
    ("^",),
    ("&",),
    ("==", "!=", "in", "not in"),
    ("<", "<=", ">", ">="),
    ("<<", ">>"),
    ("+", "-"),
    ("*", "/", "%"),
)
_TOO_DEEP = f"The filter nests more than {DEEPEST_FILTER} deep; simplify it."
_PRECEDENCE = {operator: level for level, operators in enumerate(_PRECEDENCE_LEVELS) for operator in operators}


class Node(NamedTuple):
    form: str
    """One of literal, name, column, unary, binary, logical, tuple, member, method, call and index."""
    value: Any
    """The literal, the name or the operator."""
    children: tuple["Node", ...]
    start: int
    end: int
    parenthesised: bool = False

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()


def parse(text: str) -> Node:
    if len(text) > LONGEST_FILTER:
        message = f"The filter is longer than {LONGEST_FILTER:,} characters; shorten it, with ranges or in (...)."
        raise FilterError(message, LONGEST_FILTER, LONGEST_FILTER)
    parser = _Parser(tokenize(text))
    tree = parser.expression()
    extra = parser.next
    if extra.kind == ")":
        raise FilterError("This parenthesis closes nothing; remove it or add its partner.", extra.start, extra.end)
    if extra.kind != "end":
        raise FilterError("An operator is missing before this; join conditions with && or ||.", extra.start, extra.end)
    # The parser limits its recursion, but left-associative chains can make the tree deeper than that.
    level = [tree]
    for _ in range(DEEPEST_FILTER):
        level = [child for node in level for child in node.children]
    if level:
        raise FilterError(_TOO_DEEP, level[0].start, level[0].end)
    return tree


class _Parser:
    def __init__(self, tokens: list[Token]) -> None:
        self._tokens = tokens
        self._position = 0
        self._depth = 0

    @property
    def next(self) -> Token:
        return self._tokens[self._position]

    def _take(self) -> Token:
        self._position += 1
        return self._tokens[self._position - 1]

    def _expect(self, kind: str, message: str) -> Token:
        if self.next.kind != kind:
            raise FilterError(message, self.next.start, self.next.end)
        return self._take()

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > DEEPEST_FILTER:
            raise FilterError(_TOO_DEEP, self.next.start, self.next.end)

    def _binary_operator(self) -> str:
        if self.next.kind == "not" and self._tokens[self._position + 1].kind == "in":
            return "not in"
        return self.next.kind

    def expression(self, min_precedence: int = 0) -> Node:
        depth = self._depth
        self._descend()
        left = self._operand()
        while _PRECEDENCE.get(operator := self._binary_operator(), -1) >= min_precedence:
            if operator in ("&&", "||"):
                # Kept flat, so that a generated list of alternatives does not count as nesting.
                terms = [left]
                while self.next.kind == operator:
                    self._take()
                    terms.append(self.expression(_PRECEDENCE[operator] + 1))
                left = Node("logical", operator, tuple(terms), left.start, terms[-1].end)
                continue
            self._descend()
            self._position += len(operator.split())
            right = self._in_list() if operator.endswith("in") else self.expression(_PRECEDENCE[operator] + 1)
            left = Node("binary", operator, (left, right), left.start, right.end)
            _reject_precedence_traps(left)
        self._depth = depth
        return left

    def _in_list(self) -> Node:
        closing = "]" if self.next.kind == "[" else ")"
        start = self.next.start
        self._expect("[" if closing == "]" else "(", "'in' needs a list in parentheses, as in: in (1, 2, 3).")
        items, end = self._list(closing)
        return Node("tuple", None, items, start, end)

    def _list(self, closing: str) -> tuple[tuple[Node, ...], int]:
        items = []
        while self.next.kind != closing:
            items.append(self.expression())
            if self.next.kind != ",":
                break
            self._take()
        return tuple(items), self._expect(closing, f"A closing {closing} is missing here; add it.").end

    def _operand(self) -> Node:
        if self.next.kind in ("!", "-", "+", "~", "not"):
            sign = self._take()
            # As in Python and SQL, `not` applies to a whole comparison; the other unary operators bind as in C.
            operand = self.expression(_PRECEDENCE["|"] if sign.kind == "not" else len(_PRECEDENCE_LEVELS))
            return Node("unary", "!" if sign.kind == "not" else sign.kind, (operand,), sign.start, operand.end)
        node = self._primary()
        while self.next.kind in (".", "["):
            self._descend()
            node = self._member(node) if self._take().kind == "." else self._index(node)
        return node

    def _member(self, owner: Node) -> Node:
        word = self._expect("name", "A name must follow the dot, as in .x or .Contains(...).")
        name = Node("name", word.value, (), word.start, word.end)
        if self.next.kind != "(":
            return Node("member", name, (owner,), owner.start, word.end)
        self._take()
        arguments, end = self._list(")")
        return Node("method", name, (owner, *arguments), owner.start, end)

    def _index(self, owner: Node) -> Node:
        index = self.expression()
        end = self._expect("]", "A closing ] is missing here; add it.").end
        return Node("index", None, (owner, index), owner.start, end)

    def _primary(self) -> Node:
        token = self.next
        if token.kind not in ("literal", "name", "$", "(", "["):
            raise FilterError("A column or a value is missing here; add one.", token.start, token.end)
        self._take()
        if token.kind == "literal":
            return Node("literal", token.value, (), token.start, token.end)
        if token.kind == "name":
            return self._name(token)
        if token.kind == "$":
            usage = 'A column\'s exact name is written $("Active Mask").'
            self._expect("(", usage)
            name = self._expect("literal", usage)
            return Node("column", str(name.value), (), token.start, self._expect(")", usage).end)
        items, end = self._list(")" if token.kind == "(" else "]")
        if len(items) == 1:
            return items[0]._replace(start=token.start, end=end, parenthesised=True)
        return Node("tuple", None, items, token.start, end)

    def _name(self, first: Token) -> Node:
        if self.next.kind == "(":
            self._take()
            arguments, end = self._list(")")
            return Node("call", first.value, arguments, first.start, end)
        words = [first]
        while self.next.kind == "name":
            words.append(self._take())
        return Node("name", " ".join(str(word.value) for word in words), (), first.start, words[-1].end)


def _reject_precedence_traps(node: Node) -> None:
    """Rejects `a & 1 == 1` and `a < b < c`, which C's precedence parses in an unexpected way."""
    if not any(c.form == "binary" and c.value in COMPARISONS and not c.parenthesised for c in node.children):
        return
    if node.value in BITWISE:
        sign = node.value
        joining = "" if sign == "^" else f", or use {sign * 2} to join conditions"
        message = f"As in C, a comparison binds tighter than {sign}; add parentheses, as in (a {sign} 1) == 1{joining}."
        raise FilterError(message, node.start, node.end)
    if node.value in COMPARISONS:
        raise FilterError("Comparisons do not chain; write a < b && b < c.", node.start, node.end)
