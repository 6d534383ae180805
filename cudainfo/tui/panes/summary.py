"""The summary of the stop, in which each finding leads to its rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.errors import CudainfoError, UsageError
from cudainfo.tui.model.browser import Browser
from cudainfo.tui.widgets import theme
from cudainfo.tui.widgets.dialogs import heading
from cudainfo.tui.widgets.pane import Hint, Pane, vertical_step
from cudainfo.tui.widgets.spans import Gesture, Line, Span, pad, wrapped

if TYPE_CHECKING:
    from cudainfo.model.summary import Summary
    from cudainfo.model.summary.parts import RowQuery
    from cudainfo.report.sections import Paragraph

_GUTTER = 2


class Finding(NamedTuple):
    paragraph: Paragraph
    lines: range
    rows: RowQuery


class _Layout(NamedTuple):
    lines: list[Span]
    findings: list[Finding]


class SummaryPane(Pane):
    def __init__(self, browser: Browser, press: Callable[[str], None]) -> None:
        self._browser = browser
        self._press = press
        self._gpu: Snapshot | None = None
        self._summary: Summary | CudainfoError
        self._layouts: dict[tuple[int, bool], _Layout] = {}
        self._width, self._position = 80, 0
        self.shows_all = False

    @property
    def has_work(self) -> bool:
        """A crash's summary can take a second, so the screen is drawn first."""
        return self._gpu is not self._browser.target.snapshot

    def work(self) -> None:
        if self.has_work:
            from cudainfo.api import summaries

            target = self._browser.target
            try:
                self._summary = summaries.of(target.snapshot, target.path, None)
            except CudainfoError as error:
                self._summary = error
            self._gpu, self._layouts, self._position, self._top = target.snapshot, {}, 0, 0

    def summary(self) -> Summary:
        self.work()
        if isinstance(self._summary, CudainfoError):
            raise self._summary
        return self._summary

    def finding(self) -> Finding:
        if not (findings := self._layout().findings):
            raise UsageError("Nothing in this summary leads to rows", "Tab goes to the pages")
        return findings[self._position]

    def selection(self) -> None:
        """A finding is no row."""

    def _layout(self) -> _Layout:
        summary, key = self.summary(), (self._width, self.shows_all)
        if key not in self._layouts:
            self._layouts = {key: _lay_out(summary, *key)}
        return self._layouts[key]

    def press(self, key: str) -> bool:
        if key == "a":
            self.shows_all, self._position, self._top = not self.shows_all, 0, 0
        elif key in ("up", "k", "down", "j"):
            self._step(vertical_step(key, self._height) or 0)
        else:
            return (key == " " or vertical_step(key, 1) is not None) and super().press(key)
        return True

    def _step(self, step: int) -> None:
        """Goes to the next finding once that is near, and until then scrolls, so that no text is skipped."""
        findings, position = self._layout().findings, self._position + step
        lines = findings[position].lines if 0 <= position < len(findings) else None
        if lines and lines.stop >= self._top and lines.start <= self._top + self._height:
            self._position = position
            self._top = min(max(self._top, lines.stop - self._height), lines.start)
        else:
            self._top += step

    def _scroll(self, lines: int) -> None:
        layout = self._layout()
        self._top = max(0, min(self._top + lines, len(layout.lines) - self._height))
        shown = range(self._top, self._top + self._height)
        visible = [at for at, finding in enumerate(layout.findings) if finding.lines.start in shown]
        if visible and (self._position not in visible or abs(lines) > len(layout.lines)):
            self._position = visible[-1] if lines > len(layout.lines) else visible[0]

    def draw(self, width: int, height: int) -> Sequence[Line]:
        self._width, self._height = width, max(1, height - 1)
        if self.has_work:
            return [heading("Summary", False, width), [Span(theme.DIM, "  Working it out…")]]
        if isinstance(self._summary, CudainfoError):
            return [heading("Summary", False, width), *wrapped(str(self._summary), width, theme.NOTE)]
        texts, findings = self._layout()
        self._top = top = max(0, min(self._top, len(texts) - self._height))
        lines = [[Span("", " " * _GUTTER), text] for text in texts[top : top + self._height]]
        for at, finding in enumerate(findings):
            on_mouse, is_current = partial(self._on_finding, at), at == self._position
            for number in range(max(top, finding.lines.start), min(top + len(lines), finding.lines.stop)):
                style, text, _ = texts[number]
                mark = Span(theme.CURSOR if is_current else theme.KEY, "›" if number == finding.lines.start else " ")
                if is_current and number == finding.lines.start:
                    style, text = f"{style} {theme.ROW}", pad(text, width - _GUTTER)
                lines[number - top] = [mark._replace(on_mouse=on_mouse), Span("", " "), Span(style, text, on_mouse)]
        return [heading("Summary", top + self._height < len(texts), width), *lines]

    def _on_finding(self, position: int, gesture: Gesture, _offset: int) -> None:
        if gesture is not Gesture.HOVER and self._browser.shows_summary and position < len(self._layout().findings):
            self._position = position
            if gesture is Gesture.DOUBLE_CLICK:
                self._press("enter")

    def status(self) -> str:
        if pending := self._browser.pending:
            return f"Reading {pending.progress:.0%}, Esc stops"
        if self.has_work or isinstance(self._summary, CudainfoError) or not self._layout().findings:
            return ""
        page, condition = self.finding().rows
        return f"Enter opens the {page}" + (f" where {condition}" if condition else "")

    def hints(self) -> Sequence[Hint]:
        every = "Less" if self.shows_all else "--all"
        return [("enter", "Rows"), ("d", "Source"), ("a", every), ("8", "Warps"), ("y", "Copy"), ("e", "Export")]


def text_of(paragraph: Paragraph, width: int | None) -> str:
    from cudainfo.report.sections import ReportSection, as_text

    return as_text([ReportSection(None, [paragraph._replace(command=None)])], False, width)


def _lay_out(summary: Summary, width: int, shows_all: bool) -> _Layout:
    from cudainfo.report.summary.text import as_sections

    lines: list[Span] = []
    findings = []
    room = max(20, width - _GUTTER)
    for section in as_sections(summary, shows_all):
        lines += [Span("", "")] if lines else []
        lines += (line[0] for line in wrapped(section.title or "", room, theme.TITLE))
        for paragraph in section.paragraphs:
            first, *rest = text_of(paragraph, room).splitlines()
            if paragraph.rows:
                findings.append(Finding(paragraph, range(len(lines), len(lines) + 1 + len(rest)), paragraph.rows))
            lines += Span("bold" if paragraph.facts and not section.title else "", first), *(Span("", t) for t in rest)
    return _Layout(lines, findings)
