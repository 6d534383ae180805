"""Reads the C declarations of the record's structures and constants, so that Python repeats no size or offset."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from struct import Struct, calcsize
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

_CODES = {"u32": "I", "u64": "Q"}
_DECLARATION = re.compile(r"(?:SINCE\((\d+)\)\s+)?(APPENDED )?(union \{ )?(\w+) ([^;]+);")


class Member(NamedTuple):
    names: list[str]
    """Several for a union."""
    type: str
    codes: list[str]
    """The `struct` module's code for each of its values."""
    since: int
    """The first format that has it."""
    is_appended: bool
    """Whether earlier records of that format end before it."""


class Entry(tuple[Any, ...]):
    """A structure's values, with its members as attributes. An array or an inner structure is a tuple."""

    __slots__ = ()
    members: ClassVar[list[Member]]
    places: ClassVar[dict[str, int | slice]]

    if TYPE_CHECKING:

        def __getattr__(self, member: str) -> Any: ...

    @classmethod
    def getter(cls, members: str) -> Callable[[tuple[Any, ...]], tuple[Any, ...]]:
        """Returns a function that reads several members at once, which is quicker than their attributes."""
        return itemgetter(*(cls.places[member] for member in members.split()))

    def _replace(self, **changes: Any) -> Entry:
        values = list(self)
        for name, value in changes.items():
            values[self.places[name]] = value
        return type(self)(values)


class Form:
    """A structure as one format stores it, in entries of `step` bytes if it is in a table."""

    def __init__(self, entry: type[Entry], format: int, step: int = 0) -> None:
        self.entry = entry
        self._stored: list[int] = []
        self.offsets: dict[str, int] = {}
        codes, self.size, count = "<", 0, 0
        for member in entry.members:
            end = self.size + calcsize("<" + (own := "".join(member.codes)))
            if member.since <= format and (end <= step or not member.is_appended):
                self.offsets |= dict.fromkeys(member.names, self.size)
                self._stored += range(count, count + len(member.codes))
                codes, self.size = codes + own, end
            count += len(member.codes)
        self._struct = Struct(f"{codes}{max(0, step - self.size)}x")
        places = {at: place for place, at in enumerate(self._stored)}
        self._complete = itemgetter(*(places.get(at, -1) for at in range(count))) if len(places) < count else None

    def rows(self, data: bytes) -> Iterator[tuple[Any, ...]]:
        """Returns each entry's values, with zeros for the members that are not stored."""
        rows = self._struct.iter_unpack(data)
        return (complete((*row, 0)) for row in rows) if (complete := self._complete) else rows

    def column(self, data: bytes, member: str) -> Sequence[int]:
        """Returns one stored number of each entry, which is far quicker than `rows`."""
        (code,) = next(each.codes for each in self.entry.members if member in each.names)
        size, view = calcsize(code), memoryview(data)
        words = view.cast("Q") if code == "Q" else view.cast("I")
        return words[self.offsets[member] // size :: self._struct.size // size]

    def unpack_at(self, data: bytes, offset: int) -> Entry:
        """Returns one entry. Raises struct.error if it is cut off."""
        row = self._struct.unpack_from(data, offset)
        return self.entry(self._complete((*row, 0)) if self._complete else row)

    def pack(self, entry: Sequence[object]) -> bytes:
        return self._struct.pack(*(entry[at] for at in self._stored))


def parse(source: str) -> tuple[dict[str, type[Entry]], dict[str, int]]:
    """Returns the structures and the enumerators of a header, by name."""
    source = re.sub("//.*", "", source)
    structures: dict[str, type[Entry]] = {}
    for body, name in re.findall(r"typedef struct \{([^{}]*(?:\{[^{}]*\}[^{}]*)*)\} (\w+);", source):
        structures[name] = _entry_class(name, list(_members(body, structures)))
    constants, value = {}, 0
    for body in re.findall(r"enum[\w ]*\{([^}]*)", source):
        for name, stated in re.findall(r"(\w+)(?: = (\d+))?", body):
            constants[name] = value = int(stated or value + 1)
    return structures, constants


def _members(body: str, structures: dict[str, type[Entry]]) -> Iterator[Member]:
    since = 1
    for format, appended, union, kind, names in _DECLARATION.findall(body):
        since = int(format or since)
        inner = [code for member in structures[kind].members for code in member.codes] if kind in structures else None
        for name, length in [(names, "")] if union else re.findall(r"(\w+)(?:\[(\d+)\])?", names):
            codes = [f"{length}s"] if kind == "char" else (inner or [_CODES[kind]]) * int(length or 1)
            yield Member(name.split(", "), kind, codes, since, bool(appended))


def _entry_class(name: str, members: list[Member]) -> type[Entry]:
    places: dict[str, int | slice] = {}
    end = 0
    for member in members:
        start, end = end, end + len(member.codes)
        places |= dict.fromkeys(member.names, start if end == start + 1 else slice(start, end))
    getters = {member: property(itemgetter(place)) for member, place in places.items()}
    return type(name, (Entry,), {"__slots__": (), "members": members, "places": places, **getters})
