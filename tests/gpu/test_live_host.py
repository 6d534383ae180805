"""Host stacks, stream waits and real NCCL under `cudainfo run`. With -s, each prints what cudainfo said."""

import json
import signal
import socket
import subprocess

import pytest
from live import DEBUG, build, python_with
from running import CLEAN, CUDAINFO
from support import TEST_PROGRAMS, cudainfo

from cudainfo.model.recorded import Action
from cudainfo.recorder.reading import read_record

pytestmark = pytest.mark.gpu

FAULTS, JOB = TEST_PROGRAMS / "model_faults.py", TEST_PROGRAMS / "nccl_job.py"


@pytest.fixture
def run(tmp_path):
    """Gives the exit status, and the folder of dumps."""

    def start(*words):
        command = [*CUDAINFO, "run", "--output", tmp_path / "dumps", *words]
        for _ in range(3):
            result = subprocess.run(command, capture_output=True, text=True, timeout=240, env=CLEAN)
            print(result.stderr[-2000:], result.stdout[-3000:])
            if "The driver has crashed" not in result.stderr:
                break
        return result.returncode, tmp_path / "dumps"

    return start


def summary_in(folder):
    (path,) = folder.glob("*.summary.json")
    return json.loads(path.read_text())


def leading(stack):
    return next(frame for frame in stack if frame["leads"])


@pytest.mark.parametrize(
    ("mode", "code"),
    [("position", "self.places("), ("label", "cross_entropy("), ("graph", "torch.mul("), ("compiled", "table[rows]")],
)
def test_a_pytorch_fault_names_the_users_line(run, mode, code):
    fault = summary_in(run(python_with("torch"), FAULTS, mode)[1])["faults"][0]
    frame = leading(fault["captured_from"] or fault["launched_from"])
    assert frame["path"] == str(FAULTS)
    assert code in frame["source"]
    if mode == "graph":
        assert leading(fault["launched_from"])["source"] == "graph.replay()"
        assert leading(fault["freed_from"])["source"] == "del source"


def test_a_triton_fault_names_its_launch(run):
    fault = summary_in(run(python_with("triton"), TEST_PROGRAMS / "out_of_bounds.py", "triton")[1])["faults"][0]
    assert "pick_rows[" in leading(fault["launched_from"])["source"]


def test_a_fault_in_a_cuda_program_names_its_launch(run):
    fault = summary_in(run(build("faults", DEBUG), "misaligned")[1])["faults"][0]
    assert "<<<" in leading(fault["launched_from"])["source"]


@pytest.mark.parametrize(
    ("mode", "marks"),
    [
        ("backward", {"launched_from": "backward", "backward_from": "backward", "forward_from": "forward"}),
        ("custom", {"launched_from": "own", "backward_from": "custom backward", "forward_from": "custom forward"}),
        ("compiled", {"launched_from": "compiled"}),
        ("tuned", {"launched_from": "tuned"}),
        ("jax", {"launched_from": "jax"}),
    ],
)
def test_a_frameworks_launch_has_the_users_lines(run, mode, marks):
    python = python_with("jax" if mode == "jax" else "torch")
    fault = summary_in(run(python, TEST_PROGRAMS / "user_lines.py", mode)[1])["faults"][0]
    assert {key: leading(fault[key])["source"].partition("# ")[2] for key in marks} == marks
    if mode == "tuned":
        settings = {each["name"]: each["value"] for each in fault["configuration"]}
        assert (settings["STEP"], settings["num_warps"]) == (1 << 40, 8)


def test_a_graph_that_was_built_and_changed_is_replayed_with_its_arguments(run):
    folder = run(build("graph_nodes", "-O3 -lineinfo -g"), "fault")[1]
    fault, record = summary_in(folder)["faults"][0], read_record(str(*folder.glob("*.record")))
    assert leading(fault["captured_from"])["source"].endswith("// changed")
    assert leading(fault["launched_from"])["source"].endswith("// replayed")
    graphs = (call.graph.kernels for call in record.calls if call.action is Action.GRAPH)
    assert [sorted((each.passed.arguments[8], each.grid_dim[0]) for each in kernels) for kernels in graphs] == [
        *([(1, 2), (2, 3), (3, 6)], [(3, 6), (4, 5)], [(7, 6)], [(8, 6)], [(8, 6)], [(3, 6), (9, 5)])
    ]
    assert record.unseen == []


