"""Actions that sort, group, sum and choose columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from cudainfo.bookmarks.view_state import PageState
from cudainfo.errors import UsageError
from cudainfo.pages import Column, Style
from cudainfo.tui.app_state import AppState
from cudainfo.tui.model.table_model import Cursor, PageVisit, TableModel
from cudainfo.tui.widgets.dialogs import Item, Picker


def _show_table(app: AppState) -> TableModel:
    if app.browser.committed.failure:
        raise UsageError("This page has no rows to arrange", "r resets it")
    app.show(app.table_view)
    return app.browser.committed


def sort(app: AppState, adds_key: bool = False) -> None:
    """Cycles the column through ascending, descending and unsorted."""
    table = _show_table(app)
    name, old = table.column.name, {column.name: descends for column, descends in table.query.order}
    order = dict(old) if adds_key else {}
    order[name] = name in old
    if old.get(name):
        del order[name]
    text = ",".join(f"{key}:desc" if descends else key for key, descends in order.items())
    app.browser.adjust(replace(table.cursor, row=0, column=name), sort=text)


def _group_by(app: AppState, keys: str, sums: str = "", column: str | None = None) -> None:
    visit = app.browser.visit
    app.browser.go(visit._replace(state=visit.state.grouped_by(keys, sums), cursor=Cursor(column=column)))
    app.dialog = None


def toggle_grouping(app: AppState) -> None:
    table = _show_table(app)
    _group_by(app, "" if table.is_grouped else table.column.name, column=table.column.name)


def _items(offered: Sequence[Column], checked: Sequence[Column]) -> list[Item]:
    names = [column.name for column in checked]
    columns = (*checked, *(column for column in offered if column.name not in names))
    return [
        Item(c.name, c.help.replace("`", "") + (" (slow)" if c.is_costly else ""), c.name in names) for c in columns
    ]


def choose_grouping(app: AppState) -> None:
    def apply() -> None:
        _group_by(app, ",".join(picker.checked), table.visit.view.sum if picker.checked else "")

    table = _show_table(app)
    app.dialog = picker = Picker("Group by", _items(table.page.columns, table.query.keys), {"enter": ("Apply", apply)})


def choose_sums(app: AppState) -> None:
    def apply() -> None:
        _group_by(app, table.visit.view.group_by, ",".join(picker.checked))

    table = _show_table(app)
    if not (numbers := [column for column in table.page.columns if column.style is Style.NUMBER]):
        raise UsageError("This page has no column of numbers to sum.")
    app.dialog = picker = Picker("Sum", _items(numbers, table.query.sums), {"enter": ("Apply", apply)})


def choose_columns(app: AppState) -> None:
    def apply(names: Sequence[str]) -> None:
        earlier = {layout.column.name for layout in table.layouts}
        app.browser.set_columns(names, [name for name in names if name not in earlier])
        app.dialog = None

    def accept() -> None:
        if not picker.checked:
            raise UsageError("No column is ticked", "tick some with Space, or press r for the usual ones")
        apply(picker.checked)

    table = _show_table(app)
    items = _items(table.query.offered, [layout.column for layout in table.layouts])
    app.dialog = picker = Picker("Columns", items, {"enter": ("Apply", accept), "r": ("Usual", lambda: apply(()))})


def hide_column(app: AppState) -> None:
    """Hides the cursor's column, or removes it if it is a watch."""
    table, browser = _show_table(app), app.browser
    name, page = table.column.name, table.visit.page
    others = [layout.column.name for layout in table.layouts if layout.column.name != name]
    if not others:
        raise UsageError("This is the last column", "c brings back others")
    is_watch = name in browser.watches[page] and not table.is_grouped
    if is_watch and name in table.query.wanted:
        raise UsageError(f"The filter or the order uses {name}", "take it out of there first")
    if is_watch:
        browser.set_watches(page, [other for other in browser.watches[page] if other != name])
    columns = "" if is_watch and not table.visit.view.columns else ",".join(others)
    browser.adjust(replace(table.cursor, column=others[min(table.column_position, len(others) - 1)]), columns=columns)


def reset(app: AppState) -> None:
    app.browser.go(PageVisit(app.browser.visit.page, PageState()))
