"""A crash's summary and pages on a real terminal of 80 by 24."""

import sys

import pytest
from support import ROOT, cudainfo
from terminal import Terminal

CUDAINFO = (sys.executable, "-m", "cudainfo")


@pytest.mark.parametrize("name", ["crashes/gemm_edge", "crashes/paged_kv", "crashes/graph_stale", "dumps/assert"])
def test_the_summary_fits_and_breaks_no_word(name):
    path = f"samples/{name}.nvcudmp.xz"
    with Terminal(["sh", "-c", '"$@"; exec sleep 600', "sh", *CUDAINFO, "summary", path]) as terminal:
        screen = terminal.sees("Signature")
    whole = cudainfo("summary", ROOT / path).out
    assert screen.splitlines()[0].strip() == whole.splitlines()[0]
    assert screen.split("  Culprit")[0].split() == whole.split("  Culprit")[0].split()


@pytest.mark.parametrize(
    ("page", "shown"), [("arguments", "const float4 *"), ("registers", "0xfffdc0"), ("disassemble", "FMUL")]
)
def test_the_pages_open(page, shown):
    with Terminal([*CUDAINFO, "tui", page, "--core", "samples/crashes/paged_kv.nvcudmp.xz"]) as terminal:
        assert "Traceback" not in terminal.sees(shown)
