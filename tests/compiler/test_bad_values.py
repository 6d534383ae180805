"""Which loaded value decided a fault. Each case is a compiled kernel in a rewritten dump, with memory kept beside it.

The thread that faults is 352 of the grid: lane 0 of warp 1 in block 5.
"""

import json
import math
import struct

import pytest
from support import cudainfo
from transplanting import STRINGS, Transplant

from cudainfo.api import summaries
from cudainfo.api.sources import open_dump
from cudainfo.dump import kept
from cudainfo.model.exceptions import Code
from cudainfo.model.recorded import Allocation, Lifetime, Record
from cudainfo.report.summary.json_form import summary_json

ME, THREADS, FIRST, SPACING, N = 352, 768, 0x7FBB8E600000, 4 << 20, 1000
SHARED_MEMORY = 0x80000004
HEADERS = "#include <cassert>\n#include <cuda_pipeline.h>\n"
BUILDS = pytest.mark.parametrize("flags", ["-O3", "-G"])
CODES = {"signed char": "b", "unsigned char": "B", "short": "h", "unsigned short": "H", "int": "i", "unsigned": "I"}
CODES |= {"long long": "q", "float": "f", "int2": "i"}


class Case(Transplant):
    """Runs `k(float *data, const TYPE *a, const int *b, int n)`. `data` has N elements, and `n` is N unless given."""

    def __init__(self, dump, folder, body, flags, kind, a, b, n, is_kept):
        head = f"{HEADERS}__global__ void k(float *data, const {kind} *a, const int *b, int n) {{\n"
        source = f"{head}int i = blockIdx.x * blockDim.x + threadIdx.x;\n{body}\n}}"
        arrays = [bytes(4 * N), struct.pack(f"<{len(a)}{CODES[kind]}", *a), struct.pack(f"<{len(b)}i", *b)]
        pieces = {FIRST + at * SPACING: data for at, data in enumerate(arrays)}
        super().__init__(dump, folder, source, struct.pack("<QQQi", *pieces, n), [flags])
        taken = open_dump(str(self.save())).source.taken_at()
        for name in ("d", "draft"):
            strings = {STRINGS: self.strings} if self.strings else {}
            kept.write(str(folder / f"{name}.memory"), taken, strings | (pieces if is_kept else {}), None)
        life = Lifetime(1, "cuMemAlloc", None, None)
        allocations = [Allocation(None, life, "Device", at, 0, len(data), None, False) for at, data in pieces.items()]
        context = open_dump(str(self.save())).source.contexts()[0].handle
        allocations = [each._replace(context=context) for each in allocations]
        self.record = Record("r", 1, 0, None, taken, allocations, (), (), (), (), set(), (), 0, 0, ())

    def summary(self):
        path = str(self.save())
        return summary_json(summaries.of(open_dump(path).with_record(lambda: self.record), path, None))

    def asserted(self):
        calls = self.all_of("^CALL.*__assert_fail")
        inner = self.all_of("^CALL.*__assertfail" if calls else "^CALL")[-1]
        self.stop(inner + 16, Code.ASSERT, calls=calls[-1:])
        return self.fault()

    def stored(self):
        return self.fault_at(self.all_of(r"^(@\S+ )?STG?\.E")[-1], memory=None)


def table(changes, size=THREADS, below=100):
    return [changes.get(at, at * 7 % below) for at in range(size)]


@pytest.fixture
def case(dump, tmp_path):
    def make(body, flags="-O3", kind="int", a=(0,), b=(0,), n=N, is_kept=True):
        return Case(dump("illegal_opt"), tmp_path, body, flags, kind, a, b, n, is_kept)

    return make


def found(fault, *more):
    return [tuple(each[key] for key in ("value", "argument", "element", *more)) for each in fault["bad_values"]]


def variables(fault):
    return {each["name"]: each["value"] for value in fault["bad_values"] for each in value["variables"]}


@BUILDS
@pytest.mark.parametrize(
    ("kind", "bad", "bound"),
    [("signed char", -7, 0), ("unsigned short", 65000, 100), ("unsigned", 2**32 - 1, 100), ("long long", 1 << 40, 100)],
)
def test_an_assert_on_an_index_of_any_width_and_sign(case, flags, kind, bad, bound):
    a = table({ME: bad, 5: bad})
    fault = case("long long t = a[i]; assert(t >= 0 && t < n); data[t] = 1;", flags, kind, a, n=100).asserted()
    assert found(fault, "bound", "as_bad", "first_as_bad", "elements") == [(bad, 1, ME, bound, 2, 5, THREADS)]
    assert fault["bad_values"][0]["assumptions"] == ["unchanged_memory"]


