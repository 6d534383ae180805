"""`cudainfo watch` and --eval, in the real cuda-gdb on a dump."""

import re

import pytest
from support import ROOT, assert_one_sentence, cuda_gdb, cudainfo, debug_dump, tally

from cudainfo.query.expressions import quote_in_filter, split_expressions


def watch(dump, text, *before, **options):
    return debug_dump(dump("breakpoint"), *before, f"cudainfo {text} --format json", **options)[-1]


@pytest.mark.parametrize("version", ["12.9", "13.1"])
def test_each_lane_has_its_own_value(dump, version):
    found = watch(dump, "watch v", debugger=cuda_gdb(version)).json
    assert found["page"] == "watch"
    assert found["rows"][1]["blockIdx"] == [0, 1, 0]
    assert [row["v"] for row in found["rows"]] == [None if 8 <= n < 12 else 8000 + n for n in range(32)]
    assert found["unavailable"] == {}


def test_an_error_stays_in_its_cell(dump):
    found = watch(dump, "watch t 1/(v-8002) nope v").json
    assert [row["t"] for row in found["rows"][:4]] == [0, None, 2, None]
    assert [row["1/(v-8002)"] for row in found["rows"][:4]] == [0, -1, None, 1]
    assert found["unavailable"] == {
        "t": 'No symbol "t" in current context',
        "1/(v-8002)": "Division by zero",
        "nope": 'No symbol "nope" in current context',
    }


def test_types(dump):
    expected = {"0.1f": 0.1, "v > 3": True, "gridDim": [8, 5, 1], "&tile[1]": 0x404, "0.0/0": "nan", "-1.0/0": "-inf"}
    row = watch(dump, f"watch {', '.join(expected)}, tile[0]@2").rows[0]
    assert {name: str(row[name]).lower() for name in expected} == {k: str(v).lower() for k, v in expected.items()}
    assert row["tile[0]@2"] == "{0, 0}"


def test_values_can_be_filtered_sorted_and_grouped(dump):
    commands = (
        'watch v v*2 threadIdx.x --filter v > 8027 && $("v*2") < 16062 && threadIdx.x != 29 --sort -v',
        "watch v%2 --group-by v%2",
        "watch tile[t] --filter tile[t] == 0",
        "warps --eval v,t --filter v > 39000 --columns v",
        "lanes --all --eval v --filter FlatBlockIdx == 3 && v == 3099",
    )
    outputs = debug_dump(dump("breakpoint"), *(f"cudainfo {command} --format json" for command in commands))
    assert [row["v"] for row in outputs[0].rows] == [8030, 8028]
    assert {row["v%2"]: row["Count"] for row in outputs[1].rows} == {0: 14, 1: 14, None: 4}
    assert (outputs[2].json["matched"], outputs[2].json["undecided"]) == (14, 14)
    assert outputs[3].rows == [{"v": value} for value in (39001, 39032, 39064, 39096)]
    assert tally(outputs[4].rows, "Warp Index", "Lane") == {(3, 3): 1}


def test_the_selected_frame_is_used_and_kept(dump):
    state = (
        "python print(gdb.cuda.get_focus_physical(), gdb.selected_frame().level(), gdb.parameter('may-call-functions'))"
    )
    commands = (
        "up",
        state,
        "cudainfo watch t --format json",
        "cudainfo watch t --block 3 --warp 2 --format json",
        state,
    )
    _, before, here, there, after = debug_dump(dump("breakpoint"), *commands)
    assert [row["t"] for row in here.rows[:4]] == [0, 1, 2, 3]
    assert there.rows[0]["t"] == 64
    assert before.out == after.out


def test_the_selected_one_of_recursive_frames_is_used(dump):
    _, printed, watched = debug_dump(dump("recurse"), "frame 4", "print n", "cudainfo watch --format json n")
    assert [row["n"] for row in watched.rows if row["Current"]] == [int(printed.out.split()[-1])]


def test_the_manuals_table(dump):
    typed, shown = re.search(r"\(cuda-gdb\) (.*)\n([^`]*)", (ROOT / "docs/watch.md").read_text()).groups()
    (output,) = debug_dump(dump("breakpoint"), typed)
    assert sorted((output.out + output.err).splitlines()) == sorted(shown.splitlines())


def test_mistakes(dump):
    mistakes = {
        "watch v = 3": "would write to every lane",
        "watch v++": "would write to every lane",
        "warps --eval v += 1": "would write to every lane",
        "watch v --filter w > 1": "no column 'w'",
        f"watch v --core {dump('trap')}": "target cudacore",
    }
    outputs = debug_dump(dump("breakpoint"), *(f"cudainfo {typed}" for typed in mistakes))
    for phrase, output in zip(mistakes.values(), outputs, strict=True):
        assert phrase in output.err
        assert not output.out
    assert_one_sentence(cudainfo("watch", "v", "--core", dump("breakpoint")), 2, "target cudacore")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("a b", ["a", "b"]),
        ("a, b,c", ["a", "b", "c"]),
        ("a + b *p (float) v", ["a + b", "*p", "(float) v"]),
        ("a -b &c", ["a", "-b", "&c"]),
        ("a == b !c a != b", ["a == b", "!c", "a != b"]),
        ("tile[t + 1] f(a, b)", ["tile[t + 1]", "f(a, b)"]),
        ("(a + b) c", ["(a + b)", "c"]),
        ("*(@shared int *) p sizeof x", ["*(@shared int *) p", "sizeof x"]),
        ("a ? b : c ::d", ["a ? b : c", "::d"]),
        ("\"a -b\" 'c' x == 'y'", ["a -b", "c", "x == 'y'"]),
    ],
)
def test_expressions_are_told_apart(typed, meant):
    assert split_expressions(typed) == meant


def test_only_whole_names_are_quoted_in_a_filter():
    typed = 'p->x > q.p->x + a[1] && File == "a[1]" && a+b > $R2'
    quoted = '$("p->x") > q.p->x + $("a[1]") && File == "a[1]" && $("a+b") > $("$R2")'
    assert quote_in_filter("a + b*2 > 1 || (*p) || a + b == 2", ["a+b", "*p"]) == (
        'a + b*2 > 1 || ($("*p")) || $("a+b") == 2'
    )
    assert quote_in_filter(typed, ["p->x", "a[1]", "a+b", "$R2"]) == quoted
