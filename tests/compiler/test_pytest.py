"""Real pytest and xdist, under the plugin and under `run`: the real recorder, a stand-in driver and a real dump."""

import json
import lzma
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from junit import outcomes_in
from rewriting import METADATA, Dump
from running import CLEAN, run
from support import HELPERS, ROOT, TEST_PROGRAMS, cudainfo, kernel_symbol, rows

SAMPLE = ROOT / "samples/crashes/graph_stale.nvcudmp.xz"
PYTEST = sys.executable, "-m", "pytest", "-p", "no:cacheprovider"
PLUGINS = "-p", "xdist.plugin", "-p", "cudainfo.pytest_plugin"
START = "import os, subprocess, sys, pytest, faulting_gpu as gpu, stand_in_cuda as cuda\n"
HEADLINE = cudainfo("summary", SAMPLE).out.partition(",")[0].partition("\n")[0]
CRASHES = """
    @pytest.mark.parametrize("n", range(3))
    def test_gather(n):
        gpu.work()
        if n:
            gpu.fault()
        if n == 1:
            gpu.synchronize()

    def test_ordinary():
        assert 4 == 5

    class TestLater:
        def test_sum(self):
            gpu.work()
"""


@pytest.fixture
def sample():
    return SAMPLE


@pytest.fixture
def variables(sample, built, tmp_path, monkeypatch):
    (plain := tmp_path / "plain").write_bytes(lzma.decompress(sample.read_bytes()))
    dump, (grid,) = Dump(plain), rows("grids", sample)
    dump.of(METADATA)[0].put("I", 28, int(time.time()) + 300)
    kernel = kernel_symbol(plain), grid["gridDim"][0], grid["blockDim"][0]
    fault = str(dump.save(tmp_path / "source")), rows("contexts", sample)[0]["CUcontext"], kernel
    (packages := tmp_path / "site-packages").mkdir()
    for name in ("faulting_gpu.py", "stand_in_cuda.py", "mapped_gpu.py"):
        shutil.copy(HELPERS / name, packages)
    (tmp_path / "suite").mkdir()
    monkeypatch.chdir(tmp_path / "suite")
    for name in [name for name in CLEAN if name.startswith("PYTEST_")]:
        monkeypatch.delitem(CLEAN, name)
    return {
        "FAULT": json.dumps(fault),
        "STAND_INS": str(built),
        "PYTHONPATH": f"{ROOT}:{packages}",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }


@pytest.fixture
def suite(variables):
    """Gives the output, and JUnit's outcomes."""

    def start(text, *options, status=1, start=START, plugins=PLUGINS, **more):
        Path("test_it.py").write_text(start + textwrap.dedent(text))
        command = [*PYTEST, *plugins, "--junitxml=junit.xml", *(options or ["--cudainfo"])]
        result = subprocess.run(command, env=CLEAN | variables | more, capture_output=True, text=True, timeout=200)
        output = result.stdout + result.stderr
        print(output)
        assert result.returncode == status
        assert "Traceback" not in output
        assert "INTERNALERROR" not in output
        return output, outcomes_in("junit.xml") if Path("junit.xml").exists() else None

    return start


def kinds(outcomes):
    return {name: each.kind for name, each in outcomes.items()}


def saved_test(outcome):
    """The test that the summary beside its report names."""
    assert HEADLINE in outcome.report.read_text()
    return json.loads(outcome.report.with_suffix(".json").read_text())["faults"][0]["test"]


@pytest.mark.parametrize(
    "options",
    [[], ["-n2"], ["--dist=loadscope"], ["--dist=loadfile", "-n2"], ["--dist=worksteal", "-n2"]],
    ids=" ".join,
)
def test_the_tests_that_launched_fail_and_the_others_run(suite, options):
    output, outcomes = suite(CRASHES, "--cudainfo", *options)
    assert kinds(outcomes) == {
        **{"test_gather[0]": "passed", "test_gather[1]": "failure", "test_gather[2]": "failure"},
        **{"test_ordinary": "failure", "test_sum": "passed"},
    }
    assert "3 failed, 2 passed" in output
    assert "Fatal Python error" not in output
    for name in ("test_gather[1]", "test_gather[2]"):
        assert outcomes[name].message.startswith(f"{HEADLINE}, launched from test_it.py:7")
        assert outcomes[name].message in output
        assert saved_test(outcomes[name])["name"] == f"test_it.py::{name}"
    (group,) = cudainfo("triage", *Path().glob("cudainfo-*/*"), "--format", "json").json["groups"]
    assert len(group["dumps"]) == 2


