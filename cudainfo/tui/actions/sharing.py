"""Actions that take what is shown out of the view: to the clipboard, or to a file."""

from __future__ import annotations

import os
import shlex
from pathlib import Path

from cudainfo.api.rows import Rows
from cudainfo.errors import UsageError
from cudainfo.model import Unavailable
from cudainfo.pages import Style
from cudainfo.query import Steps, read_cell
from cudainfo.query.cells import ROWS_PER_BATCH
from cudainfo.report.cells import text_of
from cudainfo.support import files
from cudainfo.support.phrases import counted
from cudainfo.tui.app_state import AppState
from cudainfo.tui.model.table_model import TableModel
from cudainfo.tui.panes import summary

_FORMATS = {".txt": "table", ".csv": "csv", ".json": "json", ".md": "markdown", ".html": "html"}


def _copy(app: AppState, text: str, what: str = "") -> None:
    """A terminal does not say whether it took the text, so the message shows it too."""
    app.clipboard = text
    app.messages.say(f"Sent to the terminal's clipboard: {what or text}")


def _summary_as(app: AppState, form: str) -> str:
    return "".join(app.render(app.summary.summary(), app.target.snapshot, form, app.summary.shows_all))


def copy_cell(app: AppState) -> None:
    if app.main is app.summary:
        text = summary.text_of(app.summary.finding().paragraph, None).rstrip("\n")
        return _copy(app, text, "this finding.")
    if app.main is not app.table_view:
        raise UsageError("The map has no cells to copy", "Y copies the warp's row")
    table = app.browser.table
    value = table.query.reader(table.column)(app.selection().row)
    if value is None or isinstance(value, Unavailable):
        raise UsageError(f"{table.column.name} has no value here, so nothing was copied.")
    return _copy(app, text_of(value, table.column.style))


def copy_row(app: AppState) -> None:
    if app.main is app.summary:
        return _copy(app, _summary_as(app, "table"), "the whole summary.")
    selection, table = app.selection(), app.browser.table
    columns = [layout.column for layout in table.layouts]
    if app.main is not app.table_view:
        columns = [column for column in selection.page.columns if column.rank and column.style is not Style.ARROW]
    texts = ((column.name, text_of(read_cell(column, table.gpu, selection.row), column.style)) for column in columns)
    return _copy(app, ", ".join(f"{name}: {text}" for name, text in texts if text))


def copy_command(app: AppState) -> None:
    _copy(app, _command(app))


def _command(app: AppState) -> str:
    """As it would be typed where the view was opened. At gdb's prompt, nothing within quotes is escaped."""
    browser, target = app.browser, app.target
    quote = "'{}'".format if target.is_at_prompt else shlex.quote
    options = {"--core": target.path, "--record": target.record}
    if app.main is app.summary:
        words = ["summary", *(["--all"] if app.summary.shows_all else [])]
    else:
        page, view = browser.committed.page, browser.as_typed_out(browser.visit)
        words = [page.name, *(["--all"] if page.nearby or (page.threads and page.threads.is_by_lane) else [])]
        options |= {"--eval": ", ".join(browser.watches[page.name]), "--filter": view.filter}
        options |= {"--group-by": view.group_by, "--sum": view.sum, "--columns": view.columns, "--sort": view.sort}
    return " ".join(["cudainfo", *words, *(f"{flag} {quote(value)}" for flag, value in options.items() if value)])


def export(app: AppState) -> None:
    is_summary = app.main is app.summary
    if not is_summary and app.browser.committed.failure:
        raise UsageError("This page has no rows to export", "r resets it")
    formats = {suffix: form for suffix, form in _FORMATS.items() if not (is_summary and form == "csv")}

    def to(name: str) -> None:
        path = files.path_to_write(name)
        if (form := formats.get(path.suffix.lower())) is None:
            raise UsageError("The name's ending gives the format", f"end it with one of {' '.join(formats)}")
        if os.path.lexists(path):
            app.prompt.confirm(f"Replace {name}?", lambda: _write(app, path, form))
        else:
            _write(app, path, form)

    app.prompt.ask(
        f"Export to ({' '.join(formats)})", to, "summary.html" if is_summary else f"{app.browser.visit.page}.csv"
    )


def _write(app: AppState, path: Path, form: str) -> None:
    def save(parts: list[str], what: str) -> None:
        try:
            files.write_users_file(path, (part.encode(errors="replace") for part in parts))
        except (OSError, ValueError) as error:
            raise UsageError(
                f"{path} cannot be written ({getattr(error, 'strerror', error)})", "name another file"
            ) from None
        app.messages.say(f"Wrote {what} to {os.path.abspath(path)}.")

    def exporting(table: TableModel) -> Steps[None]:
        rows = Rows((yield from table.reading(table.rows)), [*table.gpu.source.caveats(), *table.page.notes(table.gpu)])
        parts: list[str] = []
        for part in app.render(rows, table.gpu, form, True):
            parts.append(part)
            yield min(len(parts) * ROWS_PER_BATCH / (len(rows) or 1), 1)
        save(parts, counted(len(rows), "group" if table.is_grouped else "row"))

    if app.main is app.summary:
        save([_summary_as(app, form)], "the summary")
    else:
        app.browser.export(exporting(app.browser.committed))
