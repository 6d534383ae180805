import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pygments.token import Error, Name, Number, String

from filter_lang import Field, FilterError, Kind, compile_filter
from filter_lang.highlight import FilterLexer
from filter_lang.spelling import equals


class Unknown:
    def __init__(self, reason):
        self.reason = reason


ROW = {
    "Name": "barrier_kernel",
    "Path": "C:\\src\\a1.cu",
    "Active Mask": 0xAAAAA0AA,
    "CUcontext": 0x02C8C258,
    "MemoryAllocationType": "Host",
    "Size": 2000,
    "# Warps": 4,
    "m": -math.inf,
    "e": math.nan,
    "Status": "Not Launched",
    "Exception": None,
    "Wait Line": None,
    "Line": Unknown("no lines"),
    "Is Kernel": True,
    "blockIdx": (1, 2, 0),
    "Lanes": ("Active", "Exited", "Exited"),
}
STATUSES = ("Active", "Exited", "Breakpoint", "Not Launched")
SHAPES = {
    "Active Mask": (Kind.NUMBER, (), 32),
    "Status": (Kind.TEXT, STATUSES),
    "Exception": (Kind.TEXT, ("Trap", "Warp Illegal Address")),
    "Is Kernel": (Kind.BOOLEAN,),
    "blockIdx": (Kind.TRIPLE,),
    "Lanes": (Kind.LIST, STATUSES),
}


def field(name):
    kind, *rest = SHAPES.get(name, (Kind.TEXT if isinstance(ROW[name], str) else Kind.NUMBER,))
    return Field(name, kind, lambda row: row[name], *rest)


def evaluate(text):
    return compile_filter(text, map(field, ROW), Unknown).test(ROW)


TRUE = r"""
$("Active Mask") == 0xaaaaa0aa
ActiveMask == active_mask && active mask == $('activemask')
NumWarps == 4 && Warps == 4 && # Warps == #warps && $("# Warps") == 4
Name.StartsWith("bar")
Name.Endswith('kernel') && name.CONTAINS("r_k") && Name.matches("^b.*l$")
!Name.Contains("baz")
CUcontext==0x02c8c258
MemoryAllocationType == "Host" && Size > 100
Size = 2000 and not Size <> 2000 or false
NOT Size == 1 AND Size ≥ 2000
Name == “barrier_kernel” && Name != ‘x’
0XFFu == 255 && 0b101 == 5 && 10ULL == 010 && 1_000 == 1000 && 1.5 * 2 == 3
1 + 2 * 3 == 7 && 1 << 2 + 1 == 8 && (1 | 2 ^ 3 & 1) == 3 && 8 - 4 - 2 == 2
7 / 2 == 3 && -7 / 2 == -3 && -7 % 2 == -1
true || false && false
(ActiveMask & 2) == 2 && ActiveMask & 2 && !(ActiveMask & 1)
popcount(ActiveMask) == 14 && popcount(~ActiveMask) == 18 && (ActiveMask | ~ActiveMask) == ~0
(CUcontext & ~0xff) == 0x02c8c200
blockIdx.x == 1 && blockIdx.Y == 2 && blockIdx == (1,2,0) && blockIdx != (0, 2, 0)
Size in (1, 2000) && Size in (2000) && Size not in [1, 2] && blockIdx in ((0,0,0), (1,2,0))
Status == "not launched" && Status == NotLaunched && Status in ("Active", 'Not Launched')
Lanes.Contains("Exited") && Lanes.Count("exited") == 2 && Lanes[0] == "Active"
Exception == null && Exception != "Trap" && !Exception.Contains("illegal")
!(WaitLine > 0) && !(WaitLine <= 0) && WaitLine + 1 == null
Exception == None && Name != none && WaitLine == None
IsKernel && IsKernel == true
Path.Matches("a\d\.cu$") && Path.Matches("a\\d") && Path.StartsWith("C:\src")
Line == 4 || Size == 2000
!(Line == 4 && Size == 1)
1e3 == 1000 && 2E+3 == Size && 5e-1f == .5 && 1. == 1.0F && 0x1e3 == 483 && 0x1e+3 == 33 && 0x1f == 31
m < -1e30 && m == -inf && m == -INFINITY && m in (0, -Inf) && abs(m) == inf && fabsf(-2) == 2
isinf(m) && !isnan(m) && !isfinite(m) && isfinite(Size) && isnan(m - m)
isnan(e) && !isinf(e) && !isfinite(e) && e != e && !(e < 0) && !(abs(e) >= 0)
e == nan && -NaN == e && e in (1, nan) && m != nan && !(e != nan)
!isnan(WaitLine) && !isfinite(WaitLine) && abs(WaitLine) == null && WaitLine != nan
""".strip().splitlines()


@pytest.mark.parametrize("text", TRUE)
def test_true_filters_and_their_negations(text):
    assert evaluate(text) is True
    assert evaluate(f"!({text})") is False


@pytest.mark.parametrize("text", TRUE)
def test_the_lexer_covers_them(text):
    tokens = list(FilterLexer().get_tokens(text))
    assert "".join(value for _, value in tokens) == text + "\n"
    assert Error not in {kind for kind, _ in tokens}


@pytest.mark.parametrize("value", [1e300, -1.5e-300, 0.1, math.inf, -math.inf, math.nan])
def test_a_float_is_found_by_the_filter_that_is_spelled_for_it(value):
    test = compile_filter(equals("x", value), [Field("x", Kind.NUMBER, lambda row: row)], Unknown).test
    assert (test(value), test(1.0)) == (True, False)