def test_more_crash_than_xdist_would_replace(suite):
    text = "@pytest.mark.parametrize('n', range(6))\ndef test_it(n): gpu.fault() if n < 5 else gpu.work()"
    assert list(kinds(suite(text)[1]).values()).count("failure") == 5
    assert suite(text, "--cudainfo", "--max-worker-restart=0")[1].keys() == {"test_it[0]"}


def test_a_crash_counts_towards_maxfail(suite):
    assert kinds(suite(CRASHES, "--cudainfo", "-x", status=2)[1]).keys() == {"test_gather[0]", "test_gather[1]"}


def test_a_fixtures_fault_is_its_tests(suite):
    _, outcomes = suite("""
        @pytest.fixture
        def before():
            gpu.fault()
        @pytest.fixture
        def after():
            yield
            gpu.fault()
        def test_before(before): pass
        def test_after(after): pass
        def test_innocent(): gpu.work()
    """)
    assert kinds(outcomes) == {"test_before": "failure", "test_after": "error", "test_innocent": "passed"}
    assert [saved_test(outcomes[name])["phase"] for name in ("test_before", "test_after")] == ["setup", "teardown"]


def test_a_subprocess_fails_its_test_unless_that_is_allowed(suite):
    _, outcomes = suite("""
        def child(call, check=False):
            subprocess.run([sys.executable, "-c", f"import faulting_gpu as gpu; gpu.{call}()"], check=check)
        def test_unchecked(): child("fault")
        def test_checked(): child("fault", check=True)
        def test_lost(): child("fault_and_lose_the_dump")
        @pytest.mark.allow_gpu_faults
        def test_meant(): child("fault")
        def test_innocent(): child("work", check=True)
    """)
    assert list(kinds(outcomes).values()) == ["failure"] * 3 + ["passed"] * 2
    test = saved_test(outcomes["test_unchecked"])
    assert (test["name"], test["is_inherited"]) == ("test_it.py::test_unchecked", True)
    assert outcomes["test_checked"].message.startswith(HEADLINE)
    assert "CalledProcessError" in outcomes["test_checked"].message
    assert outcomes["test_lost"].report.exists()


def test_a_lost_dump_gives_the_record_and_a_fresh_process(suite):
    _, outcomes = suite("""
        def test_lost():
            gpu.fault_and_lose_the_dump(), gpu.synchronize()
        def test_innocent(): gpu.work()
    """)
    assert kinds(outcomes) == {"test_lost": "failure", "test_innocent": "passed"}
    assert "launched from test_it.py:4" in outcomes["test_lost"].message
    assert "test_it.py::test_lost" in outcomes["test_lost"].report.read_text()


@pytest.mark.parametrize("dist", ["load", "loadfile"])
def test_a_kernel_that_outlasts_its_test_is_still_that_tests(suite, dist):
    text = """
        def test_slow():
            cuda.variable("work_time").value = 60_000
            gpu.fault()
        def test_innocent():
            cuda.launch("other"), gpu.synchronize()
    """
    _, outcomes = suite(text, "--cudainfo", f"--dist={dist}")
    first = {"test_slow": "passed", "test_innocent": "skipped"}
    assert kinds(outcomes) == first | {"test_slow again": "error", "test_innocent again": "passed"}


def test_a_crash_on_the_host_keeps_pythons_stack(suite):
    _, outcomes = suite("def test_abort(): os.abort()\ndef test_innocent(): gpu.work()")
    assert kinds(outcomes) == {"test_abort": "failure", "test_innocent": "passed"}
    assert "line 2 in test_abort" in outcomes["test_abort"].message


