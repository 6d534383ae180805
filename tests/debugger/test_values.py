"""Finding a value in the real cuda-gdb: a bare watch, forms, frames, and the searches of `focus` and `freeze`."""

import json
import lzma
import random
import re
import shutil

import pytest
from live import Terminal
from rewriting import REGISTERS
from support import ROOT, assert_one_sentence, cuda_gdb, cudainfo, debug_dump, tally
from transplanting import Transplant

each_version = pytest.mark.parametrize("version", ["12.9", "13.1"])


@pytest.fixture(scope="module")
def softmax(tmp_path_factory):
    path = tmp_path_factory.mktemp("softmax") / "d"
    path.write_bytes(lzma.decompress((ROOT / "samples/values/softmax.nvcudmp.xz").read_bytes()))
    shutil.copy(ROOT / "samples/values/softmax.record", f"{path}.record")
    return path


def pages(path, *commands, **options):
    return debug_dump(path, *(f"cudainfo {command} --format json" for command in commands), **options)


def test_the_guide(softmax):
    steps = re.findall(r"^\(cuda-gdb\) (.*)\n((?:(?!\(cuda|```).*\n)*)", (ROOT / "docs/nan.md").read_text(), re.M)
    outputs = debug_dump(softmax, *(typed for typed, _ in steps))
    assert len(steps) == 3
    for (_, shown), output in zip(steps, outputs, strict=True):
        assert sorted((output.out + output.err).splitlines()) == sorted(shown.splitlines())


@each_version
def test_a_bare_watch_shows_the_variables(softmax, version):
    (found,) = pages(softmax, "watch --block 37 --warp 1", debugger=cuda_gdb(version))
    assert list(found.rows[0])[-11:] == ["row", "t", "h", "v", "m", "e", "dbg", "x", "len", "y", "scale"]
    assert [(row["row"], row["t"], row["e"]) for row in found.rows] == [(37, t, "nan") for t in range(32, 64)]
    assert "red, stage" in found.err


@each_version
def test_forms(softmax, version):
    expected = {
        **{"hex(v)": 0xFF800000, "hex(h)": 0x4940, "hex(-1)": 0xFFFFFFFF, "hex(dbg)": 0x7FFFFFFF_FF800000},
        **{"as_float($R28)": "nan", "as_float(0x3dcccccd)": 0.1, "as_int(m)": -(1 << 23), "as_bfloat16(0x4040)": 3},
        **{"as_double(t)": None, "hex(red)": None},
    }
    each, flag, slash, filtered = pages(
        softmax,
        f"watch {' '.join(expected)} --block 37",
        "watch --float $R29",
        "watch /x t row",
        "watch hex(t) --filter (hex(t) & 15) == 3",
        debugger=cuda_gdb(version),
    )
    assert {name: each.rows[0][name] for name in expected} == expected
    assert (flag.rows[0]["as_float($R29)"], slash.rows[17]["hex(t)"], slash.rows[0]["hex(row)"]) == (0.7, 17, 8)
    assert [row["Lane"] for row in filtered.rows] == [3, 19]


def test_frames(dump):
    numbered, named, inner, bare, missing, selected = debug_dump(
        dump("breakpoint"),
        *(
            f"cudainfo watch {words} --format json"
            for words in ("t --frame 1", "t --frame diverge", "v --frame odd_path", "--frame 1", "t --frame 7")
        ),
        "python print(gdb.selected_frame().level())",
    )
    assert [[row["t"] for row in each.rows[:4]] for each in (numbered, named, bare)] == [[0, 1, 2, 3]] * 3
    assert [row["v"] for row in inner.rows[:4]] == [None, 8001, None, 8003]
    assert inner.json["unavailable"] == {"v": "the thread is not in odd_path"}
    assert "has no frame 7" in missing.err
    assert selected.out == "0\n"


