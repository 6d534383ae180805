"""Tells the user's lines from what Triton and Inductor bring or generate, on the host and on the GPU."""

import pickle
import re

import pytest
from compiling import compile_cubin
from sass_gpu import SassGpu, load
from support import MORE_DUMPS, cudainfo

from cudainfo.analysis.host.frames import python_frame
from cudainfo.diagnosis.host_stacks import quoted_frame
from cudainfo.diagnosis.summary.findings import diagnose
from cudainfo.model.exceptions import Code

HASH = "cjoxavw46ml36w42qqwzyaz5depxrqffytalsjjsyqrfrsjq7dds"
TORCH = "/env/lib/python3.11/site-packages/torch"
HELPERS = f"{TORCH}/_inductor/runtime/triton_helpers.py"


def leader(*paths):
    return quoted_frame(tuple(python_frame("f", path, 5) for path in paths))


def compiled_call(torch, cache):
    """The frames below a compiled function, as PyTorch 2.13 has them."""
    inner = ("_inductor/output_code.py", "_functorch/aot_autograd.py", "_dynamo/eval_frame.py")
    generated = (f"{torch}/_inductor/runtime/triton_heuristics.py", f"{cache}/jo/{HASH}.py")
    return *generated, *(f"{torch}/{name}" for name in inner)


@pytest.mark.parametrize("cache", ["/tmp/torchinductor_root", "/scratch/cache", "/home/me/project"])
@pytest.mark.parametrize("torch", [TORCH, "/src/pytorch/torch"])
def test_the_users_line_leads_wherever_the_cache_is(cache, torch):
    found = leader(*compiled_call(torch, cache), "/home/me/project/model.py", "/home/me/project/train.py")
    assert (found.location, found.library, found.compiled) == ("model.py:5", False, True)
    assert leader(*compiled_call(torch, cache), "/env/site-packages/vllm/worker.py").location == "worker.py:5"


def test_the_call_of_a_compiled_module_of_a_library_is_exact():
    inner = (*compiled_call(TORCH, "/cache"), f"{TORCH}/nn/modules/linear.py", f"{TORCH}/_dynamo/eval_frame.py")
    found = leader(*inner, "/home/me/train.py")
    assert (found.location, found.compiled) == ("train.py:5", False)


@pytest.mark.parametrize(
    "path",
    [
        "/home/me/torchinductor_tests/train.py",
        "/home/me/triton/kernels.py",
        "/home/me/triton_helpers.py",
        f"/home/me/copied/{HASH}.py",
        "/home/me/on/convolution.py",
    ],
)
def test_a_users_file_is_not_taken_for_a_generated_one(path):
    assert leader(path, "/home/me/main.py").path == path


def test_a_real_compiled_function_says_that_its_line_is_inexact():
    if not (dump := MORE_DUMPS.with_name("cases") / "inductor_index.nvcudmp.xz").exists():
        pytest.skip(f"Inductor's kernels are not shipped with the samples, and there is no {dump}")
    summary = cudainfo("summary", dump, "--format", "json").json
    marked = [(each["location"], each["leads"]) for each in summary["faults"][0]["launched_from"] if each["compiled"]]
    assert (marked, summary["signature"]) == ([("inductor_index.py:5", True)], "fault-06d651923f3b0502")
    assert "torch.compile" in cudainfo("summary", dump).out


def summary_in_helper(folder, helpers, code):
    """Of a kernel that stands at a store in an inlined function from the file `helpers`."""
    (source := folder / "kernel.cu").write_text(
        f'#line 30 "{helpers}"\n'
        "__device__ __forceinline__ void put(volatile int *p) { *p = 1; }\n"
        '#line 7 "/home/me/kernel.py"\n'
        "__global__ void kernel(int *p) { put(p); }\n"
    )
    gpu = SassGpu(load(compile_cubin(source, folder, 90, "-lineinfo")), "kernel", 1, 32, [bytes(4)])
    (pc,) = (pc for pc, text in gpu.text.items() if text.startswith("STG"))
    (warp,) = gpu.warps()
    faulted = {"error_pc": pc, "exceptions": dict.fromkeys(range(32), code)} if code else {}
    gpu.warps = lambda: [warp._replace(pc=pc, broken=not code, **faulted)]
    return diagnose(gpu.snapshot(), None)


@pytest.mark.parametrize("code", [None, Code.ILLEGAL_ADDRESS], ids=["at a breakpoint", "at a fault"])
def test_a_helper_on_the_gpu_is_a_library_and_still_part_of_the_signature(tmp_path, code):
    theirs, own = (summary_in_helper(tmp_path, path, code) for path in (HELPERS, "/home/me/triton_helpers.py"))
    assert [(each.faults or each.groups)[0].line for each in (theirs, own)] == [7, 30]
    assert theirs.signature == own.signature


@pytest.mark.parametrize(("nodes", "leader"), [(["index"], 3), (["index", "mul"], 2)])
def test_a_summary_leads_with_a_compiled_kernels_only_line_and_lists_several(crash, tmp_path, nodes, leader):
    (model := tmp_path / "model.py").write_text("\ndef pick(): return frame()\nrows = a[b]\nrows * 2\n")
    graph = f"# File: {model}:3 in pick, code: rows = a[b]\nindex = aten.index(a)\n"
    graph += f"# File: {model}:4 in pick, code: rows * 2\nmul = aten.mul(index)\n"
    entry = pickle.dumps({"cache_key": HASH, "inductor_post_grad_graph_str": graph})
    (generated := tmp_path / f"jo/{HASH}.py").parent.mkdir()
    names = "# Topologically Sorted Source Nodes: [rows], Original ATen: []\n"
    fragment = "".join(f"#   %{node} : [num_users=1] = call_function[]\n" for node in nodes)
    generated.write_text(f"{names}{fragment}fused = async_compile.kernel\ndef call():\n {names} fused.run(*KERNEL)\n")
    text = f"""
        import os, time, types; time.sleep(0.05), os.makedirs(folder := "{tmp_path}/fxgraph/a/b")
        with open(folder + "/c", "wb") as file: file.write({entry})
        async_compile = types.SimpleNamespace(kernel=types.SimpleNamespace(run=cuda.launch))
        for path in ("{generated}", "{model}"): exec(compile(open(path).read().partition("rows = ")[0], path, "exec"))
        exec(compile("def forward(): call()", "{TORCH}/_functorch/aot_autograd.py", "exec"))
        exec(compile("def frame(): forward()", "{TORCH}/_dynamo/eval_frame.py", "exec"))
        pick()
    """
    arguments = crash("illegal_opt", text)
    (fault,) = cudainfo("summary", *arguments, "--format", "json").json["faults"]
    assert [frame["source"] for frame in fault["made_from"]] == ["rows = a[b]", "rows * 2"][: len(nodes)]
    own = [(frame["line"], frame["leads"]) for frame in fault["launched_from"] if not frame["library"]]
    assert (own, fault["launch_assumption"]) == ([(leader, True), (8, False)], None)
    headline = cudainfo("summary", *arguments).out.splitlines()[0]
    assert re.findall(r"model.py:(\d)", headline) == ["3", "4"][: len(nodes)]