@pytest.mark.parametrize("sample", [ROOT / "samples/hangs/two_barriers.nvcudmp.xz"])
def test_a_kernel_that_hangs_is_dumped(suite):
    _, outcomes = suite("def test_hang(): gpu.hang()\ndef test_innocent(): gpu.work()", "--cudainfo-kernel-timeout=1s")
    assert kinds(outcomes) == {"test_hang": "failure", "test_innocent": "passed"}
    summary = json.loads(outcomes["test_hang"].report.with_suffix(".json").read_text())
    assert (summary["state"], summary["kernels"][0]["test"]["name"]) == ("running", "test_it.py::test_hang")
    assert "test_it.py::test_hang" in outcomes["test_hang"].message


def test_a_hang_that_pytest_timeout_ends_gives_the_launches(suite):
    text = "def test_hang(): gpu.launch(), __import__('time').sleep(60)\ndef test_innocent(): gpu.work()"
    _, outcomes = suite(text, "--cudainfo", "-p", "pytest_timeout", "--timeout=2", "--timeout-method=thread")
    assert kinds(outcomes) == {"test_hang": "failure", "test_innocent": "passed"}
    assert "launched from test_it.py:2" in outcomes["test_hang"].message


def test_a_fault_during_collection_ends_the_run(suite):
    _, outcomes = suite("gpu.fault()\ndef test_it(): pass", status=2)
    (outcome,) = outcomes.values()
    assert (outcome.kind, saved_test(outcome)) == ("error", None)


def test_a_fault_at_a_workers_exit_fails_the_run(suite):
    _, outcomes = suite("import atexit; atexit.register(gpu.fault)\ndef test_it(): gpu.work()")
    assert kinds(outcomes) == {"test_it": "passed", "gw0": "error"}
    assert saved_test(outcomes["gw0"]) is None


def test_a_passing_suite_leaves_nothing_and_a_refused_launch_is_named(suite):
    suite("def test_it(): gpu.work()", status=0)
    assert not list(Path().glob("cudainfo-*"))
    output, _ = suite("def test_it(): cuda.variable('launch_status').value = 701; cuda.launch('smooth')", status=0)
    assert "Refused launch of smooth" in output


@pytest.fixture
def guarded(suite, tmp_path):
    flags = "-cudart=none", "-shared", "-Xcompiler", "-fPIC", "-Xlinker", "-soname=libcuda.so.1,-Bsymbolic"
    subprocess.run(["nvcc", *flags, "-o", tmp_path / "libcuda.so.1", TEST_PROGRAMS / "mapping_driver.c"], check=True)
    start = "import ctypes; from mapped_gpu import *\n"
    return lambda *words, **more: suite(*words, start=start, STAND_INS=str(tmp_path), **more)


def test_a_write_to_the_slack_of_memory_that_lives_on_fails_the_writer(guarded):
    text = """
        start = allocate(1000)
        def test_before(): launch("fill", start)
        def test_writer(): launch("scale", start), ctypes.memset(start + 1000, 0, 4)
        def test_after(): launch("fill", start)
    """
    _, outcomes = guarded(text, "--cudainfo-guard", "test_it.py", "--cudainfo-output=out")
    assert kinds(outcomes) == {"test_before": "passed", "test_writer": "failure", "test_after": "passed"}
    assert outcomes["test_writer"].message.startswith("Write past the end of a 1,000-byte allocation")
    (record,) = Path("out").glob("*/*.record")
    (overrun,) = cudainfo("summary", record, "--format", "json").json["overruns"]
    assert [each["test"]["name"].partition("::")[2] for each in overrun["launches"]] == ["test_writer", "test_before"]


def test_the_checks_coverage_is_added_up_over_the_workers(guarded):
    text = "start = allocate(1000)\ndef test_it(): assert not is_mapped(start - 1)"
    output, _ = guarded(text, "--cudainfo-guard=start", "-n2", status=0)
    assert "in 2 processes" in output
    assert "2 allocations" in output


def test_the_options_reach_the_program(suite):
    text = """
        def test_it():
            assert (os.environ["CUDAINFO_NAN"], os.environ["CUDAINFO_IGNORE"]) == ("inf", "softmax\\na.py:3")
            assert "CUDA_COREDUMP_GENERATION_FLAGS" not in os.environ
    """
    ignored = "--cudainfo-ignore=softmax", "--cudainfo-ignore=a.py:3"
    suite(text, "--cudainfo-nan=inf", *ignored, "--cudainfo-full", status=0)


