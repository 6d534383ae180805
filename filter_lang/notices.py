"""Notices for a filter that is valid, but likely means something other than what was intended."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from filter_lang.fields import Field, match_name
from filter_lang.parser import COMPARISONS, Node
from filter_lang.spelling import spell_name
from filter_lang.terms import Evaluate, Unknown

_LONGEST_QUOTE, _MOST_NOTICES = 60, 4
_NONE = frozenset[str]()


def about_text(text: str, tree: Node, fields: Mapping[str, Field]) -> list[str]:
    """Returns what can be told without reading a row."""
    quoted = [(node, name) for parent in tree.walk() for node, name in _quoted_columns(parent, fields)]
    notices = [
        f"{_quote(text, node)} is text, not the column; write that as {spell_name(name)}." for node, name in quoted
    ]
    notices += _ranges(text, tree, "Column")
    if not notices:
        notices += (
            f"`{_quote(text, node)}` uses no column, so it is the same for every row; compare a column with a value."
            for node in _constant_conditions(tree)
        )
    return list(dict.fromkeys(notices))[:_MOST_NOTICES]


def _quote(text: str, node: Node) -> str:
    part = " ".join(text[node.start : node.end].split())
    return part if len(part) <= _LONGEST_QUOTE else part[:_LONGEST_QUOTE] + "..."


def _quoted_columns(parent: Node, fields: Mapping[str, Field]) -> Iterator[tuple[Node, str]]:
    def is_text(node: Node) -> bool:
        return node.form == "literal" and isinstance(node.value, str)

    if parent.form in ("method", "call") and parent.children and is_text(first := parent.children[0]):
        if name := match_name(first.value, list(fields)):
            yield first, name
    elif parent.form == "binary" and parent.value in COMPARISONS:
        # A value may resemble a column's name, as a function called `kernel` does, or be a status such as Exception.
        for side in filter(is_text, parent.children):
            if side.value in fields and not any(side.value in field.choices for field in fields.values()):
                yield side, side.value


def _ranges(text: str, node: Node, column: str) -> Iterator[str]:
    if node.form == "binary" and node.value in COMPARISONS and node.children[0].form != "literal":
        column = _quote(text, node.children[0])
    if node.form == "binary" and node.value == "-" and all(type(side.value) is int for side in node.children):
        low, high = node.children
        if low.value < high.value:
            first, last = _quote(text, low), _quote(text, high)
            yield (
                f"{first}-{last} is a subtraction, which gives {low.value - high.value}; "
                f"for a range, write `{column} >= {first} && {column} <= {last}`."
            )
    for child in node.children:
        yield from _ranges(text, child, column)


def _constant_conditions(node: Node) -> Iterator[Node]:
    if not any(each.form in ("name", "column") for each in node.walk()):
        yield node
    elif node.form == "logical":
        # Scripts start a list of conditions with true or false.
        for child in node.children:
            yield from () if child.form == "literal" else _constant_conditions(child)


class NullWatch:
    """Finds the rows that match only because a cell is null: they stop matching when null counts as unknown."""

    def __init__(self, tree: Node, fields: Mapping[str, Field]) -> None:
        parts = (part for node in tree.walk() if _allows_for_null(node) for part in node.walk())
        meant = {match_name(part.value, list(fields)) for part in parts if part.form in ("name", "column")}
        self.fields = [field if field.name in meant else self._watched(field) for field in fields.values()]
        """The filter must be compiled against these."""
        self._seen: set[str] = set()
        self._in_place_of_null: object = None

    def _watched(self, field: Field) -> Field:
        name, read = field.name, field.read

        def watched(row: Any) -> Any:
            if (value := read(row)) is not None:
                return value
            self._seen.add(name)
            return self._in_place_of_null

        return field._replace(read=watched)

    @property
    def has_seen_null(self) -> bool:
        return bool(self._seen)

    def blame(self, test: Evaluate, unknown: Unknown, row: Any) -> frozenset[str]:
        """For a row that `test` accepts: its null fields if it is accepted only because of them, or else none."""
        before, self._seen, self._in_place_of_null = self._seen, set(), unknown("the cell is empty")
        try:
            return _NONE if test(row) is True else frozenset(self._seen)
        finally:
            self._seen, self._in_place_of_null = before, None


def about_nulls(blamed: Counter[frozenset[str]]) -> list[str]:
    """`blamed` counts the matching rows by what NullWatch.blame gave."""
    count, names = blamed.total() - blamed[_NONE], sorted(_NONE.union(*blamed))
    if not count:
        return []
    rows = "1 row matches" if count == 1 else f"{count} rows match"
    tests = " && ".join(f"{spell_name(name)} != null" for name in names)
    return [f"{rows} only because {' or '.join(names)} is empty there; require `{tests}` to leave such rows out."]


def _is_null(node: Node) -> bool:
    return (node.form, node.value) == ("literal", None) or (node.form == "name" and node.value.lower() == "none")


def _allows_for_null(node: Node) -> bool:
    """Whether it asks about null itself, as `a == null`, `a in (1, null)`, `!a` and `unavailable(a)` do."""
    if node.form == "unary":
        return node.value == "!" and node.children[0].form in ("name", "column")
    if node.form == "binary" and node.value in COMPARISONS:
        return any(map(_is_null, node.walk()))
    return node.form == "call" and match_name(node.value, ["unavailable"]) is not None
