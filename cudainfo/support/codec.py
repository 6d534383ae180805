"""Turns typed records into JSON's values and back, by their annotations.

A record is a NamedTuple, and its fields' names are the keys. One that has `to_json` and `from_json` has a form of its
own. An Unavailable is null, with its reason under "unavailable". Reading ignores keys that it does not know, gives a
missing one its field's default, and refuses a record whose `is_consistent` is false.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, TypeVar, Union, get_args, get_origin, get_type_hints

from cudainfo.errors import Unavailable

_T = TypeVar("_T")
_Part = TypeVar("_Part")
_Decoder = Callable[[Any], Any]
_REASONS = "unavailable"
_NAMES = {str: "text", int: "a whole number", float: "a number", bool: "true or false", NoneType: "null"}
_NOT_FINITE = ("nan", "inf", "-inf")


class Json(NamedTuple):
    """In `Annotated`, says where a field stands, if not under its own name."""

    key: str | None = None
    reason_key: str | None = None
    is_inline: bool = False
    """Whether the keys of the field's record stand among those of its owner."""


class Mismatch(ValueError):
    """Says which value does not fit, as in "faults.0.pc is not a whole number"."""

    def __init__(self, problem: str, *path: str | int) -> None:
        super().__init__(f"{'.'.join(map(str, path)) or 'it'} {problem}")
        self.problem, self.path = problem, path

    def within(self, key: str | int) -> Mismatch:
        return Mismatch(self.problem, key, *self.path)


class _Field(NamedTuple):
    name: str
    key: str
    form: Json
    types: tuple[Any, ...]
    may_be_unavailable: bool


