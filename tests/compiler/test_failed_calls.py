"""Allocations and launches that the stand-in driver refuses, from the real recorder to what `run` reports."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from running import run
from support import HELPERS, ROOT, cudainfo, leading_line, tool

GIB = 1 << 30
START = """\
import ctypes, sys, stand_in_cuda as cuda; cuda.begin(); GIB = 1 << 30; \
ctypes.c_size_t.in_dll(cuda.driver, "room").value = 79 * GIB; status = cuda.variable("launch_status"); \
needs = (ctypes.c_int * 16).in_dll(cuda.driver, "kernel_attributes"); kept = []; open('started', 'w').close(); \
"""
LIBRARY = """
#include <stddef.h>
int cuMemAlloc_v2(void *, size_t);
int take(size_t size) { void *volatile address; int status = cuMemAlloc_v2((void *)&address, size); return -status; }
"""


@pytest.fixture
def running(built, tmp_path, monkeypatch):
    """Runs a script under `cudainfo run`. Its lines keep their numbers."""
    (packages := tmp_path / "site-packages").mkdir()
    shutil.copy(HELPERS / "stand_in_cuda.py", packages)
    monkeypatch.chdir(tmp_path)

    def start(text, *options, python=sys.executable):
        Path("job.py").write_text(START + textwrap.dedent(text).lstrip("\n"))
        variables = {"STAND_INS": str(built), "PYTHONPATH": f"{ROOT}:{packages}"}
        result = run(*options, "--", python, "job.py", XDG_CACHE_HOME=os.environ["XDG_CACHE_HOME"], **variables)
        assert Path("started").exists(), result.err
        return result

    return start


@pytest.fixture
def failures(running):
    def start(text, **python):
        output = running(text, "--format", "json", **python).out
        return [each for each in json.loads(output)["failures"] if not each["was_survived"]] if output else []

    return start


@pytest.fixture
def libraries(built, tmp_path):
    """Each allocates for its caller."""
    for name in ("libcudnn.so.9", "libcublasLt.so.13", "extension.so"):
        command = ["cc", "-shared", "-fPIC", "-xc", "-", f"-L{built}", "-l:libcuda.so.1", "-o", tmp_path / name]
        subprocess.run(command, input=LIBRARY, text=True, check=True)
    return "take = lambda name, size: ctypes.CDLL('./' + name).take(ctypes.c_size_t(size)); "


def refused(grid=(1, 1, 1), block=(32, 1, 1), shared=0):
    return f"status.value = 1; cuda.driver.cuLaunchKernel(b'step', *{grid}, *{block}, {shared}, None, None, None)"


@pytest.mark.parametrize(
    ("needs", "launch", "broken"),
    [
        ({}, refused(grid=(0, 1, 1)), [("empty", 0, 1, None)]),
        ({}, refused(grid=(1, 70000, 1)), [("grid_dimension", 70000, 65535, "y")]),
        ({}, refused(block=(1, 1, 65)), [("block_dimension", 65, 64, "z")]),
        ({}, refused(block=(64, 32, 1)), [("threads", 2048, 1024, None)]),
        ({0: 512, 4: 109}, refused(block=(1024, 1, 1)), [("registers", 112 * 1024, 65536, None)]),
        ({0: 512, 4: 109}, refused(block=(544, 1, 1)), [("registers", 112 * 640, 65536, None)]),
        ({0: 128}, refused(block=(256, 1, 1)), [("launch_bounds", 256, 128, None)]),
        ({}, refused(shared=49153), [("shared_memory_opt_in", 49153, 49152, None)]),
        ({1: 1024}, refused(shared=232000), [("shared_memory", 233024, 232448, None)]),
        ({11: 4, 12: 1, 13: 1}, refused(grid=(6, 1, 1)), [("cluster_divides_grid", 6, 4, "x")]),
        ({11: 4, 12: 4, 13: 1}, refused(grid=(4, 4, 1)), [("cluster_size", 16, 8, None)]),
        ({11: 4, 12: 4, 13: 1, 14: 1}, refused(grid=(4, 4, 1), block=(1024, 1, 1), shared=49152), []),
    ],
)
def test_a_refused_launch_has_the_limit_that_it_broke(failures, needs, launch, broken):
    (failure,) = failures(f"for key, value in {needs}.items(): needs[key] = value\n{launch}".join(("pass\n", "")))
    assert (failure["launch"]["kernel"], failure["status"], leading_line(failure["called_from"])) == ("step", 1, 3)
    assert [tuple(each.values()) for each in failure["launch"]["broken"]] == broken


def test_a_program_that_ends_well_keeps_its_status_and_its_output(running):
    result = running(f"print('done', end='')\n{refused(block=(2048, 1, 1))}")
    assert (result.status, result.out) == (0, "done")
    assert "job.py:2" in result.err
    (record,) = Path().glob("cudainfo-*/*.record")
    assert "2,048 threads" in cudainfo("summary", record).out


FILL = "cuda.fill(ctypes.c_uint64(8), {})"


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("cuda.allocate(99 * GIB)", [1]),
        ("pass\nfor size in (99, 9): cuda.allocate(size * GIB)", []),
        ("pass\nfor size in (9, 99): cuda.allocate(size * GIB)", [2]),
        ("x = ctypes.byref(ctypes.c_uint64())\ncuda.driver.cuMemAlloc_v2(x, ctypes.c_size_t(99 * GIB))\n"
         "cuda.driver.cuMemAlloc_v2(x, ctypes.c_size_t(GIB))", []),
        ("kept += [cuda.allocate(99 * GIB)]\nkept += [cuda.allocate(GIB)]; cuda.launch('next')", [1]),
        (f"status.value = 701; {FILL.format(1)}\nstatus.value = 0; {FILL.format(2)}", []),
        (f"status.value = 701; {FILL.format(1)}\nstatus.value = 0; cuda.launch('other'); {FILL.format(1)}", []),
        (f"status.value = 701; {FILL.format(1)}\nstatus.value = 0; cuda.launch('other'); {FILL.format(2)}", [1]),
        ("status.value = 701; cuda.launch('step', stream=cuda.CAPTURING)", [1]),
        ("status.value = 209; cuda.driver.cuLibraryGetKernel(ctypes.byref(ctypes.c_uint64()), None, b'k')", [1]),
        ("status.value = 500; cuda.driver.cuLibraryGetKernel(ctypes.byref(ctypes.c_uint64()), None, b'k')", []),
        ("status.value = 700; cuda.launch('step'); sys.exit(1)", []),
    ],
)  # fmt: skip
def test_the_programs_own_failure_counts_unless_it_is_tried_again(failures, text, lines):
    assert [leading_line(each["called_from"]) for each in failures(text)] == lines


@pytest.mark.parametrize(
    ("name", "then", "is_reported"),
    [
        ("libcudnn.so.9", "cuda.launch('next')", False),
        ("libcudnn.so.9", "cuda.launch('next'); sys.exit(1)", False),
        ("libcudnn.so.9", "pass", False),
        ("libcudnn.so.9", "sys.exit(1)", True),
        ("extension.so", "cuda.launch('next')", True),
    ],
)
def test_a_librarys_failure_counts_only_if_it_ended_the_program(failures, libraries, name, then, is_reported):
    assert len(failures(f"{libraries}take({name!r}, 99 * GIB); {then}")) == is_reported


def test_a_run_whose_failures_were_survived_leaves_nothing(running, libraries):
    result = running(f"{libraries}take('libcudnn.so.9', 99 * GIB); cuda.launch('next')")
    assert (result.out, result.err, list(Path().glob("cudainfo-*"))) == ("", "", [])


LEAK = """\
weights = [cuda.allocate(GIB) for _ in range(5)]
take("libcublasLt.so.13", 2 * GIB); queue = []
for step in range(99):
    kept.append(cuda.allocate(8 * GIB))
    queue.append(cuda.allocate(GIB))
    if len(queue) > 3: cuda.free(queue.pop(0))
    if not cuda.allocate(1).value or not (work := cuda.allocate(20 * GIB)).value: break
    cuda.free(work); ctypes.c_size_t.in_dll(cuda.driver, "room").value += 20 * GIB + (GIB if step > 2 else 0)
