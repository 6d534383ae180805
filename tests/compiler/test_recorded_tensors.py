"""The recorder's hooks in the real CPU build of PyTorch, whose allocator torch_cuda.cc makes report like CUDA's."""

import json
import subprocess
import textwrap

import pytest
from support import tool

from cudainfo.model.recorded import PyTorch

START = """\
import ctypes, json, os, threading, torch, stand_in_cuda as cuda
gpu = ctypes.CDLL(os.environ["TORCH_CUDA"]); gpu.take_over(int(os.environ["POOL"])); told = {}
def untyped(size): return torch.empty(0).untyped_storage().resize_(size)
def tell(name, t):
    told[name] = [t.data_ptr(), t.untyped_storage().nbytes(), str(t.dtype)[6:], t.shape, t.stride()]; return t
"""

KINDS = """\
plain = tell("plain", torch.empty(10, 256, dtype=torch.int64))
turned = tell("turned", torch.empty_strided((3, 5), (1, 3), dtype=torch.bfloat16))
image = tell("image", torch.empty(2, 3, 4, 5, 6, memory_format=torch.channels_last_3d))
single = tell("single", torch.empty(()))
deep = tell("deep", torch.empty([2] * 11))
grown = torch.empty(0, dtype=torch.int32); gpu.resize(ctypes.c_void_p(grown._cdata), 7, 9); tell("grown", grown)
gone = tell("gone", torch.empty(33, 1000))
del gone
raw = untyped(33 * 4000); told["raw"] = [raw.data_ptr()]
try: torch.empty(1 << 45)
except torch.OutOfMemoryError: other = untyped(70_000); told["other"] = [other.data_ptr()]
types = {each for each in vars(torch).values() if isinstance(each, torch.dtype) and "q" not in str(each)}
kept = [tell(str(each), torch.empty(3, dtype=each)) for each in types]
"""


@pytest.fixture
def with_torch(script, torch_cuda):
    """Gives what the script told of its tensors, and the records. It ends at once, so that they stay live."""

    def start(text, pool=0):
        text = f"{START}{textwrap.dedent(text)}print(json.dumps(told), flush=True); os._exit(0)"
        variables = {"TORCH_CUDA": str(torch_cuda), "POOL": str(pool), "CUDA_ENABLE_COREDUMP_ON_EXCEPTION": "1"}
        output, records = script(text, tool("pytorch") / "bin/python", **variables)
        return json.loads(output), records

    return start


def line_of(record, stack):
    return record.stacks.sites_of(stack)[0].line - START.count("\n")


@pytest.mark.parametrize("pool", [0, 1])
def test_each_tensor_is_as_pytorch_describes_it(with_torch, pool):
    told, (record,) = with_torch(KINDS, pool)
    live = {each.address: each for each in record.tensors if not each.life.ended}
    found = {name: live.get(address) for name, (address, *_) in told.items()}
    (found["gone"],) = (each for each in record.tensors if each.shape == (33, 1000))
    assert (record.pytorch, record.lost_tensors, len(told) > 40) == (PyTorch.KNOWN, 0, True)
    for name in told.keys() - {"raw", "other", "deep"}:
        tensor, (address, size, kind, shape, strides) = found[name], told[name]
        assert (tensor.address, tensor.size, tensor.type, tensor.shape) == (address, size, kind, tuple(shape))
        assert tensor.strides == (tuple(strides) if name in ("turned", "image") else None)
        assert not name.startswith("torch.") or tensor.element_size * 3 == size
    assert (found["deep"].type, found["deep"].shape, found["deep"].size) == ("float32", None, 8192)
    assert [line_of(record, found[name].life.made_from) for name in ("plain", "grown", "gone")] == [1, 6, 7]
    assert line_of(record, found["gone"].life.ended_from) == 8
    if not pool:
        # One has the address of a tensor that was freed, and one comes after an exception has passed through a hook.
        assert found["raw"].address == found["gone"].address
        assert [found[name][2:5] for name in ("raw", "other")] == [(132_096, None, None), (70_144, None, None)]
        assert (found["single"].block_size, found["single"].device) == (512, 1)


def test_threads_a_fork_and_training_leave_a_bounded_record(with_torch):
    told, (record,) = with_torch("""\
        torch.manual_seed(0); torch.set_num_threads(1)
        in_graph = torch.empty(5, 5); cuda.begin()
        cuda.fill(ctypes.c_uint64(in_graph.data_ptr()), 25, cuda.CAPTURING); del in_graph
        model, early = torch.nn.Linear(8, 3), tell("early", torch.empty(77))
        model(torch.ones(4, 8)).sum().backward(); told["gradient"] = model.weight.grad.sum().item()
        def work(size):
            for _ in range(20_000): torch.empty(size, dtype=torch.int8)
        threads = [threading.Thread(target=work, args=(size,)) for size in (600, 1200, 1800, 2400)]
        [each.start() for each in threads], [each.join() for each in threads]
        if not os.fork(): del early; os._exit(0)
        assert os.wait()[1] == 0
        """)
    worked = [each for each in record.tensors if each.type == "int8"]
    assert told["gradient"] == 96
    assert 8000 < len(worked) <= len(record.tensors) < 8300
    assert all(
        each.life.ended and each.shape == (each.size,) and 0 < each.block_size - each.size < 512 for each in worked
    )
    assert [each.life.ended for each in record.tensors if each.shape == (77,)] == [None]
    (in_graph,), (passed,) = (each for each in record.tensors if each.shape == (5, 5)), record.captures[0].passed
    assert in_graph.life.made < passed.captured < in_graph.life.ended


def test_a_pytorch_with_other_signatures_is_left_alone(script, tmp_path):
    declared = "namespace c10 { struct Device { char type; }; long reportMemoryUsageToProfiler(void *, long, Device)"
    sources = {
        "libc10.so": f"{declared} {{ return 7; }} }}",
        "libc10_cuda.so": f'{declared}; extern "C" int use() {{ return reportMemoryUsageToProfiler(0, 9, {{1}}); }} }}',
    }
    for name, text in sources.items():
        linked = [f"-L{tmp_path}", "-lc10", f"-Wl,-rpath={tmp_path}"] if "cuda" in name else []
        command = ["c++", "-shared", "-fPIC", "-xc++", "-", *linked, "-o", tmp_path / name]
        subprocess.run(command, input=text, text=True, check=True)
    use = f"ctypes.CDLL('{tmp_path}/libc10_cuda.so').use()"
    output, (record,) = script(f"import ctypes, stand_in_cuda as cuda; cuda.begin(); print({use})")
    assert (output, record.pytorch, list(record.tensors)) == ("7\n", PyTorch.UNKNOWN, [])