@each_version
def test_names_are_found_in_the_users_frame(dump, version):
    """Every warp is inside cooperative groups or cuda::barrier."""
    warps, bare, strict, user, where, selected = debug_dump(
        dump("cluster_hang_debug"),
        *(
            f"cudainfo {words} --format json"
            for words in ("warps --eval out", "watch", "watch out --frame 0", "watch out --frame user", "whereis out")
        ),
        "python print(gdb.selected_frame().level())",
        debugger=cuda_gdb(version),
    )
    (out,) = (row["Value"] for row in cudainfo("arguments", dump("cluster_hang_debug"), "--format", "json").rows)
    assert tally(warps.rows, "out") == {out: 6}
    assert (bare.rows[0]["out"], user.rows[0]["out"], where.json["address"]) == (out, out, out)
    assert "short_one_arrival, in frame 4" in bare.err
    assert "No symbol" in strict.json["unavailable"]["out"]
    assert selected.out == "0\n"


@each_version
def test_a_light_dump_names_full_unless_the_pointer_is_bad(dump, softmax, version):
    (light,) = pages(dump("recorded_fault"), "watch *p, *(int *)8", debugger=cuda_gdb(version))
    (local,) = pages(dump("cluster_hang_debug"), "watch __ns --block 3", debugger=cuda_gdb(version))
    (full,) = pages(softmax, "watch y[1L<<38]", debugger=cuda_gdb(version))
    reasons = {**light.json["unavailable"], **local.json["unavailable"], **full.json["unavailable"]}
    assert ["--full" in reasons[name] for name in ("*p", "__ns", "*(int *)8", "y[1L<<38]")] == [
        True,
        True,
        False,
        False,
    ]


def test_focus_goes_to_the_first_thread_that_matches(dump):
    state = "cuda block thread"
    moved, there, nowhere, still, by_warp, in_frame = debug_dump(
        dump("breakpoint"),
        "cudainfo focus --eval v --filter v % 1000 == 77 && v > 2000",
        state,
        "cudainfo focus --eval nope --filter nope == 1 && FlatBlockIdx == 0",
        state,
        "cudainfo focus --eval v --filter v > 3040 && ActiveMask == 0xf",
        "cudainfo focus --eval t --frame diverge --filter t == 5",
    )
    assert "block (2,0,0), thread (77,0,0)" in moved.out
    assert there.out == still.out == "block (2,0,0), thread (77,0,0)\n"
    assert '96 rows are undecided and passed over: No symbol "nope"' in nowhere.err
    assert "None of the threads matches" in nowhere.err
    assert "block (3,0,0), thread (96,0,0)" in by_warp.out
    assert "first active thread" in by_warp.err
    assert "block (0,0,0), thread (5,0,0)" in in_frame.out


def test_the_search_of_freeze_finds_each_warp_with_a_matching_thread(softmax):
    search = "ValueSearch('FlatBlockIdx in (36, 37, 38) && isinf(v)', ['v'], None, s.snapshot, s.control)"
    _, found = debug_dump(
        softmax,
        "python from cudainfo.query.threads import ValueSearch; from cudainfo.support import hosting",
        f"python s = hosting.session(); print([[w.block.idx[0], w.index, n] for w, n in {search}.matches()])",
    )
    assert json.loads(found.out) == [[36, 3, 4], *([37, warp, 0] for warp in range(4)), [38, 3, 4]]


def test_mistakes(softmax, dump):
    mistakes = {
        "focus --eval e": "for a filter to test",
        "freeze --eval e": "for a filter to test",
        "focus --eval e --filter isnan(f)": "no column 'f'",
        "focus --eval e=1 --filter e > 1": "would write",
        "freeze --eval e --filter isnan(e)": "dump",
        "watch e --hex --float": "both give a form",
        "warps --frame 1": "add --eval",
    }
    for phrase, output in zip(
        mistakes.values(), debug_dump(softmax, *(f"cudainfo {m}" for m in mistakes)), strict=True
    ):
        assert (phrase in output.err, output.out) == (True, ""), output.err
    assert "build with -G" in debug_dump(dump("breakpoint_opt"), "cudainfo watch")[0].err
    assert_one_sentence(cudainfo("focus", "--eval", "e", "--filter", "isnan(e)", softmax), 2, "target cudacore")