for each in kept + weights: cuda.free(each)
sys.exit(3)
"""


def test_out_of_memory_is_reported_as_of_that_moment(failures, libraries):
    (failure,) = failures(libraries + LEAK)
    shares = {each["library"] or each["use"]: round(each["size"] / GIB) for each in failure["memory"]["shares"]}
    assert (failure["size"], leading_line(failure["called_from"])) == (20 * GIB, 7)
    assert shares == {"program": 56, "cuBLAS": 2, "unrecorded": 2, "free": 20}
    held = [(h["made_from"]["line"], h["size"], h["count"], h["growth"]) for h in failure["memory"]["holders"]]
    assert held[:3] == [(4, 48 * GIB, 6, 8 * GIB), (1, 5 * GIB, 5, None), (5, 3 * GIB, 3, None)]


@pytest.mark.parametrize(("work", "growth"), [("pass", None), ("cuda.launch('step')", 9 * GIB)])
def test_blocks_with_no_work_between_them_are_no_growth(failures, work, growth):
    (failure,) = failures(f"pass\nwhile cuda.allocate(9 * GIB).value: {work}")
    assert [(each["count"], each["growth"]) for each in failure["memory"]["holders"]] == [(8, growth)]


def test_each_form_has_the_line_that_grows(running, libraries):
    result = running(libraries + LEAK, "--format", "html")
    (record,), (page,) = Path().glob("*/*.record"), Path().glob("*/*.html")
    assert (result.status, 'style="width:70.00%"' in page.read_text()) == (3, True)
    for text in (result.out, *(cudainfo("summary", record, "--format", form).out for form in ("markdown", "html"))):
        assert "48.0 GiB" in text
        assert "kept.append" in text
    assert "kept.append" not in cudainfo("summary", record, "--no-source", "--format", "html").out


@pytest.fixture
def with_torch(failures, torch_cuda):
    """The real CPU build of PyTorch, with an allocator that reports as CUDA's does and gives up at 64 MiB."""
    start = f"import torch; from torch import nn; gpu = ctypes.CDLL('{torch_cuda}'); gpu.take_over(0); "
    limit = "ctypes.c_size_t.in_dll(gpu, 'limit').value = 64 << 20; sys.excepthook = lambda *_: None; "
    return lambda text: failures(start + limit + text, python=tool("pytorch") / "bin/python")


