"""The typed fields that a filter can read, and the lookup of their names."""

from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from typing import Any, NamedTuple

from filter_lang.errors import closest


class Kind(Enum):
    """The type of a value, worded for error messages."""

    NUMBER = "a number"
    TEXT = "text"
    BOOLEAN = "true or false"
    TRIPLE = "an (x,y,z) triple"
    LIST = "a list"
    NULL = "null"


class Field(NamedTuple):
    name: str
    kind: Kind
    read: Callable[[Any], Any]
    choices: tuple[str, ...] = ()
    """Every value that the text, or an item of the list, can have. Empty when any is possible."""
    bits: int = 0
    """The width of a bit mask, which limits the bits that `~` flips; 0 for other fields."""


def loosely(name: str) -> str:
    return "".join(name.lower().replace("_", "").split())


def bare_name(name: str) -> str:
    """Returns the name as it is written without `$("...")`."""
    return name.replace("#", "Num").replace(" ", "")


def match_name(typed: str, names: Sequence[str]) -> str | None:
    """Looks up a name, ignoring case, spaces and underscores. `NumWarps` and `Warps` both find `# Warps`."""
    if typed in names:
        return typed
    wanted = loosely(typed)
    for count_sign in ("#", "num", ""):
        for name in names:
            if loosely(name).replace("#", count_sign) == wanted:
                return name
    return None


def no_such_column(typed: str, names: Iterable[str]) -> str:
    spellings = [bare_name(name) for name in names]
    guess = closest(bare_name(typed), spellings)
    remedy = f"did you mean {guess}?" if guess else f"the columns are {', '.join(spellings)}."
    return f"There is no column {typed!r} here; {remedy}"
