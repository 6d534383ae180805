"""Faults whose launching thread or code is not the user's. Comments mark the lines that a summary must name."""

import sys

mode = sys.argv[1]


def backward():
    import torch

    points = torch.randn(2000, 64, device="cuda", requires_grad=True)
    near, far, last = (torch.randint(0, 2000, (512, 64), device="cuda") for _ in range(3))
    for step in range(4):
        a = points.gather(0, near)
        b = points.gather(0, far)  # forward
        c = points.gather(0, last)
        far.data[5, 9] = torch.full((), 23456 if step == 3 else 0, device="cuda")
        (a - b + c).square().mean().backward()  # backward


def custom():
    import torch

    class Pick(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x * 2)

        @staticmethod
        def backward(context, gradient):
            return gradient[torch.full((8,), 99, device="cuda")]  # own

    y = Pick.apply(torch.ones(8, device="cuda", requires_grad=True))  # custom forward
    y.sum().backward()  # custom backward


def compiled():
    import torch

    @torch.compile
    def combine(tokens, order, scale, experts):
        weights = scale[experts].unsqueeze(1)
        rows = tokens[order]  # compiled
        return rows.relu() * weights

    indices = torch.full((256,), 300, device="cuda"), torch.zeros(256, dtype=torch.long, device="cuda")
    combine(torch.ones(128, 32, device="cuda"), indices[0], torch.ones(64, device="cuda"), indices[1]).sum().item()


def tuned():
    import torch
    import triton

    globals()["tl"] = tl = triton.language

    # The grids and blocks are alike, and only the middle one leaves the tensor.
    @triton.autotune([triton.Config({"STEP": step}, num_warps=8) for step in (1, 1 << 40, 2)], key=[])
    @triton.jit
    def spread(x, STEP: tl.constexpr):
        tl.store(x + tl.arange(0, 256), tl.load(x + tl.arange(0, 256).to(tl.int64) * STEP))

    spread[(4,)](torch.ones(512, device="cuda"))  # tuned
    torch.cuda.synchronize()


def jax():
    import cupy
    import jax

    double, source = jax.jit(lambda x: x * 2), cupy.ones(1 << 26, cupy.float32)
    x = jax.dlpack.from_dlpack(source)
    double(x + 1).block_until_ready()
    cupy.cuda.runtime.free(source.data.mem.ptr)
    y = double(x)  # jax
    y.block_until_ready()


globals()[mode]()
