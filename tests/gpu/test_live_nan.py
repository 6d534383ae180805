"""`run --nan` and `catch nan`, with the real driver."""

import json
import re
import subprocess

import pytest
from live import OPTIMISED, build, python_with
from running import CLEAN, CUDAINFO, run
from support import ROOT, TEST_PROGRAMS, Output, cudainfo, debug, leading_line

pytestmark = pytest.mark.gpu
SOURCE, SCRIPT = ROOT / "samples/nans/first_nan.cu", TEST_PROGRAMS / "torch_nans.py"
FLAGS = f"{OPTIMISED} -g"
BAD = [name for name in re.findall(r"^def (bad_\w+)", SCRIPT.read_text(), re.MULTILINE) if name != "bad_rank"]
SOUND = re.findall(r"^def (sound_\w+)", SCRIPT.read_text(), re.MULTILINE)


def line_of(path, mark, after=""):
    text = path.read_text()
    return text[: text.index(mark, text.index(after))].count("\n") + 1


def blamed_line(fault):
    return leading_line(fault["forward_from"] or fault["captured_from"] or fault["launched_from"])


def checked(folder, *words, status=134):
    output = run("--output", folder, "--format", "json", *words)
    assert output.status == status, output.out + output.err
    return json.loads(output.out.splitlines()[-1])


def long_run(*words, **variables):
    command = [*CUDAINFO, "run", "--nan", *map(str, words)]
    result = subprocess.run(command, capture_output=True, text=True, env=CLEAN | variables, timeout=280)
    return Output(result.stdout, result.stderr, result.returncode)


@pytest.mark.parametrize(("mode", "options"), [("zero", []), ("graph", []), ("zero", ["--guard"])])
def test_the_kernel_that_divides_zero_by_zero_is_found(tmp_path, mode, options):
    (fault,) = checked(tmp_path, "--nan", *options, build("first_nan", FLAGS), mode)["faults"]
    assert (fault["kernel"], blamed_line(fault)) == ("normalise", line_of(SOURCE, "normalise<<<"))
    assert [(each["made"], each["zeros"]) for each in fault["nan"]["tensors"]] == [(128, 0), (0, 128), (0, 1)]


def test_an_infinity_is_found_where_it_is_made(tmp_path):
    (fault,) = checked(tmp_path, "--nan=inf", build("first_nan", FLAGS), "overflow")["faults"]
    assert (fault["kernel"], fault["cause"], fault["nan"]["tensors"][0]["first"]) == ("weigh", "made_infinity", 643)


@pytest.mark.parametrize(
    ("mode", "options", "kinds"),
    [
        ("copied", [], ["copied_in", "passed_on"]),
        ("zero", ["--ignore", f"first_nan.cu:{line_of(SOURCE, 'normalise<<<')}"], ["ignored"]),
    ],
)
def test_other_nans_are_only_counted(tmp_path, mode, options, kinds):
    found = checked(tmp_path, "--nan", *options, build("first_nan", FLAGS), mode, status=0)
    assert (found["nan"]["scanned"], [each["kind"] for each in found["other_nans"]]) == (90, kinds)


def test_the_debugger_stops_at_the_nan_and_then_in_its_launch():
    start = [build("first_nan", FLAGS)]
    _, stop, summary = debug("cudainfo catch nan", "run zero", "cudainfo summary --format json", start=start)
    (fault,) = summary.json["faults"]
    assert ("cudainfo summary" in stop.err, fault["nan"]["times"]) == (True, 24)
    sums = f"cudainfo memory {fault['nan']['tensors'][2]['address']:#x} --type float --count 16 --format json"
    *_, read = debug("cudainfo catch nan", fault["nan"]["break_command"], "run zero", sums, start=start)
    assert [row["Index"] for row in read.rows if row["Value"] == 0] == [5]


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    """By case. They share one start of PyTorch."""
    folder = tmp_path_factory.mktemp("nans")
    output = long_run("--output", folder, "--", python_with("triton"), SCRIPT, *BAD)
    assert output.status == 1, output.out + output.err
    dumps = {name: list(folder.glob(f"*.{pid}.nvcudmp")) for name, pid in re.findall(r"(\w+) pid (\d+)\n", output.out)}
    return {
        name: cudainfo("summary", paths[0], "--format", "json").json["faults"] for name, paths in dumps.items() if paths
    }


@pytest.mark.parametrize("case", BAD)
def test_pytorchs_nan_is_found_at_its_line(faults, case):
    (fault,) = faults[case]
    assert blamed_line(fault) == line_of(SCRIPT, "# made", f"def {case}(")


def test_pytorchs_sound_programs_have_no_finding_and_keep_their_results(tmp_path):
    command = [python_with("triton"), SCRIPT, *SOUND]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as plain:
        output = long_run("--output", tmp_path, "--", *command)
        expected, results = (dict(re.findall(r"(\w+) gives (\S+)", out)) for out in (plain.stdout.read(), output.out))
    assert (output.status, list(results)) == (0, SOUND), output.out + output.err
    # Attention's gradients are added up in any order.
    assert list(map(float, results.values())) == pytest.approx(list(map(float, expected.values())), rel=1e-3)


def test_triage_names_the_rank_that_made_it(tmp_path):
    launcher = [
        python_with("torch"),
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        "2",
        "--master-addr",
        "127.0.0.1",
    ]
    variables = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "NCCL_NVLS_ENABLE": "0"}
    output = long_run("--timeout", 100, "--output", tmp_path, "--", *launcher, SCRIPT, "bad_rank", **variables)
    first, *_ = cudainfo("triage", tmp_path, "--format", "json").json["groups"]
    assert (output.status, first["state"], first["ranks"]) == (1, "fault", [1]), output.out + output.err
    assert f"torch_nans.py:{line_of(SCRIPT, '# made', 'def bad_rank')}" in output.out
