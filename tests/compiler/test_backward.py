"""Launches from the backward pass of PyTorch's real CPU build. A device made in Python has a thread, like a GPU."""

import os

import pytest
from support import tool

from cudainfo.analysis.host.frames import HostCode, leading_frame, source_of
from cudainfo.model.host_stacks import NativeSite, PythonSite

PROGRAM = """
    import os, sys, threading, torch, stand_in_cuda as cuda
    torch.utils.backend_registration._setup_privateuseone_for_python_backend("remote"), cuda.launch("first")

    class Remote(torch.Tensor):
        # Every operation gives a new scalar on that device.

        def __new__(cls):
            return cls._make_wrapper_subclass(cls, (), device=os.environ["DEVICE"])

        __torch_dispatch__ = classmethod(lambda cls, *_, **__: cls())

    def launching(name, value):
        value.grad_fn.register_prehook(lambda _: cuda.launch(name))
        return value

    class Custom(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x * 2)

        @staticmethod
        def backward(context, gradient):
            cuda.launch("custom")  # own
            gradient.sum(), torch.autograd.Variable._execution_engine.queue_callback(lambda: cuda.launch("callback"))
            return gradient

    class Checkpoint(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x * 1)

        @staticmethod
        @torch.enable_grad()
        def backward(context, gradient):
            again = launching("nested", x.cos())  # inner
            return torch.autograd.grad(again, x, gradient)

    def failing(_):
        raise KeyError

    x = Remote().requires_grad_()
    for _ in range(3):
        a = launching("a", x.sin())  # a
        b = launching("b", x.sin())  # b
        c = Custom.apply(a + b)  # c
        Checkpoint.apply(c).sum().backward()  # loop

    meeting = threading.Barrier(2)
    def one():
        y = launching("one", x.exp())  # one
        meeting.wait(), torch.autograd.grad(y.sum(), x)  # first thread
    (thread := threading.Thread(target=one)).start()
    y = launching("two", x.exp())  # two
    meeting.wait(), torch.autograd.grad(y.sum(), x)  # second thread
    thread.join()

    (y := torch.ones(1, requires_grad=True).exp()).grad_fn.register_prehook(failing)
    try:
        y.sum().backward()
    except KeyError:
        cuda.launch("after")
    os._exit(0)
"""


@pytest.mark.parametrize("device", ["remote:0", "cpu"])
def test_a_launch_has_the_lines_of_its_pass_and_of_its_forward_operation(script, device):
    python = os.environ.get("CUDAINFO_TORCH_PYTHON") or tool("pytorch") / "bin/python"
    _, (record,) = script(PROGRAM, python, DEVICE=device)
    host = HostCode(record)

    def marks(number):
        own = [frame for frame in host.stack(number) if frame.is_own] if number else []
        return [text.partition("# ")[2] for frame in own if "# " in (text := source_of(frame)[0])]

    found = {
        (call.kernel, *marks(call.stack), "|", *marks(host.backward_pass(call.stack).forward)[:1])
        for call in record.calls
    }
    assert found == {
        *(("first", "|"), ("after", "|"), ("callback", "loop", "|")),
        *(("a", "loop", "|", "a"), ("b", "loop", "|", "b"), ("nested", "loop", "|", "inner")),
        *(("custom", "own", "loop", "|", "c"), ("one", "first thread", "|", "one")),
        ("two", "second thread", "|", "two"),
    }
    (nested, *_) = (host.backward_pass(call.stack) for call in record.calls if call.kernel == "nested")
    assert marks(nested.call) == ([] if device == "cpu" else ["loop"])
    (custom, *_) = (call for call in record.calls if call.kernel == "custom")
    assert source_of(leading_frame(host.stack(custom.stack)))[0].endswith("# own")


def test_only_a_node_from_outside_pytorch_gets_native_frames(script):
    hooked = """
    import functools, itertools
    cuda.driver.cuLaunchKernel.restype = None
    for name, value in ((b"built in", a := x.sin()), (b"outside", b := Custom.apply(a))):
        # A hook with no Python frame.
        launches = itertools.starmap(cuda.driver.cuLaunchKernel, [(name, *[1] * 6, 0, None, None, None)])
        value.grad_fn.register_prehook(functools.partial(next, launches))
    b.backward(), os._exit(0)
    """
    start = PROGRAM.partition("    for _ in range(3)")[0]
    _, (record,) = script(start + hooked, tool("pytorch") / "bin/python", DEVICE="remote:0")
    kinds = {call.kernel: {type(site) for site in record.stacks.sites_of(call.stack)} for call in record.calls}
    assert (kinds["built in"], kinds["outside"]) == ({PythonSite}, {PythonSite, NativeSite})
