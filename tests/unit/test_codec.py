import json
import math
from collections.abc import Sequence
from enum import Enum
from typing import Annotated, NamedTuple

import pytest

from cudainfo.errors import Unavailable
from cudainfo.support.codec import Json, Mismatch, decode, encode, replaced


class Colour(Enum):
    RED = "red"


class Span(NamedTuple):
    start: int
    end: int

    @property
    def is_consistent(self):
        return self.start <= self.end


class Name(NamedTuple):
    text: str


class Thing(NamedTuple):
    span: Annotated[Span, Json(is_inline=True)]
    colour: Colour
    point: tuple[int, int]
    parts: Sequence[Span | Name] = ()
    size: Annotated[int | Unavailable | None, Json("bytes")] = None
    owner: Annotated[str | Unavailable, Json(reason_key="owner_problem")] = "nobody"
    weight: float = 0.0


THING = Thing(Span(1, 2), Colour.RED, (3, 4), (Name("a"), Span(5, 6)), Unavailable("lost"), Unavailable("no"), math.inf)
KEYS = {
    "start": 1,
    "end": 2,
    "colour": "red",
    "point": [3, 4],
    "parts": [{"text": "a"}, {"start": 5, "end": 6}],
    "bytes": None,
    "unavailable": {"bytes": "lost"},
    "owner": None,
    "owner_problem": "no",
    "weight": "inf",
}


def test_a_record_goes_to_strict_json_and_back():
    assert json.loads(json.dumps(encode(THING), allow_nan=False)) == KEYS
    assert decode(Thing, KEYS) == THING


def test_missing_keys_take_their_defaults_and_unknown_ones_are_ignored():
    found = decode(Thing, {"start": 1, "end": 1, "colour": "red", "point": [0, 0], "later": 7})
    assert found == Thing(Span(1, 1), Colour.RED, (0, 0))


@pytest.mark.parametrize(
    ("change", "path"),
    [
        ({"start": True}, ("start",)),
        ({"start": 3}, ()),
        ({"colour": "blue"}, ("colour",)),
        ({"point": [1]}, ("point",)),
        ({"point": [1, "2"]}, ("point", 1)),
        ({"parts": [{"text": "a"}, {"start": 5}]}, ("parts", 1, "end")),
        ({"parts": "ab"}, ("parts",)),
        ({"owner_problem": None}, ("owner",)),
        ({"weight": "heavy"}, ("weight",)),
    ],
)
def test_a_value_that_does_not_fit_is_refused_by_its_path(change, path):
    with pytest.raises(Mismatch) as raised:
        decode(Thing, KEYS | change)
    assert raised.value.path == path


def test_records_of_one_type_are_replaced_at_any_depth():
    found = replaced([THING], Span, lambda span: span._replace(end=9))
    assert found == [THING._replace(span=Span(1, 9), parts=(Name("a"), Span(5, 9)))]
