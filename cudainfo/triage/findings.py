"""A report as sections of findings, ready to be drawn as text or Markdown."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class Paragraph(NamedTuple):
    text: str
    command: str | None = None
    facts: Sequence[tuple[str, str]] = ()
    """Labelled lines. One with an empty label continues the one before it."""


class ReportSection(NamedTuple):
    title: str | None
    findings: Sequence[Paragraph]


def at_most(findings: list[Paragraph], count: int | None, noun: str) -> list[Paragraph]:
    if count is None or len(findings) <= count + 1:
        return findings
    return [*findings[:count], Paragraph(f"and {len(findings) - count:,} more {noun}; --all shows them")]