@BUILDS
def test_labels_that_are_ignored_are_not_as_bad(case, flags):
    body = "int t = a[i]; if (t != 255 && t != -100) { assert(t >= 0 && t < n); data[t] = 1; }"
    fault = case(body, flags, a=table({ME: 101, 1: 255, 2: -100, 700: 300, 701: -1}), n=101).asserted()
    assert found(fault, "bound", "as_bad", "first_as_bad") == [(101, 1, ME, 101, 3, ME)]
    assert variables(fault) == {"t": 101, "n": 101}


@pytest.mark.parametrize(
    ("check", "bad", "names"),
    [
        ("int t = a[i]; assert(n > t);", 5000, {"t": 5000, "n": N}),
        ("assert(0 <= a[i] && a[i] <= n);", -1, {"a[i]": -1, "n": N}),
        ("int t = a[i] + 1; assert(t < n);", 5000, {}),
        ("int t = a[i] * 4; assert(t < n);", 5000, {}),
        ("int t = a[i] * 4; assert(t >= 0);", -1, {}),
        ("int t = a[i]; if (t < 0) t += n; assert(t >= 0 && t < n);", -5000, {}),
        ("int t = a[i]; assert(i < n && t < n);", 5000, {}),
        ("int t = a[i]; const int most = 900; assert(t + 1 < most);", 5000, {}),
    ],
)
def test_variables_are_named_only_where_their_values_are_sure(case, check, bad, names):
    fault = case(check, a=table({ME: bad})).asserted()
    assert (found(fault), variables(fault)) == ([(bad, 1, ME)], names)


@pytest.mark.parametrize(("bound", "assumed"), [("size", [["nothing_cancelled"]] * 2), ("4000", [])])
def test_a_term_that_the_compiler_may_have_cancelled_is_an_assumption(case, bound, assumed):
    fault = case(f"int t = a[i] * 4, size = n * 4; assert(t < {bound});", a=table({ME: 5000})).asserted()
    assert [each["assumptions"] for each in fault["bad_values"][0]["variables"]] == assumed


def test_a_load_that_only_let_the_thread_in_is_not_blamed(case):
    assert case("if (a[i]) assert(blockIdx.x < 5);", "-G", a=table({ME: 1})).asserted()["bad_values"] == []


def test_a_size_in_memory_is_not_blamed_beside_the_index(case):
    fault = case("assert(a[i] < *b);", a=table({ME: 100}), b=[100]).asserted()
    assert found(fault, "bound") == [(100, 1, ME, 100)]


def test_several_bad_elements_in_one_threads_test(case):
    body = "int4 v = ((const int4 *)a)[i]; assert((v.x < n) & (v.y < n) & (v.z < n) & (v.w < n));"
    fault = case(body, a=table({4 * ME + 1: 2000, 4 * ME + 3: 3000, 9: N}, 4 * THREADS)).asserted()
    assert found(fault, "bound", "as_bad") == [(2000, 1, 4 * ME + 1, N, 3), (3000, 1, 4 * ME + 3, N, 3)]


def test_a_test_of_single_bits_has_no_bound(case):
    fault = case("assert(a[i] % 4 == 0);", a=[*range(0, 4 * ME, 4), 6, 8, 1]).asserted()
    assert found(fault, "bound", "as_bad") == [(6, 1, ME, None, 2)]


@BUILDS
def test_a_probability_that_is_out_of_range(case, flags):
    a = [each / 100 for each in table({ME: 150, 3: math.nan, 4: -1})]
    fault = case("assert(a[i] >= 0.f && a[i] <= 1.f);", flags, "float", a).asserted()
    assert found(fault, "type", "bound", "as_bad") == [(1.5, 1, ME, "float", None, 3)]


def test_a_nan_is_saved_and_read_back(case, tmp_path):
    made = case("assert(a[i] == a[i]);", kind="float", a=table({ME: math.nan}))
    made.asserted()
    (saved := tmp_path / "saved.json").write_text(json.dumps(made.summary(), allow_nan=False))
    assert f"nan is element {ME} of argument 1" in cudainfo("summary", saved).out


def test_what_cannot_be_followed_says_why(case):
    unkept = case("assert(a[i] < n);", a=table({ME: N}), is_kept=False).asserted()
    computed = case("assert(sqrtf(a[i]) < 30);", a=table({ME: N})).asserted()
    healthy = case("assert(a[i] < n);", a=table({})).asserted()
    voted = case("assert(__all_sync(~0u, a[i] < n));", a=table({ME + 1: N})).asserted()
    assert [each["bad_values"] for each in (unkept, computed, healthy, voted)] == [None] * 4
    reasons = [each["unavailable"]["bad_values"] for each in (unkept, computed, healthy)]
    assert ["not kept" in reasons[0], "floating" in reasons[1], "did not lead" in reasons[2]] == [True] * 3


FAR = 1 << 28