def test_a_column_hides_the_constant_of_its_name():
    assert compile_filter("nan == 3", [Field("nan", Kind.NUMBER, lambda row: row)], Unknown).test(3) is True


def test_the_lexer_tells_parts_apart():
    kinds = {value: kind for kind, value in FilterLexer().get_tokens('$("A b") > 0x1f && Name.Contains("x")')}
    expected = {'$("A b")': Name.Variable, "0x1f": Number, "Contains": Name.Function, '"x"': String}
    assert expected.items() <= kinds.items()


@pytest.mark.parametrize(
    "text",
    ["Line == 4", "!(Line == 4)", "Line != 4", "Line == null", "Line not in (1, 2)", "Line + 1 > 0 && true", "!Line"],
)
def test_an_unavailable_cell_leaves_the_row_undecided(text):
    assert evaluate(text).reason == "no lines"


@pytest.mark.parametrize("text", ["1 / (Size - 2000) > 0", "1 << Size > 0", "Lanes[3] == Active", "1 >> -Size > 0"])
def test_arithmetic_without_a_result_does_too(text):
    assert isinstance(evaluate(text), Unknown)


@pytest.mark.parametrize(
    ("text", "marked", "phrase"),
    [
        ("Size > 1 && Staus == 1", "Staus", "did you mean Status?"),
        ('$("Activ Mask") > 1', '$("Activ Mask")', "did you mean ActiveMask?"),
        ('Status == "Exitted"', '"Exitted"', "did you mean 'Exited'?"),
        ('"Exitted" == Status', '"Exitted"', "did you mean 'Exited'?"),
        ("Status == Exitted", "Exitted", "did you mean 'Exited'?"),
        ('Status in ("Active", "zzz")', '"zzz"', '"Not Launched"'),
        ('Lanes.Contains("Exitted")', '"Exitted"', "did you mean"),
        ('Exception.Contains("ilegal")', '"ilegal"', "never holds"),
        ('Exception == "None"', '"None"', "did you mean null?"),
        ('"Status" == "Active"', '"Status"', '$("Status")'),
        ('"active mask" in (1, 2)', '"active mask"', '$("Active Mask")'),
        ("e < nan", "e < nan", "isnan(x)"),
        ("e > 1e999", "1e999", "too large"),
        ("e > 1e", "1e", "not a number"),
        ("isnan(Name)", "Name", "needs a number"),
        ("Size << 1e3", "1e3", "whole number"),
        ("Size == 1 || 2", "2", "in (1, 2)"),
        ("Name == diverge", "diverge", "put it in quotes"),
        ("Size & 1 == 1", "Size & 1 == 1", "(a & 1) == 1"),
        ("1 < Size < 5", "1 < Size < 5", "do not chain"),
        ('Size == "5"', 'Size == "5"', "a number with text"),
        ("blockIdx == 5", "blockIdx == 5", ".x"),
        ("blockIdx == (1,2)", "(1,2)", "three parts"),
        ('Lanes == "Active"', 'Lanes == "Active"', ".Contains"),
        ('Name.Begins("a")', "Begins", ".StartsWith"),
        ('Name.Matches("(")', '"("', "no regular expression"),
        ("Name", "Name", "not a condition"),
        ('Name == "abc', '"abc', "closing quote"),
        ("(Size > 1", "", "closing )"),
        ("Size >", "", "missing"),
        ("Size > 1 Size < 3", "Size", "&&"),
        ("Size > 12ab", "12ab", "not a number"),
        ("Size / 0 > 1", "0", "zero"),
        ('__import__("os")', '__import__("os")', "no function"),
        ("Name.__class__", "__class__", "has no"),
        ("(" * 500 + "1" + ")" * 500, "(", "nests"),
        ("1" + "+1" * 500, "1", "nests"),
    ],
)
def test_mistakes_are_marked_and_explained(text, marked, phrase):
    with pytest.raises(FilterError) as caught:
        compile_filter(text, map(field, ROW), Unknown)
    assert phrase in caught.value.message
    assert text[caught.value.start : caught.value.end] == marked


def test_a_long_generated_list_of_alternatives():
    assert evaluate(" || ".join(f"Size == {n}" for n in range(2001))) is True


# These operators have the same precedence and meaning in Python, which makes it an independent judge.
ARITHMETIC = st.recursive(
    st.integers(0, 99).map(str) | st.just("Size"),
    lambda inner: (
        st.builds("{} {} {}".format, inner, st.sampled_from("+-*&|^"), inner)
        | st.builds("{}({})".format, st.sampled_from(["", "-", "~"]), inner)
    ),
)


@settings(derandomize=True, deadline=None, database=None)
@given(ARITHMETIC)
def test_arithmetic_agrees_with_python(text):
    assert evaluate(f"({text}) == {eval(text, {'Size': ROW['Size']})}") is True


PIECES = [*ROW, *"()[],.!~-+*/%&|<>=$#'\"", "&&", "in", "not", "1", "0.5", "null", '"Active"', "x", "Contains(", " "]


@settings(derandomize=True, deadline=None, database=None, max_examples=1000)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join) | st.text(max_size=12))
def test_any_text_gives_a_verdict_or_a_filter_error(text):
    try:
        outcome = evaluate(text)
    except FilterError as error:
        outcome = error
    assert isinstance(outcome, (bool, Unknown, FilterError))
