"""The doctor's results as sections of a report."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from cudainfo.report.sections import Paragraph, ReportSection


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
