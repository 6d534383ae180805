"""The doctor's results as sections of a report."""

from __future__ import annotations

from typing import Any

from cudainfo.report.sections import Paragraph, ReportSection
from cudainfo.support.grouping import grouped


def as_sections(data: dict[str, Any]) -> list[ReportSection]:
    width = max(map(len, data["found"]))
    found = [Paragraph(f"{name:<{width}}  {value or 'not found'}") for name, value in data["found"].items()]
    features = grouped(((lost["reason"], lost["fix"]), lost["feature"]) for lost in data["unavailable"])
    losses = [
        Paragraph("; ".join(names), facts=[("Why", reason), ("Fix", fix or "none")])
        for (reason, fix), names in features.items()
    ]
    return [ReportSection("Found", found), ReportSection("Unavailable", losses or [Paragraph("nothing")])]
