"""The lines above and below the table."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from cudainfo.freeze.holds import Mode
from cudainfo.pages import PAGES, Style
from cudainfo.report.cells import printable
from cudainfo.tui import cells, theme
from cudainfo.tui.desk import Desk, DetailSize
from cudainfo.tui.keys import PAGE_KEYS, name_of
from cudainfo.tui.pane import Hint
from cudainfo.tui.spans import Line, Span, clip, length, on_click, spread, wrapped

_AIRY = 100
_LIVE_HINTS = (("f", "Freeze"), ("t", "Thaw"), ("C", "Continue"), ("n", "Next"), ("z", "Mode"), ("w", "Watch"))
_MORE_LIVE_HINTS = (("F", "Freeze shown"), ("T", "Thaw shown"), ("S", "Step"), ("i", "Stepi"), ("R", "Finish"))


def tabs(desk: Desk, width: int, _height: int) -> list[Line]:
    def show(page: str) -> None:
        if desk.editor:
            desk.editor.press("escape")
        desk.dialog = None
        desk.browser.show(page)

    current = desk.browser.place.page
    for has_digits in (True, False):
        line = [
            Span(
                theme.CHOSEN if page == current else "",
                f" {f'{n % 10} ' * (has_digits and n <= len(PAGE_KEYS))}{page} ",
                on_click(partial(show, page)),
            )
            for n, page in enumerate(PAGES, 1)
        ]
        if length(line) <= width:
            break
    position = list(PAGES).index(current)
    while position and length(line[: position + 1]) > width:
        line, position = line[1:], position - 1
    if length(line) > width:
        while length(line) >= width and len(line) > position + 1:
            line.pop()
        if len(line) > position + 1 or length(line) < width:
            return [spread(line, [Span(theme.DIM, "…")], width)]
    return [spread(line, [Span(theme.DIM, printable(desk.subject.title))], width)]


def counts(desk: Desk) -> str:
    work = desk.browser.work
    return f" │ Reading {work.share:.0%}, Esc stops" if work else f" │ {desk.browser.sheet.counts()}"


def footer(desk: Desk, width: int, height: int) -> list[Line]:
    sheet, messages = desk.browser.sheet, desk.messages
    most = max(1, height // 5)
    lines = [] if desk.dialog else _at_most([(note, theme.NOTE) for note in sheet.notes], min(most, 2), width)
    shows_table = desk.pane is desk.grid and desk.detail_size is not DetailSize.FULL
    if shows_table and any(column.style is Style.STRIP for column in sheet.query.columns):
        lines.append(cells.legend(width))
    position = f"{sheet.cursor.row + 1}/{len(sheet.rows)}" * (desk.pane is desk.grid and len(sheet.rows) > 0)
    if messages.current:
        messages.unseen_warnings.clear()
        said = sorted(messages.current, key=lambda message: not message[1])
        status = _at_most([(text, theme.ERROR if is_bad else "bold") for text, is_bad in said], most, width)
    else:
        status = wrapped(desk.pane.status(), width - len(position) - 1)[:2]
    status = status or [[]]
    if messages.hover:
        # The pointer must not move the rows from under itself, so what it shows takes no more lines.
        status = [*wrapped(messages.hover, width), *[[]] * most][: len(status)]
    return [*lines, *status[:-1], spread(status[-1], [Span(theme.DIM, position)], width)]


def _at_most(texts: Sequence[tuple[str, str]], count: int, width: int) -> list[Line]:
    lines = [line for text, style in texts for line in wrapped(text, width, style)]
    if len(lines) > count:
        (last,), more = lines[count - 1], " (! shows all)"
        lines[count - 1] = [last._replace(text=clip(last.text + "…", width - len(more))), Span(theme.DIM, more)]
    return lines[:count]


def key_bar(desk: Desk, width: int, _height: int) -> list[Line]:
    if desk.editor or desk.dialog:
        return [_keys(desk, (desk.editor or desk.pane).hints(), width)]
    gap = 1 if width < _AIRY else 2
    always = _keys(desk, (("?", "Help"), ("q", "Quit")), width, gap)
    lines = [[*_keys(desk, desk.main.hints(), width + gap - length(always), gap), *always]]
    if holds := desk.subject.holds:
        parts = [f"{len(holds.frozen):,} frozen"] * bool(holds.frozen) + [holds.mode.value] * (
            holds.mode != Mode.NATIVE
        )
        state = [Span(theme.FROZEN, f" {', '.join(parts)} ")] * bool(parts)
        lines.insert(
            0, spread(_keys(desk, (*_LIVE_HINTS, *_MORE_LIVE_HINTS), width - length(state) - 1, gap), state, width)
        )
    return lines


def _keys(desk: Desk, hints: Sequence[Hint], width: int, gap: int = 2) -> Line:
    line: Line = []
    for key, label in hints:
        on_mouse = on_click(partial(desk.press, key))
        entry = [Span(theme.KEY, name_of(key), on_mouse), Span("", f" {label}" + " " * gap, on_mouse)]
        if length(line) + length(entry) > width:
            break
        line += entry
    return line
