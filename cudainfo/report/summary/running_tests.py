"""Words which test made a launch."""

from __future__ import annotations

from collections.abc import Iterator

from cudainfo.model import Unavailable
from cudainfo.model.running_tests import Phase, RunningTest
from cudainfo.report.summary.assumptions import graded


def named(test: RunningTest) -> str:
    text = f"{test.name}..." if test.is_cut else test.name
    if test.phase and test.phase is not Phase.CALL:
        text += f", in its {test.phase.value}"
    return graded(f"{text}, which started this process" if test.is_inherited else text, test.assumptions)


def facts(test: RunningTest | Unavailable | None) -> Iterator[tuple[str, str]]:
    if test:
        yield "Test", f"unknown, because {test.reason}" if isinstance(test, Unavailable) else named(test)
