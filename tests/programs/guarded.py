"""Errors of PyTorch programs that do not fault in a plain run. `correct` does what a guard must leave as it is."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def scale(out, count):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + at, at * 2.0, mask=at < count)  # The store


@triton.jit
def scale_at(address):
    tl.store(address.to(tl.pointer_type(tl.float32)) + tl.arange(0, 128), 1.0)  # The stale store


def double(shared):
    shared.mul_(2)
    torch.cuda.synchronize()


def correct():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 7, 3), torch.nn.Flatten(), torch.nn.Linear(7 * 81, 33)).cuda()
    batch, side = torch.randn(5, 3, 11, 11, device="cuda"), torch.cuda.Stream()
    model(batch).square().sum().backward()
    print("result", model[2].weight.grad.sum().item(), torch.cuda.memory_allocated(), torch.cuda.memory_reserved())
    total = torch.zeros(1 << 20, device="cuda")
    for step in range(4600):
        part = torch.full((1 << 20,), step % 7.0, device="cuda")
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(50_000)
            total += part
        part.record_stream(side)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        doubled = (total + 1).sqrt() * 2
    graph.replay()
    torch.cuda.empty_cache()
    graph.replay()
    print("result", total[-1].item(), doubled[5].item(), torch.cuda.memory_allocated())
    if torch.cuda.get_allocator_backend() == "native":
        (worker := torch.multiprocessing.get_context("spawn").Process(target=double, args=[batch])).start()
        worker.join()
        print("result", worker.exitcode, batch.sum().item())


def branching():
    """A new branch after a replay makes PyTorch restore its graphs' pool from a checkpoint."""
    options = {"backend": "cudagraphs", "dynamic": False}
    trunk = torch.compile(lambda x: (x.sin() + 1, x * 2), **options)
    branches = torch.compile(lambda a, b: a * b, **options), torch.compile(lambda a, b: (a - b).cos(), **options)
    for step, branch in enumerate([0, 0, 0, 1, 1, 1, 0, 1]):
        torch.compiler.cudagraph_mark_step_begin()
        print("result", branches[branch](*trunk(torch.full((70_001,), step / 3, device="cuda"))).sum().item())


def faulty(way):
    out = torch.empty(100_000, device="cuda")  # The allocation
    if way in ("far", "near"):
        scale[(98,)](out, 100_352 if way == "far" else 100_002)  # The launch
    graph, address = torch.cuda.CUDAGraph(), out.data_ptr()
    if way == "graph":
        scale[(98,)](out, 100_000)
        with torch.cuda.graph(graph):
            scale[(98,)](out, 100_000)
    del out  # The free
    other = torch.ones(100_000, device="cuda")
    if way == "stale":
        scale_at[(1,)](address)
    if way == "graph":
        graph.replay()
    print("result", other.sum().item())


if __name__ == "__main__":
    {"correct": correct, "branching": branching}.get(sys.argv[1], lambda: faulty(sys.argv[1]))()
