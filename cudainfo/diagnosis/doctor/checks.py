"""What the checks find, as JSON and as text."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from cudainfo.triage.findings import Paragraph, ReportSection

FORMAT = 1


class Found(NamedTuple):
    name: str
    value: str | None
    """None if it was looked for in vain."""


class Lost(NamedTuple):
    feature: str
    reason: str
    fix: str | None
    """None where nothing that the user can do helps."""


Checks = Iterable[Found | Lost]


def as_data(checks: Checks) -> dict[str, Any]:
    results = list(dict.fromkeys(checks))
    return {
        "kind": "doctor",
        "format": FORMAT,
        "found": dict(each for each in results if isinstance(each, Found)),
        "unavailable": [each._asdict() for each in results if isinstance(each, Lost)],
    }


def as_sections(data: dict[str, Any]) -> list[ReportSection]:
    width = max(map(len, data["found"]))
    found = [Paragraph(f"{name:<{width}}  {value or 'not found'}") for name, value in data["found"].items()]
    features = defaultdict(list)
    for lost in data["unavailable"]:
        features[lost["reason"], lost["fix"]].append(lost["feature"])
    losses = [
        Paragraph("; ".join(names), facts=[("Why", reason), ("Fix", fix or "none")])
        for (reason, fix), names in features.items()
    ]
    return [ReportSection("Found", found), ReportSection("Unavailable", losses or [Paragraph("nothing")])]