@BUILDS
@pytest.mark.parametrize(
    ("index", "a", "b", "expected"),
    [
        ("a[i] * 4LL + 3", {ME: -FAR}, {}, (-FAR, 1, ME, 0)),
        ("a[i] + b[i]", {}, {ME: FAR}, (FAR, 2, ME, N - ME * 7 % 100)),
        ("a[b[i]]", {77: FAR}, {ME: 77}, (FAR, 1, 77, N)),
        ("__shfl_xor_sync(~0u, a[i], 5)", {ME + 5: FAR}, {}, (FAR, 1, ME + 5, N)),
        ("b[i] ? a[i] : 0", {ME: FAR}, {}, (FAR, 1, ME, N)),
    ],
)
def test_the_element_behind_a_bad_address(case, flags, index, a, b, expected):
    fault = case(f"data[{index}] = 1;", flags, a=table(a), b=table(b)).stored()
    assert found(fault, "bound") == [expected]


def test_an_index_that_read_another_array_is_the_bad_one(case):
    astray = SPACING // 4 + 9
    fault = case("data[a[b[i]]] = 1;", a=table({}), b=table({ME: astray, 9: FAR}, below=9)).stored()
    assert found(fault, "bound") == [(astray, 2, ME, THREADS)]


def test_one_half_of_a_vector(case):
    fault = case("int2 p = a[i]; data[p.x * 10 + p.y] = 1;", kind="int2", a=table({2 * ME + 1: FAR}, 2 * THREADS, 9))
    assert found(fault.stored()) == [(FAR, 1, 2 * ME + 1)]


def test_both_offsets_of_a_sequence(case):
    offsets = [at + FAR * (at >= ME) for at in range(THREADS + 1)]
    fault = case("unsigned first = a[i], length = a[i + 1] - first; data[first + max(length, 1u) - 1] = 1;", a=offsets)
    values = found(fault.stored())
    assert (ME + FAR, 1, ME) in values


@BUILDS
@pytest.mark.parametrize("start", [7, N - 1])
def test_the_end_of_a_loop_that_ran_off_its_array(case, flags, start):
    body = "for (int j = a[blockIdx.x] + threadIdx.x; j < a[blockIdx.x + 1]; j += 400) data[j] = 1;"
    made = case(body, flags, a=table({5: start, 6: FAR}))
    fault = made.fault_at(made.all_of(r"^(@\S+ )?STG?\.E")[0], memory=None, beyond=FIRST + (2 << 20))
    assert found(fault) == [(FAR, 1, 6)]


@pytest.mark.parametrize(
    "copy", ["s[t] = a[i];", "__pipeline_memcpy_async(s + t, a + i, 4); __pipeline_wait_prior(0);"]
)
def test_an_index_that_another_warp_put_in_shared_memory(case, copy):
    body = f"__shared__ int s[64]; int t = threadIdx.x; {copy} __syncthreads(); assert(s[t ^ 33] < n);"
    made = case(body, a=table({ME - 31: FAR}))
    for section in made.dump.of(SHARED_MEMORY):
        section.data = bytearray(struct.pack("<1024x64i", *table({1: FAR}, 64)))
    assert found(made.asserted(), "as_bad") == [(FAR, 1, ME - 31, 1)]


def test_the_pointer_that_a_loaded_flag_chose_is_the_base(case):
    fault = case("(b[i] ? data : (float *)b)[a[i]] = 1;", a=table({ME: FAR}), b=table({ME: 0})).stored()
    assert (fault["cause"], fault["cause_details"]["argument"]["index"]) == ("out_of_bounds", 2)
    assert found(fault, "bound") == [(FAR, 1, ME, THREADS)]


def test_an_address_that_no_value_could_save_has_none(case):
    assert case("data[a[i] + (long long)n] = 1;", a=table({}), n=FAR).stored()["bad_values"] == []


@pytest.mark.parametrize(
    ("index", "assumptions"), [("a[i]", []), ("a[b[i]]", ["unchanged_memory"]), ("a[i] / 2", ["unchanged_memory"])]
)
def test_a_value_is_proved_only_if_the_address_shows_it_and_its_element(case, index, assumptions):
    fault = case(f"data[{index}] = 1;", a=table({ME: FAR}), b=table({ME: ME})).stored()
    assert fault["addresses"]
    assert found(fault, "assumptions") == [(FAR, 1, ME, assumptions)]


def test_an_unsigned_minus_one_is_given_as_an_index(case):
    fault = case("data[a[i]] = 1;", kind="unsigned", a=table({ME: 2**32 - 1})).stored()
    assert fault["cause_details"]["as_index"] == {"element": 2**32 - 1, "elements": N, "element_size": 4}
    assert "element 4,294,967,295 (-1) of 1,000" in fault["cause_text"]
