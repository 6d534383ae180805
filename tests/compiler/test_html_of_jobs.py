"""The grid of ranks for jobs under the real recorder, as test_collectives.py runs them."""

import pytest
from markup import parsed
from support import cudainfo
from test_collectives import job, states  # noqa: F401


@pytest.mark.parametrize("mode", ["fault", "fail"])
def test_the_blamed_rank_stands_out(job, mode):  # noqa: F811
    _, folder = job(mode)
    page = parsed(cudainfo("triage", folder, "--format", "html").out)
    assert [(tile.text, "blamed" in tile.classes) for tile in page.all(".tiles")[0].all("li")] == [
        (str(rank), rank == 2) for rank in range(4)
    ]
    assert "without calling it" in page.text
