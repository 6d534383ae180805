"""A Triton kernel whose last instruction is a bad store, launched directly or replayed in a graph."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def scatter(out, far):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.store(out + tl.where(at == 300, far, at), 1.0)  # The store


out = torch.zeros(512, device="cuda")
if sys.argv[1] == "graph":
    scatter.warmup(out, 1 << 36, grid=(4,))._init_handles()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        scatter[(4,)](out, 1 << 36)  # The capture
    graph.replay()
else:
    scatter[(4,)](out, 1 << 36)  # The launch
print("told", out.cpu()[0].item())
