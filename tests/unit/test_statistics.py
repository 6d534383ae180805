"""The two scans of `memory --stats`, against each other and against exact arithmetic; and the small floats."""

import math
import struct
from fractions import Fraction

import numpy
import pytest

from cudainfo.analysis.arrays.statistics import statistics_of
from cudainfo.analysis.memory.value_types import HEX, TYPES, declared_type, split_form, type_named, vector_length

NUMERIC = [name for name in TYPES if name != HEX]


def both(data, kind, piece=16_384):
    pieces = [data[at : at + piece] for at in range(0, len(data), piece)]
    plain, fast = (statistics_of(pieces, kind, uses_numpy) for uses_numpy in (False, True))
    assert repr(plain) == repr(fast)
    return plain


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", NUMERIC)
@pytest.mark.parametrize("size", [8, 8_200, 70_008])
def test_random_bits(name, size):
    kind, data = TYPES[name], numpy.random.default_rng(size).bytes(size)
    found, values = both(data, kind), list(kind.exact_values(data))
    finite = [value for value in values if math.isfinite(value)]
    assert found.least == (min(finite), values.index(min(finite)))
    assert found.greatest == (max(finite), values.index(max(finite)))
    exact = sum(map(Fraction, finite))
    assert abs(found.total - exact) <= (sum(Fraction(abs(v)) for v in finite) / 10**14 if kind.is_float else 0)
    for special, text in zip(found.specials, ("nan", "inf", "-inf"), strict=True):
        places = [at for at, value in enumerate(values) if str(value) == text]
        assert special == ((len(places), places[0]) if places else None)


@pytest.mark.parametrize("code", ["f", "d"])
def test_sums_round_alike_over_whole_pieces(code):
    values = numpy.random.default_rng(1).normal(0, 1, 600_001) * 10.0 ** (numpy.arange(600_001) % 19)
    found = both(values.astype(code).tobytes(), TYPES["float" if code == "f" else "double"], 1 << 20)
    assert found.mean == pytest.approx(math.fsum(values.astype(code).tolist()) / values.size, rel=1e-10)


@pytest.mark.filterwarnings("error")
def test_doubles_whose_sum_overflows_and_pieces_with_nothing_finite():
    found = both(struct.pack("<6d", math.nan, -math.inf, 1.7e308, 1.7e308, math.nan, math.inf), TYPES["double"], 16)
    assert (found.mean, found.least, found.specials) == (1.7e308, (1.7e308, 2), ((2, 0), (1, 5), (1, 1)))


def test_the_first_of_equal_values_is_named():
    found = both(struct.pack("<4f", 0.0, -0.0, -0.0, 0.0), TYPES["float"], 8)
    assert repr((found.least.value, found.greatest.value, found.least.first)) == "(0.0, 0.0, 0)"


def test_fp8():
    """An E5M2 is the high byte of a half. E4M3 reaches 448, and has only NaN above that."""
    halves = numpy.left_shift(numpy.arange(256, dtype="u2"), 8).view("f2")
    assert list(map(str, TYPES["fp8_e5m2"].exact_values(bytes(range(256))))) == list(map(str, halves.tolist()))
    found = TYPES["fp8_e4m3"].values(bytes([0x01, 0x08, 0x38, 0x3C, 0x78, 0x7E, 0x7F, 0x80, 0xFE, 0xFF]))
    assert " ".join(map(str, found)) == "0.001953125 0.015625 1.0 1.5 256.0 448.0 nan -0.0 -448.0 nan"
    assert type_named("torch.float8_e4m3fn") is type_named("__nv_fp8_e4m3") is type_named("fp8")


@pytest.mark.parametrize(
    ("declared", "name", "parts"),
    [
        ("const @generic __half", "half", 1),
        ("__nv_bfloat162", "bfloat16", 2),
        ("__nv_bfloat16", "bfloat16", 1),
        ("float4 const", "float", 4),
        ("__nv_fp8x4_e5m2", "fp8_e5m2", 4),
        ("int32_t", "int32", 1),
        ("unsigned long long", "uint64", 1),
        ("const float4 *", "pointer", 1),
    ],
)
def test_declared_types(declared, name, parts):
    assert (declared_type(declared).name, vector_length(declared)) == (name, parts)


def test_a_programs_own_type_is_not_taken_for_a_number():
    assert [declared_type(name) for name in ("Size", "byte", "Float", "void", "char", "long double")] == [None] * 6


def test_a_form_covers_the_whole_expression():
    assert split_form("as_bf16((a + b) * c)") == (TYPES["bfloat16"], "(a + b) * c")
    for plain in ("hex(a) + f(b)", "as_list(a)", "hexes(a)", "hex()"):
        assert split_form(plain) == (None, plain)
