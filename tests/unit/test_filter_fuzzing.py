"""Seeded random filters. CUDAINFO_FUZZ_CASES sets how many each test tries."""

import os
import random
import re
from collections import Counter

import pytest
from random_filters import STATUSES, UNKNOWN, Maker, random_pattern, random_row, random_text
from support import ROOT

from cudainfo.model import Unavailable
from filter_lang import Field, FilterError, Kind, compile_filter, limits
from filter_lang.completion import complete
from filter_lang.patterns import compile_search

CASES = int(os.environ.get("CUDAINFO_FUZZ_CASES", 10_000))
SHAPES = {
    "Wait Line": (Kind.NUMBER,),
    "Size": (Kind.NUMBER,),
    "Active Mask": (Kind.NUMBER, (), 32),
    "Name": (Kind.TEXT,),
    "Status": (Kind.TEXT, STATUSES),
    "blockIdx": (Kind.TRIPLE,),
    "Lanes": (Kind.LIST, STATUSES),
}
FIELDS = [
    Field(name, kind, lambda row, name=name: Unavailable("?") if row[name] is UNKNOWN else row[name], *rest)
    for name, (kind, *rest) in SHAPES.items()
]
SPLINTERS = [
    *SHAPES,
    *"()[]{},.!~-+*/%&|^<>=$#'\"\\?“„’≠\0\n\x1b\udc80²٣İ",
    *("in", "not", "null", "true", "None", "0", "0x", "0b_", "1.5", "-1", "()", ".x", "[9]", ".Matches(", "popcount("),
    *("9" * 38, "9" * 5000, "9" * 400 + ".0", "{9999999999}", "(?P<", "(?a)", "(?u)", r"\1", r"\N{", "(" * 200),
]


def verdict(text, **row):
    result = compile_filter(text, FIELDS, Unavailable).test(row)
    return UNKNOWN if isinstance(result, Unavailable) else result


def test_filters_agree_with_an_independent_evaluator():
    chance, answers = random.Random(1), Counter()
    for _ in range(CASES):
        row = random_row(chance)
        text, expected, _ = Maker(chance, row).condition(2)
        assert verdict(text, **row) is expected, (text, row)
        answers[expected] += 1
    assert min(answers[answer] for answer in (True, False, UNKNOWN)) > CASES / 20


def test_damaged_filters_give_a_verdict_or_one_sentence():
    chance, refused = random.Random(2), 0
    for _ in range(CASES):
        row = random_row(chance)
        pieces = re.findall(r"\w+|.", Maker(chance, row).condition(1).text)
        for _ in range(chance.choice([1, 1, 2, 5])):
            start = chance.randint(0, len(pieces))
            pieces[start : start + chance.choice([0, 1, 1, 3, 99])] = chance.choices(SPLINTERS, k=chance.randrange(2))
        text = "".join(pieces)
        assert 0 <= complete(text, FIELDS)[0] <= len(text)
        try:
            outcome = verdict(text, **row)
        except FilterError as error:
            outcome = error
        if isinstance(outcome, FilterError):
            refused += 1
            sentence, excerpt, carets = outcome.explain(text).split("\n")
            assert (sentence + excerpt + carets).isprintable(), text
            assert sentence.endswith((".", "?")), text
            assert len(sentence) < 1300
        else:
            assert outcome is UNKNOWN or type(outcome) is bool, text
    assert CASES / 2 < refused < CASES * 0.95


def test_regular_expressions_agree_with_pythons():
    chance, found = random.Random(3), 0
    for _ in range(CASES // 5):
        pattern, ignore_case = chance.choice(["", "", "(?a)"]) + random_pattern(chance), chance.random() < 0.3
        ours, theirs = compile_search(pattern, ignore_case), re.compile(pattern, re.IGNORECASE * ignore_case)
        for text in (random_text(chance) for _ in range(5)):
            assert ours(text) is bool(theirs.search(text)), (pattern, ignore_case, text)
            found += ours(text)
    assert CASES / 4 < found < CASES * 3 / 4


def test_rewritten_wildcards_agree_with_pythons():
    chance, found = random.Random(4), 0
    for _ in range(CASES // 5):
        body = chance.choices([*"abB_ .é", ".*", ".*", ".+", ".*?", "|", r"\.*", "[.*]"], k=chance.randrange(6))
        pattern = (
            chance.choice(["", "(?i)"]) + chance.choice(["", "^", ".*"]) + "".join(body) + chance.choice(["", "$"])
        )
        ignore_case = chance.random() < 0.3
        ours, theirs = compile_search(pattern, ignore_case), re.compile(pattern, re.IGNORECASE * ignore_case)
        for text in (random_text(chance) for _ in range(5)):
            assert ours(text) is bool(theirs.search(text)), (pattern, ignore_case, text)
            found += ours(text)
    assert CASES / 4 < found < CASES * 3 / 4


def nested(form, depth, core="Size"):
    for _ in range(depth):
        core = form.format(core)
    return core


def test_nested_lists_do_not_multiply():
    assert verdict(nested("({}) in (true, true, true)", 40, "Size == 1"), Size=2) is False


def test_products_stay_small():
    assert verdict(nested("({0} * {0})", 12) + " > 0", Size=2**47) is UNKNOWN


@pytest.mark.parametrize(
    ("within", "beyond", "phrase"),
    [
        ("true".ljust(100_000), "true".ljust(100_001), "longer than 100,000"),
        (nested("({})", 99), nested("({})", 100), "100 deep"),
        (nested("+popcount({})", 49), nested("+popcount({})", 50), "100 deep"),
        (nested("({}" + "|1" * 33 + ")", 3), nested("({}" + "|1" * 33 + ")", 30), "100 deep"),
        (f"{2**128 - 1} > Size", f"{2**128} > Size", "128 bits"),
        (f"{2**128 - 1:#b} > Size", f"$(0x{'f' * 9000}) > Size", "128 bits"),
        (f'Name.Matches("{"a" * 5000}")', f'Name.Matches("{"a" * 5001}")', "5,000 characters"),
        (*(f'Name.Matches("{nested("({})", depth)}")' for depth in (50, 2000)), "nests too deeply"),
        ('Name.Matches("(?<=a)b")', 'Name.Matches("(?<=a+)b")', "fixed-width"),
    ],
    ids=lambda text: text[:16],
)
def test_limits(within, beyond, phrase):
    assert type(verdict(within, Size=1, Name="a")) is bool
    with pytest.raises(FilterError, match=phrase):
        compile_filter(beyond, FIELDS, Unavailable)


def test_the_manual_states_the_limits():
    stated = re.findall(r"\d[\d,]*\d", (ROOT / "docs/filters.md").read_text().partition("## Limits")[2])
    assert {f"{value:,}" for name, value in vars(limits).items() if name.isupper()} <= set(stated)
