"""A suite for `pytest --cudainfo`. Each test that is called innocent must pass, whatever came before it."""

import os
import subprocess

import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def scatter(out, far):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.store(out + tl.where(at == 300, far, at), 1.0)


@pytest.fixture(scope="session")
def out():
    return torch.zeros(1000, device="cuda")


@pytest.fixture
def spoilt(out):
    scatter[(4,)](out, 1 << 36)


def test_innocent_first(out):
    scatter[(4,)](out, 300)


@pytest.mark.parametrize("far", [300, 1 << 36], ids=["innocent", "far"])
def test_fault_without_waiting(out, far):
    scatter.warmup(out, far, grid=(4,))._init_handles()
    # The fault comes well after the test has returned.
    torch.cuda._sleep(200_000_000)
    scatter[(4,)](out, far)


def test_fault_in_fixture(spoilt, out):
    out.sum().item()


def test_fault_in_subprocess():
    subprocess.run([os.environ["FAULTING_PROGRAM"], "device"])


def test_innocent_graph(out):
    scatter[(4,)](out, 300)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        scatter[(4,)](out, 300)
    graph.replay()


def test_checked_hang():
    torch.cuda._sleep(1 << 60)


def test_checked_slack(out):
    scatter[(4,)](out, 1001)


def test_checked_nan():
    torch.full((64,), -1.0, device="cuda").log()


def test_innocent_last(out):
    assert out.add(1).min().item() == 1
