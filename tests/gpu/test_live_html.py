"""The HTML summary of a live stop."""

import pytest
from live import AT_ODD_PATH, DEBUG, WARPS, build, session
from markup import parsed

pytestmark = pytest.mark.gpu


def test_a_stop_has_its_source_instructions_arguments_and_map_and_keeps_the_focus():
    focus = "cuda block thread"
    steps = (("before", focus), ("page", "cudainfo summary --format html"), ("after", focus), ("warps", WARPS))
    found = session(build("diverge", DEBUG), "auto", *AT_ODD_PATH, *steps, timeout=120)
    page, stopped = parsed(found["page"].out), [row for row in found["warps"].rows if row["Status"] == "Breakpoint"]
    numbers = [row.all("th")[0].text for row in page.all("tr.marked")]
    assert numbers[0] == str(stopped[0]["Line"])
    assert hex(stopped[0]["PC"]) in numbers
    assert f"{len(stopped):,} Breakpoint" in page.all(".legend")[0].text
    assert page.all(".rows")
    assert found["before"] == found["after"]