@pytest.mark.parametrize(
    ("options", "plugins", "named"),
    [
        ([], PLUGINS[2:], "pytest-xdist"),
        (["-n0"], PLUGINS, "-n 0"),
        (["--dist=each"], PLUGINS, "--dist each"),
        (["--cudainfo-kernel-timeout=soon"], PLUGINS, "--cudainfo-kernel-timeout"),
        (["--pdb"], PLUGINS, "--pdb"),
        (["-d", "--tx=ssh=nowhere.invalid"], PLUGINS, "--tx popen"),
        (["--cudainfo-ignore=softmax"], PLUGINS, "--cudainfo-nan"),
        (["--cudainfo-nan", "--cudainfo-ignore=a.py:"], PLUGINS, "FILE:LINE"),
        (["--cudainfo-output=test_it.py"], PLUGINS, "--cudainfo-output"),
    ],
)
def test_what_cannot_work_gets_one_sentence(suite, options, plugins, named):
    output, _ = suite("def test_it(): pass", "--cudainfo", "-q", *options, plugins=plugins, status=4)
    (line,) = (line for line in output.splitlines() if line.startswith("ERROR"))
    assert named in line


def test_the_installed_plugin_imports_nothing_unless_it_is_asked_for(suite):
    text = """
        def test_it():
            assert {name for name in sys.modules if "cudainfo" in name} == {"cudainfo", "cudainfo.pytest_plugin"}
            assert "CUDA_COREDUMP_FILE" not in os.environ
    """
    suite(text, "-q", start="import os, sys\n", plugins=(), status=0, PYTEST_DISABLE_PLUGIN_AUTOLOAD="")


@pytest.fixture
def under_run(variables):
    def start(text, form="json"):
        Path("test_it.py").write_text(START + textwrap.dedent(text))
        output = run("--output=out", "--keep=0", f"--format={form}", "--", *PYTEST, **variables)
        assert output.status == 134, output.out + output.err
        return json.loads(output.out.splitlines()[-1])["faults"][0] if form == "json" else output.out

    return start


def test_run_names_the_test_that_launched_and_not_the_one_that_waited(under_run):
    text = """
        @pytest.mark.parametrize("n", range(40))
        def test_gather(n):
            gpu.fault() if n == 20 else gpu.work() if n < 2 else None
        def test_waiting():
            cuda.launch("other"), gpu.synchronize()
    """
    assert "  test_it.py::test_gather[20]\n" in under_run(text, "html")
    assert "test_it.py::test_gather[20]" in next(Path("out").glob("*.html")).read_text()
    (saved,) = Path("out").glob("*.summary.json")
    assert "  test_it.py::test_gather[20]\n" in cudainfo("summary", saved).out


def test_a_test_that_clears_its_environment_is_named_and_a_long_name_is_cut(under_run):
    test = under_run("""
        @pytest.mark.parametrize("word", [0], ids=["x" * 600])
        def test_it(word, monkeypatch):
            monkeypatch.delenv("PYTEST_CURRENT_TEST"), gpu.fault(), gpu.synchronize()
    """)["test"]
    assert (test["name"], test["is_cut"]) == (f"test_it.py::test_it[{'x' * 600}"[:480], True)


@pytest.mark.parametrize("has_memset", [False, True])
def test_equal_launches_of_several_tests_give_a_likely_one_or_none(under_run, has_memset):
    # The grid's id is 3.
    fault = under_run(f"""
        {has_memset} and cuda.driver.cuMemsetD8_v2(None, 0, 0)
        @pytest.mark.parametrize("n", range(1, 5))
        def test_it(n):
            gpu.launch() if n < 4 else (gpu.fault(), gpu.synchronize())
    """)
    assert not fault["launch_assumptions"]
    if has_memset:
        assert (fault["test"], "test_it[1]" in fault["test_problem"]) == (None, True)
    else:
        assert (fault["test"]["name"], len(fault["test"]["assumptions"])) == ("test_it.py::test_it[3]", 1)


def test_a_test_that_the_record_has_forgotten_is_unknown(under_run):
    fault = under_run("""
        def test_first(): gpu.fault()
        @pytest.mark.parametrize("n", range(20))
        def test_other(n): cuda.launch("other")
    """)
    assert (fault["test"], bool(fault["test_problem"])) == (None, True)
