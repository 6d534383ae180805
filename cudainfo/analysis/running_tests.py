"""Finds the test that made a launch."""

from __future__ import annotations

from collections.abc import Iterable

from cudainfo.model import Unavailable
from cudainfo.model.recorded import Call, Record
from cudainfo.model.running_tests import RunningTest
from cudainfo.support.phrases import listed

_FORGOTTEN = Unavailable("the record has only the latest tests' names")


def launching_test(record: Record, calls: Iterable[Call]) -> RunningTest | Unavailable | None:
    """What is true whichever of these is the launch. None stands for one outside any test."""
    if not any(stretch.test for stretch in record.tests):
        return None
    stretches = record.tests[::-1]
    found = {next((each.test for each in stretches if each.after < call.number), _FORGOTTEN) for call in calls}
    if len(found) <= 1 or _FORGOTTEN in found:
        return _FORGOTTEN if _FORGOTTEN in found else next(iter(found), None)
    tests = [each for each in found if isinstance(each, RunningTest)]
    names = sorted({each.name for each in tests}) + (["code outside the tests"] if None in found else [])
    return tests[0]._replace(phase=None) if len(names) == 1 else Unavailable(f"launches of {listed(names)} all match")
