"""A scan of memory, which decides whole ranges at once, against the same filter applied to each row."""

import math
import random
import struct
from collections import Counter
from types import SimpleNamespace

import pytest

from cudainfo.analysis.arrays.selections import Selection
from cudainfo.analysis.memory.value_types import TYPES
from cudainfo.pages.memory import page_of, rows_of
from cudainfo.query import FilterMistake, Query, View
from cudainfo.query.scanning import Scan

NUMBERS = ("0", "1", "-1", "2", "3", "7", "100", "0.1", "-0.1", "1.5", "65504", "1e-40", "1e38", "1e308", "inf", "-inf")
SHAPE, FIRST, COUNT = (5, 8, 24), 40, 1000
"""The last 80 values lie behind the array, and have no coordinates."""


def number(chance, depth):
    roll = chance.randrange(7 if depth else 4)
    if roll < 2:
        return "Value"
    if roll == 2:
        return chance.choice(NUMBERS)
    if roll == 3:
        return chance.choice(["Index", "Row", "Column", "Dim0", "Dim1", "Value"])
    if roll == 4:
        return f"{chance.choice(['abs', 'abs', '-', '~', 'popcount'])}({number(chance, depth - 1)})"
    sign = chance.choice([*"++--**//%&", "<<", ">>"])
    return f"({number(chance, depth - 1)} {sign} {number(chance, depth - 1)})"


def condition(chance, depth):
    roll, left = chance.randrange(8 if depth else 5), number(chance, 2)
    if roll < 2:
        return f"{left} {chance.choice(['<', '<=', '>', '>=', '==', '!='])} {number(chance, 1)}"
    if roll == 2:
        return f"{left} {chance.choice(['in', 'not in'])} ({', '.join(chance.sample([*NUMBERS, 'nan', 'null'], 3))})"
    if roll == 3:
        return f"{chance.choice(['isnan', 'isinf', 'isfinite', 'unavailable'])}({left})"
    if roll == 4:
        return left
    if roll == 5:
        return f"!({condition(chance, depth - 1)})"
    return f"({condition(chance, depth - 1)} {chance.choice(['&&', '||'])} {condition(chance, depth - 1)})"


def values_of(chance, kind):
    """Random bits, and the neighbours of the filters' numbers and of the type's ends."""
    width, near = 8 * kind.size, [0]
    near.append(1 << width - 1)
    for each in map(float, NUMBERS):
        if not kind.is_float:
            near.append(int(each) if math.isfinite(each) else 0)
        elif kind.name == "double" or math.isinf(each) or abs(each) < (65505 if kind.name == "half" else 3e38):
            packed = struct.pack("<f" if kind.needs_widening else f"<{kind.code}", each)
            near.append(int.from_bytes(packed[-kind.size :], "little"))
    picked = (chance.choice(near) + chance.randint(-1, 1) if at % 4 else chance.getrandbits(64) for at in range(COUNT))
    return b"".join((bits % (1 << width)).to_bytes(kind.size, "little") for bits in picked)


def selection(kind):
    buffer = SimpleNamespace(address=4096, dimensions=(), subscripts=[], tensor=None, gpu=None)
    return Selection(buffer, kind, SHAPE)


@pytest.mark.parametrize("name", ["float", "double", "half", "bfloat16", "fp8_e4m3", "int32", "uint64", "int8"])
def test_random_filters_find_the_same_rows(name):
    chance, kind = random.Random(name), TYPES[name]
    values, data, telling = selection(kind), values_of(chance, kind), 0
    for turn in range(60):
        try:
            query = Query(page_of(values), View(text := condition(chance, 2)))
        except FilterMistake:
            continue
        rows, undecided = query.matching(None, rows_of(data, kind, FIRST * kind.size))
        scan = Scan(query, values, uses_numpy=turn % 2 == 0)
        marks = scan.marks(data, FIRST)
        assert [FIRST + at for at, mark in enumerate(marks) if mark] == [row[0] for row in rows], text
        assert (len(marks), scan.undecided) == (COUNT, undecided), text
        telling += 0 < len(rows) < COUNT
    assert telling > 10


@pytest.mark.parametrize(
    "text",
    [
        "isnan(Value)",
        "!isfinite(Value)",
        "Value != Value",
        "Value == 0.1",
        "Value in (1.5, -inf, nan)",
        "abs(Value - 1) > 1e-3",
        "Value * 2 + 1 < 0 || Value / 3 > 10",
        "Index >= 500",
        "Row == 7",
    ],
)
def test_common_filters_test_no_single_row(text):
    values, reads = selection(TYPES["float"]), Counter()
    query = Query(page_of(values), View(text))
    apply = query.matching
    query.matching = lambda gpu, rows: reads.update(rows=len(rows)) or apply(gpu, rows)
    assert 1 in Scan(query, values).marks(values_of(random.Random(0), TYPES["float"])[: 4 * 900], 0)
    assert reads["rows"] <= (24 if "Row" in text else 0)