TRAINING = """\
net = nn.Sequential(*(nn.Sequential(nn.Linear(256, 256), nn.Tanh()) for _ in range({layers})))
optimizer = torch.optim.Adam(net.parameters()); x = torch.randn(1024, 256)
for step in range(99):
    net(x).sum().backward(); optimizer.step()
    kept.append(net(x).mean())
    cuda.fill(ctypes.c_uint64(kept[-1].data_ptr()), 1)
    cuda.fill(ctypes.c_uint64(x.data_ptr()), 1)
    cuda.fill(ctypes.c_uint64(kept[0].data_ptr() if step else 0), 1)
"""


def test_the_line_that_keeps_each_steps_graph_is_the_one_that_grows(with_torch):
    (failure,) = with_torch(TRAINING.format(layers=4))
    first, *others = failure["memory"]["holders"]
    assert (failure["function"], failure["size"], failure["memory"]["is_complete"]) == (None, 1 << 20, True)
    assert (first["made_from"]["line"], first["largest"], first["growth"]) == (5, "float32[1024,256]", (4 << 20) + 512)
    assert (first["used_from"]["line"], {each["growth"] for each in others}) == (6, {None})
    assert sum(each["size"] for each in (first, *others)) == failure["memory"]["shares"][0]["size"] > 63 << 20


def test_the_layers_of_a_model_that_is_too_large_are_no_growth(with_torch):
    (failure,) = with_torch(TRAINING.format(layers=80))
    assert [(each["made_from"]["line"], each["growth"]) for each in failure["memory"]["holders"][:2]] == [
        (4, None),
        (1, None),
    ]


def test_a_program_that_halves_its_batch_and_fails_otherwise_has_not_run_out(with_torch):
    text = "pass\nfor size in (1 << 25, 1 << 20):\n  try: torch.empty(size); cuda.launch('step')\n"
    assert with_torch(f"{text}  except torch.OutOfMemoryError: pass\nsys.exit(1)") == []


def test_a_dumps_summary_has_the_launch_that_was_refused_before_it(crash):
    words = crash("graph_stale", "cuda.variable('launch_status').value = 1; cuda.launch('init', threads=2048)\n"
                  "cuda.variable('launch_status').value = 0; cuda.launch(*KERNEL)")  # fmt: skip
    (failure,) = cudainfo("summary", *words, "--format", "json").json["failures"]
    assert (failure["launch"]["kernel"], failure["launch"]["broken"][0]["limit"]) == ("init", "threads")
    assert "2,048 threads" in cudainfo("summary", *words).out