def _alternatives(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


@cache
def _fields(record: Any) -> list[_Field]:
    fields = []
    for name, annotated in get_type_hints(record, include_extras=True).items():
        hint, form = get_args(annotated) if get_origin(annotated) is Annotated else (annotated, Json())
        types = tuple(each for each in _alternatives(hint) if each is not Unavailable)
        fields.append(_Field(name, form.key or name, form, types, Unavailable in _alternatives(hint)))
    return fields


def encode(value: Any, finish: Callable[[Any, dict[str, Any]], Any] = lambda _record, keys: keys) -> Any:
    """`finish` gets each record with its keys, and returns what is to stand for it."""
    if hasattr(value, "to_json"):
        return value.to_json()
    if hasattr(value, "_fields"):
        return finish(value, _encode_fields(value, finish))
    if isinstance(value, list | tuple):
        return [item if type(item) is int else encode(item, finish) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value.value if isinstance(value, Enum) else None if isinstance(value, Unavailable) else value


def _encode_fields(record: Any, finish: Callable[[Any, dict[str, Any]], Any]) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for field, value in zip(_fields(record.__class__), record, strict=True):
        keys |= encode(value, finish) if field.form.is_inline else {field.key: encode(value, finish)}
        reason = value.reason if isinstance(value, Unavailable) else None
        if field.form.reason_key:
            keys[field.form.reason_key] = reason
        elif field.may_be_unavailable:
            keys.setdefault(_REASONS, {}).update({field.key: reason} if reason else {})
    return keys


def decode(record: type[_T], value: Any) -> _T:
    """Raises Mismatch. A sequence comes back as a tuple."""
    types: tuple[Any, ...] = (record,)
    found: _T = _decoder(types)(value)
    return found


def decode_list(item: type[_T], value: Any) -> tuple[_T, ...]:
    """Raises Mismatch."""
    found: tuple[_T, ...] = _sequence_decoder((item,), None)(value)
    return found


@cache
def _decoder(types: tuple[Any, ...]) -> _Decoder:
    """For a value of any of these types. The first that fits is taken."""
    plain, others = _NAMES.keys() & types, [_compound_decoder(each) for each in types if each not in _NAMES]
    expected = "is not " + " or ".join(_NAMES[each] for each in types if each in plain)

    def decode_any(value: Any) -> Any:
        if type(value) in plain:
            return value
        if float in plain and (type(value) is int or value in _NOT_FINITE):
            return float(value) if type(value) is str else value
        first = None
        for other in others:
            try:
                return other(value)
            except Mismatch as mismatch:
                first = first or mismatch
        raise first or Mismatch(expected)

    return others[0] if len(types) == len(others) == 1 else decode_any


def _compound_decoder(hint: Any) -> _Decoder:
    if get_origin(hint) in (Sequence, tuple):
        item, *rest = get_args(hint)
        return _sequence_decoder(_alternatives(item), len(rest) + 1 if rest and ... not in rest else None)
    if not (issubclass(hint, Enum) or hasattr(hint, "from_json")):
        return _record_decoder(hint)

    make = getattr(hint, "from_json", hint)

    def decode_own_form(value: Any) -> Any:
        try:
            return make(value)
        except Mismatch:
            raise
        except (ValueError, TypeError, KeyError):
            raise Mismatch("has a value that this version does not know") from None

    return decode_own_form


def _sequence_decoder(types: tuple[Any, ...], length: int | None) -> _Decoder:
    plain, decode_item = _NAMES.keys() & types, _decoder(types)

    def decode_sequence(value: Any) -> Any:
        if type(value) is not list or length not in (None, len(value)):
            raise Mismatch(f"is not a list of {length}" if length else "is not a list")
        if plain and plain.issuperset(map(type, value)):
            return tuple(value)
        items = []
        try:
            for item in value:
                items.append(decode_item(item))
        except Mismatch as mismatch:
            raise mismatch.within(len(items)) from None
        return tuple(items)

    return decode_sequence


def _record_decoder(record: Any) -> _Decoder:
    plan = [(field, _NAMES.keys() & field.types, _decoder(field.types)) for field in _fields(record)]
    defaults, names = record._field_defaults, [field.key for field, _, _ in plan]
    is_checked = hasattr(record, "is_consistent")
    absent = [each if type(each := defaults.get(field.name, ...)) in plain else ... for field, plain, _ in plan]

    @cache
    def to_decode(types: tuple[type, ...]) -> list[tuple[int, _Field, _Decoder]]:
        """Leaves out the plain values, of which a large job's summaries have millions."""
        fields = enumerate(plan)
        return [
            (at, each, how) for at, (each, plain, how) in fields if types[at] not in plain or each.may_be_unavailable
        ]

    def decode_field(field: _Field, decode_value: _Decoder, keys: dict[str, Any]) -> Any:
        if field.form.is_inline:
            return decode_value(keys)
        if field.may_be_unavailable:
            reasons = keys if field.form.reason_key else keys.get(_REASONS)
            if isinstance(reasons, dict) and isinstance(reason := reasons.get(field.form.reason_key or field.key), str):
                return Unavailable(reason)
        try:
            return decode_value(keys[field.key]) if field.key in keys else defaults[field.name]
        except KeyError:
            raise Mismatch("is missing", field.key) from None
        except Mismatch as mismatch:
            raise mismatch.within(field.key) from None

    def decode_record(keys: Any) -> Any:
        if type(keys) is not dict:
            raise Mismatch("is not an object")
        values = [*map(keys.get, names, absent)]
        for at, field, decode_value in to_decode(tuple(map(type, values))):
            values[at] = decode_field(field, decode_value, keys)
        made = tuple.__new__(record, values)
        if is_checked and not made.is_consistent:
            raise Mismatch("has values that contradict each other")
        return made

    return decode_record


def replaced(value: _T, record: type[_Part], change: Callable[[_Part], _Part]) -> _T:
    """A copy in which each record of that type, at any depth, is changed."""
    found: Any = value
    if isinstance(found, record):
        found = change(found)
    elif isinstance(found, list | tuple):
        found = getattr(found, "_make", type(found))(replaced(part, record, change) for part in found)
    return found  # type: ignore[no-any-return]
