"""What --guard and --nan share: their options, `catch`, the coverage and the exit status."""

import lzma
import shlex
import sys

import pytest
from running import STAND_IN, run
from support import HELPERS, ROOT, assert_one_sentence, cudainfo

from cudainfo.model.checks import GuardCoverage, GuardedEnd, NanCoverage, RunChecks, Sought
from cudainfo.recorder import coverage, layout

TELL = "import os; print([os.environ.get('CUDAINFO_' + name) for name in ('GUARD', 'NAN', 'IGNORE')])"
USE_CUDA = shlex.join([sys.executable, "-c", "import stand_in_cuda as cuda; cuda.begin()"])


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("options", "values"),
    [
        ("--guard", ["end", None, None]),
        ("--guard=start --nan", ["start", "nan", None]),
        ("--ignore masked --nan=inf --ignore model.py:12 --guard", ["end", "inf", "masked\nmodel.py:12"]),
        ("", [None, None, None]),
    ],
)
def test_the_options_reach_the_program_and_an_outer_runs_do_not(options, values):
    output = run(*options.split(), sys.executable, "-c", TELL, CUDAINFO_NAN="inf", CUDAINFO_IGNORE="outer")
    assert (output.out, output.status) == (f"{values}\n", 0)
    assert ("Nothing was checked" in output.err) == bool(options)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("run --guard --no-record true", "leave out --no-record"),
        ("run --no-record --nan true", "leave out --no-record"),
        ("run --nan --no-stacks true", "leave out --no-stacks"),
        ("run --nan=all true", "nan or inf"),
        ("run --nan inf -- true", "--nan=inf"),
        ("run --ignore scale true", "add --nan"),
        ("run --nan --ignore 12 true", "FILE:LINE"),
        ("catch nan", "--nan"),
    ],
)
def test_a_mistake_gets_one_sentence(words, said):
    assert_one_sentence(cudainfo(*words.split()), 2, said)


def test_the_checks_are_refused_while_recording_is_off():
    cudainfo("record", "off")
    assert_one_sentence(cudainfo("run", "--nan", "true"), 2, "cudainfo record on")


def test_a_run_with_no_finding_counts_its_processes(built):
    variables = {"STAND_INS": str(built), "PYTHONPATH": f"{ROOT}:{HELPERS}"}
    found = run("--nan", "--format", "json", "sh", "-c", f"{USE_CUDA}; {USE_CUDA}", **variables).json
    assert (found["kind"], found["processes"], found["guard"]) == ("cudainfo coverage", 2, None)
    assert found["nan"] == NanCoverage()._asdict()
    output = run("--guard", "sh", "-c", USE_CUDA, **variables)
    assert (output.status, output.out, "1 process" in output.err) == (0, "", True)


def test_every_counter_is_added_up(script):
    _, (record,) = script("import stand_in_cuda as cuda; cuda.begin()", CUDAINFO_GUARD="end", CUDAINFO_NAN="nan")
    header, (resources, *_), _ = layout.load(record.path)
    places = {entry.handle: entry.values[0] for entry in resources.entries() if entry.kind == layout.C.BLOCK}
    with open(record.path, "r+b") as file:
        for check, counters in ((layout.C.GUARD_CHECK, GuardCoverage), (layout.C.NAN_CHECK, NanCoverage)):
            form = layout.form_of(counters.__name__)
            assert tuple(form.offsets)[: len(counters._fields)] == counters._fields
            file.seek(header.names[0] + places[check])
            file.write(form.pack(range(1, form.size)))
    total = coverage.nothing_covered(RunChecks(GuardedEnd.END, Sought.NAN))
    total = coverage.with_record(coverage.with_record(total, record.path), record.path)
    assert total.processes == 2
    for counters in (total.guard, total.nan):
        assert list(counters) == [2 * number for number in range(1, len(counters) + 1)]


@pytest.mark.parametrize(("options", "status"), [(["--nan"], 1), ([], 0)])
def test_a_finding_fails_the_run_though_its_launcher_succeeds(tmp_path, options, status):
    (dump := tmp_path / "source").write_bytes(
        lzma.decompress((ROOT / "samples/crashes/gemm_edge.nvcudmp.xz").read_bytes())
    )
    output = run(*options, "sh", "-c", shlex.join(map(str, [*STAND_IN, "crash", dump])) + "; true")
    assert (output.status, "gemm_edge.cu" in output.out, "checked" in output.err) == (status, True, False)


def test_catch_sets_the_checks_of_the_next_run(debugged):
    commands = ["catch overrun start", "catch nan inf --ignore a.py:3 --ignore scale", "run", "catch overrun off"]
    commands += ["catch nan", "catch", "run", "catch nan all", "catch off", "run"]
    outputs = debugged(TELL, *(each if each == "run" else f"cudainfo {each}" for each in commands))
    told = [line for each in outputs for line in each.out.splitlines() if line.startswith(("['", "[None"))]
    assert told == [str(each) for each in (["start", "inf", "a.py:3\nscale"], [None, "nan", None], [None] * 3)]
    assert (outputs[5].out.count("\n"), "NaN" in outputs[5].out) == (1, True)
    assert "nan or inf" in outputs[7].err
