"""The lines above and below the table."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from cudainfo.freeze.holds import Mode
from cudainfo.pages import Style
from cudainfo.pages.warps import WARPS
from cudainfo.report.cells import UNAVAILABLE, printable
from cudainfo.support.phrases import counted
from cudainfo.tui.actions.navigation import SUMMARY, TABS, current_tab, show_tab
from cudainfo.tui.app_state import AppState, DetailSize
from cudainfo.tui.keys import PAGE_KEYS, name_of
from cudainfo.tui.widgets import cells, theme
from cudainfo.tui.widgets.pane import Hint
from cudainfo.tui.widgets.spans import Line, Span, clip, justified, line_width, on_click, width_of, wrapped
from filter_lang.spelling import equals

_WIDE_GAP_FROM, _LEAST_FOR_NAMES = 100, 16
_LIVE_HINTS = [("f", "Freeze"), ("t", "Thaw"), ("C", "Continue"), ("n", "Next"), ("p", "Break"), (":", "gdb")]
_LIVE_HINTS += [("w", "Watch"), ("z", "Mode")]
_LIVE_HINTS += [("F", "Freeze shown"), ("T", "Thaw shown"), ("S", "Step"), ("i", "Stepi"), ("R", "Finish")]


def header(app: AppState, width: int, _height: int) -> list[Line]:
    """The target, its kernels and its warps by status. The names are clipped before the counts are."""

    def show(status: str) -> None:
        _close_all(app)
        app.browser.follow(WARPS.name, "unavailable(Status)" if status == UNAVAILABLE else equals("Status", status))

    counts, bar = app.status_counts, Span(theme.DIM, " │ ")
    warps = "" if counts.warps is None else counted(counts.warps, "warp") if counts.warps else "no kernel is running"
    tally = [bar, Span("", warps + ("…" if counts.is_pending else ":" if counts.warps else ""))] if warps else []
    for status, count in counts.by_status():
        tally += Span("", " "), Span(theme.of_status(status), f"{count:,} {status}", on_click(partial(show, status)))
        tally.append(Span("", " "))
    title, kernels = printable(app.target.title), printable(", ".join(counts.kernels))
    room = max(_LEAST_FOR_NAMES, width - line_width(tally) - 1 - (len(bar.text) if kernels else 0))
    title = clip(title, max(room // 2, room - width_of(kernels)))
    named = [bar, Span("", clip(kernels, room - width_of(title)))] if kernels else []
    return [[Span("bold", f" {title}"), *named, *tally]]


def _close_all(app: AppState) -> None:
    if app.editor:
        app.editor.press("escape")
    app.dialog = None


def tabs(app: AppState, width: int, _height: int) -> list[Line]:
    def show(page: str) -> None:
        _close_all(app)
        show_tab(app, page)

    def tab(page: str, digit: str) -> Span:
        return Span(theme.CHOSEN if page == current else "", f" {digit}{page} ", on_click(partial(show, page)))

    current = current_tab(app)
    digits = {page: f"{key} " for key, page in PAGE_KEYS.items()} | {SUMMARY: "u "}
    line = [tab(page, digits.get(page, "")) for page in TABS]
    if line_width(line) > width:
        line = [tab(page, "") for page in TABS]
    position = TABS.index(current)
    while position and line_width(line[: position + 1]) > width:
        line, position = line[1:], position - 1
    if line_width(line) > width:
        while line_width(line) >= width and len(line) > position + 1:
            line.pop()
        if len(line) > position + 1 or line_width(line) < width:
            return [justified(line, [Span(theme.DIM, "…")], width)]
    return [line]


def counts(app: AppState) -> str:
    pending = app.browser.pending
    if pending is None:
        return f" │ {app.browser.table.counts()}"
    return f" │ {'Exporting' if pending.is_export else 'Reading'} {pending.progress:.0%}, Esc stops"


def footer(app: AppState, width: int, height: int) -> list[Line]:
    table, messages = app.browser.table, app.messages
    most = max(1, height // 5)
    notes = [] if app.dialog or app.main is app.summary else table.notes
    lines = _truncated([(note, theme.NOTE) for note in notes], min(most, 2), width)
    shows_table = app.pane is app.table_view and app.detail_size is not DetailSize.FULL
    if shows_table and any(column.style is Style.STRIP for column in table.query.columns):
        lines.append(cells.legend(width))
    position = f"{table.cursor.row + 1}/{len(table.rows)}" if app.pane is app.table_view and table.rows else ""
    if messages.current:
        messages.unseen_warnings.clear()
        errors_first = sorted(messages.current, key=lambda message: not message.is_error)
        status = _truncated([(m.text, theme.ERROR if m.is_error else "bold") for m in errors_first], most, width)
    else:
        status = wrapped(app.pane.status(), width - len(position) - 1)[:2]
    status = status or [[]]
    if messages.hover:
        # Hover text keeps the footer's height, or the rows would move under the pointer.
        status = [*wrapped(messages.hover, width), *[[]] * most][: len(status)]
    return [*lines, *status[:-1], justified(status[-1], [Span(theme.DIM, position)], width)]


def _truncated(texts: Sequence[tuple[str, str]], count: int, width: int) -> list[Line]:
    lines = [line for text, style in texts for line in wrapped(text, width, style)]
    if len(lines) > count:
        (last,), more = lines[count - 1], " (! shows all)"
        lines[count - 1] = [last._replace(text=clip(last.text + "…", width - len(more))), Span(theme.DIM, more)]
    return lines[:count]


def key_bar(app: AppState, width: int, _height: int) -> list[Line]:
    if app.editor or app.dialog:
        return [_keys(app, (app.editor or app.pane).hints(), width)]
    gap = 1 if width < _WIDE_GAP_FROM else 2
    always = _keys(app, (("?", "Help"), ("q", "Quit")), width, gap)
    lines = [[*_keys(app, app.main.hints(), width + gap - line_width(always), gap), *always]]
    if holds := app.target.holds:
        parts = [f"{len(holds.frozen):,} frozen"] if holds.frozen else []
        parts += [] if holds.mode == Mode.NATIVE else [holds.mode.value]
        state = [Span(theme.FROZEN, f" {', '.join(parts)} ")] if parts else []
        lines.insert(0, justified(_keys(app, _LIVE_HINTS, width - line_width(state) - 1, gap), state, width))
    return lines


def _keys(app: AppState, hints: Sequence[Hint], width: int, gap: int = 2) -> Line:
    line: Line = []
    for key, label in hints:
        on_mouse = on_click(partial(app.press, key))
        entry = [Span(theme.KEY, name_of(key), on_mouse), Span("", f" {label}" + " " * gap, on_mouse)]
        if line_width(line) + line_width(entry) > width:
            break
        line += entry
    return line