def test_no_call_fails_while_a_graph_is_read(run):
    program = build("graph_nodes", "-O3 -lineinfo -g")
    assert run("compute-sanitizer", "--report-api-errors=all", "--error-exitcode=9", program, "healthy")[0] == 0


def test_a_stream_that_waits_for_a_value(run):
    status, folder = run("--stall", "3s", "--full", build("stream_waits", "-lcuda"))
    (wait,) = summary_in(folder)["stream_waits"]
    assert (status, wait["comparison"], wait["awaited"], wait["value"]) == (124, "at_least", 5, 0)
    assert (wait["kernels"], len(wait["streams_behind"])) == (["fill", "total"], 1)


def test_a_chosen_signal_dumps_a_hang(tmp_path):
    command = [*CUDAINFO, "run", "--dump-on", "USR1", "--output", tmp_path, build("hang", DEBUG), "2", "128"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=CLEAN) as root:
        assert root.stdout.readline() == "launched\n"
        root.send_signal(signal.SIGUSR1)
        print(report := root.stdout.read())
    assert (root.returncode, "wait_for_flag" in report, summary_in(tmp_path)["state"]) == (124, True, "running")


def job(run, mode, program=JOB):
    with socket.create_server(("127.0.0.1", 0)) as free:
        options = ("--nproc-per-node=4", f"--master-port={free.getsockname()[1]}")
    return run("--stall", "12s", python_with("torch"), "-m", "torch.distributed.run", *options, program, mode)


@pytest.mark.parametrize(
    ("mode", "reason"),
    [
        ("absent", "not_called"),
        ("subgroup", "not_called"),
        ("other_op", "other_operation"),
        ("other_size", "other_size"),
        ("exit", "exited"),
        ("fault", "faulted"),
        ("spin", "own_kernel"),
    ],
)
def test_nccl_names_the_odd_rank_and_no_other(run, mode, reason):
    found = cudainfo("triage", job(run, mode)[1], "--format", "json").json
    assert [(stall["reason"], stall["ranks"]) for stall in found["collectives"]] == [(reason, [2])]
    assert {rank for group in found["groups"] if group["is_outlier"] for rank in group["ranks"]} <= {2}
    if mode == "absent":
        assert found["collectives"][0]["call"]["called_from"]["source"].endswith("# The all-reduce")


def test_spawned_workers_get_nccls_ranks(run):
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = f"MASTER_ADDR=127.0.0.1 MASTER_PORT={free.getsockname()[1]} WORLD_SIZE=4 SLURM_PROCID=0"
    worker = "import os, runpy, sys; os.environ['RANK'] = sys.argv.pop(); runpy.run_path(sys.argv.pop(1))"
    script = f'for rank in 0 1 2 3; do {meeting} "$@" $rank & done; wait'
    _, folder = run("--stall", "12s", "sh", "-c", script, "sh", python_with("torch"), "-c", worker, JOB, "absent")
    found = cudainfo("triage", folder, "--format", "json").json
    assert [(each["ranks"], each["other_ranks"], each["doubt"]) for each in found["collectives"]] == [
        ([2], [0, 1, 3], None)
    ]
    assert ([group["ranks"] for group in found["groups"]], found["repeated_ranks"]) == ([[2], [0, 1, 3]], [])


@pytest.mark.parametrize("caller", ["torch", "ctypes"])
def test_in_a_pipeline_only_the_absent_stage_is_named(run, caller):
    found = cudainfo("triage", job(run, caller, TEST_PROGRAMS / "nccl_pipeline.py")[1], "--format", "json").json
    assert [(each["reason"], each["ranks"], each["is_blamed"]) for each in found["collectives"]] == [
        ("not_called", [2], True)
    ]
    (absent,) = found["outliers"]
    rows = cudainfo("collectives", absent, "--format", "json").rows
    assert [(row["Sequence"], row["Operation"], row["Elements"]) for row in rows] == [
        (step, operation, 65536) for step in (1, 2, 3) for operation in ("receive", "send", "all-reduce")
    ]


def test_a_healthy_nccl_job_is_left_alone(run):
    status, folder = job(run, "healthy")
    assert (status, list(folder.glob("*.nvcudmp"))) == (0, [])
