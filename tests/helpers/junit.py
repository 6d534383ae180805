"""Reads the JUnit file of a suite that ran with `--cudainfo`."""

import re
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree


class Outcome(NamedTuple):
    kind: str
    message: str
    report: Path | None


def outcomes_in(path):
    """By test."""
    outcomes = {}
    for case in ElementTree.parse(path).iter("testcase"):
        name = case.get("name")
        while name in outcomes:
            name += " again"
        outcomes[name] = _outcome(case, Path(path).parent)
    return outcomes


def _outcome(case, folder):
    problem = next((each for each in case if each.tag in ("failure", "error", "skipped")), None)
    if problem is None:
        return Outcome("passed", "", None)
    report = re.search(r"\S+\.summary\.html", problem.text or "")
    return Outcome(problem.tag, problem.text, report and folder / report[0])
