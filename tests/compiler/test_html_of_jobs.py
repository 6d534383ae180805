"""The grid of ranks for jobs under the real recorder, as test_collectives.py runs them."""

import pytest
from markup import parsed
from support import cudainfo
from test_collectives import job, needs_ptrace, states  # noqa: F401


@pytest.mark.parametrize("mode", ["fault", "fail"])
def test_the_blamed_rank_stands_out(job, mode):  # noqa: F811
    _, folder = job(mode)
    page = parsed(cudainfo("triage", folder, "--format", "html").out)
    assert [(tile.text, "blamed" in tile.classes) for tile in page.all(".tiles")[0].all("li")] == [
        (str(rank), rank == 2) for rank in range(4)
    ]
    assert "without calling it" in page.text


@pytest.mark.parametrize("form", ["text", "markdown", "json", "html"])
def test_no_source_leaves_the_hosts_lines_out_of_a_triage(job, form):  # noqa: F811
    output, folder = job("absent")
    needs_ptrace(output)
    shown, hidden = (cudainfo("triage", folder, "--format", form, *more).out for more in ((), ("--no-source",)))
    assert ("time.sleep(60)" in shown, "time.sleep(60)" in hidden, "go_wrong" in hidden) == (True, False, True)
    assert "nccl.ncclAllReduce" not in hidden
