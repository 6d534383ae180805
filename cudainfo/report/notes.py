"""Notes on what a result leaves out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from cudainfo.support.grouping import grouped
from cudainfo.support.phrases import agreeing


def unavailable_notes(reasons: Mapping[str, str]) -> list[str]:
    """Groups the columns by the reason that they are unavailable."""
    by_reason = grouped((reason, name) for name, reason in reasons.items())
    return [f"Unavailable in {', '.join(columns)}: {reason}." for reason, columns in by_reason.items()]


def undecided_notes(undecided: Counter[str], fate: str = "not shown") -> list[str]:
    return [
        f"{count} {agreeing(count, 'row is', 'rows are')} undecided and {fate}: {reason}."
        for reason, count in undecided.items()
    ]
