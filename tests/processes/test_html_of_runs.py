"""`run` and `snapshot` save their HTML page beside the dumps. stand_in.py plays the driver's part."""

from pathlib import Path

from markup import parsed
from running import STAND_IN, run, started
from support import cudainfo


def saved(output, pattern):
    (path,) = Path().rglob("*.html")
    assert path.match(pattern)
    assert f"{path.name}.\n" in output.err
    assert "<html" not in output.out
    return parsed(path.read_text())


def test_a_crash(dump):
    output = run("--output", "out", "--format", "html", "--", *STAND_IN, "crash", dump("trap"))
    page = saved(output, "out/*.summary.html")
    assert output.status == 134
    assert page.all("h1")[0].text in output.out
    assert page.all("path.exception")
    assert cudainfo("triage", "out", "--format", "json").json["unreadable"] == []


def test_a_job_that_hangs(dump):
    ranks = [f"hang:{dump(f'rank{rank}')}" for rank in range(4)]
    output = run("--timeout", 3, "--output", "out", "--format", "html", "--", *STAND_IN, "launch", *ranks)
    page = saved(output, "out/*.triage.html")
    assert (output.status, "rank2: 1 thread in wait_for_data" in output.out) == (124, True)
    assert [tile.text for tile in page.all("li.state-orange")] == ["2"]


def test_a_snapshot_with_a_sample(dump):
    with started(*STAND_IN, "hang", dump("hang")) as (_, (pid,)):
        output = cudainfo("snapshot", pid, "--sample", 0.1, "--format", "html")
    assert "no warp made progress" in saved(output, "*.summary.html").text