EVERY_TYPE = """enum Side { left, right };
__global__ void k(long *out, int n) {
  int t = threadIdx.x;
  bool inside = t < n; char c = t; short s = t; unsigned u = t; long l = t * 5L; float f = t; double d = t;
  long *p = out + t; Side side = Side(t & 1); int &alias = t;
  __syncthreads();
  { float late = f * 2; __syncthreads(); *p = late; }
  *p += inside + c + s + u + l + f + d + side + alias;
}"""
NAMES = "inside c s u l f d p side alias t n late hex(d) as_half(u) as_float($R4) nothing"


@each_version
def test_values_read_from_their_place_are_the_debuggers_own(dump, tmp_path, version):
    """One warp's lanes are all evaluated by cuda-gdb. With --all, only the first are."""
    built, chance = Transplant(dump("illegal_opt"), tmp_path, EVERY_TYPE, bytes(range(12)), ["-G"]), random.Random(0)
    first, second = built.all_of(r"^BAR\.SYNC")[:2]
    for (block, _), warp in built.warps.items():
        warp.move_to(second if block % 2 else first)
    diverged = built.warps[11, 1]
    diverged.table.put("I", diverged.offset + 16, 0xFFFF)
    for offset in list(diverged.lanes.offsets())[16:]:
        diverged.lanes.put("Q", offset, first)
    for section in built.dump.of(REGISTERS):
        section.data = section.data[:8] + chance.randbytes(248)
    alone = [f"watch {NAMES} --block {block} --warp {warp}" for block in (10, 11) for warp in (0, 1)]
    counting = (
        "python from cudainfo.debugger.state.focus import FocusKeeper as K; visited, visit = set(), K.visit; "
        "K.visit = lambda keeper, focus: visited.add(focus) or visit(keeper, focus)"
    )
    commands = [f"cudainfo {command} --format json" for command in (f"watch {NAMES} --all", *alone)]
    search = "cudainfo focus --eval f,d,p,n,late --filter f==1||d==1||p==1||n==1||late==1"
    whole, *parts, _, _, visited = debug_dump(
        built.save(), *commands, counting, search, "python print(len(visited))", debugger=cuda_gdb(version)
    )
    assert whole.rows[-128:] == [row for part in parts for row in part.rows]
    assert [len({str(row[name]) for row in whole.rows}) > 700 for name in ("u", "l", "f", "d", "p")] == [True] * 5
    assert [row["late"] is None for row in whole.rows[-32:]] == [False] * 16 + [True] * 16
    assert int(visited.out) < 100


@each_version
def test_a_search_of_registers_is_the_same_in_the_debugger(softmax, version):
    expected = cudainfo("registers", "--find", "nan", softmax, "--format", "json").rows
    no_api = "python from cudainfo.debugger import private_api; private_api.register_reader = lambda _: None"
    finding = "cudainfo registers --find nan --format json"
    assert len(expected) == 4
    for before in ("echo", no_api):
        assert debug_dump(softmax, before, finding, debugger=cuda_gdb(version))[1].rows == expected


def test_a_slow_search_shows_its_progress_and_can_be_interrupted(softmax):
    slow = ",".join(f"t+{number}" for number in range(200))
    text = "||".join(f"t+{number}<0" for number in range(200))
    with Terminal("/dev/null") as terminal:
        terminal.type(f"target cudacore {softmax}")
        before = terminal.type("cudainfo focus")
        terminal.type(f"cudainfo focus --eval {slow} --filter {text}", until="of 256")
        assert "Quit" in terminal.press("\x03")
        assert terminal.type("cudainfo focus").splitlines()[-2] == before.splitlines()[-2]
