"""What the keys do that sort, group and choose columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from cudainfo.bookmarks.view_state import PageState
from cudainfo.errors import UsageError
from cudainfo.pages import Column
from cudainfo.tui.desk import Desk
from cudainfo.tui.picker import Item, Picker
from cudainfo.tui.sheet import Cursor, Place, Sheet


def _table(desk: Desk) -> Sheet:
    if desk.browser.settled.failure:
        raise UsageError("This page has no rows to arrange", "r resets it")
    desk.main = desk.grid
    return desk.browser.settled


def sort(desk: Desk, keeps_others: bool = False) -> None:
    """Ascending, then descending, then not at all."""
    sheet = _table(desk)
    name, old = sheet.column.name, {column.name: descends for column, descends in sheet.query.order}
    order = dict(old) if keeps_others else {}
    order[name] = name in old
    if old.get(name):
        del order[name]
    text = ",".join(f"{key}{':desc' * descends}" for key, descends in order.items())
    desk.browser.adjust(sheet.place.setup.having(sort=text), replace(sheet.cursor, row=0, column=name))


def _group_by(desk: Desk, names: Sequence[str], column: str | None) -> None:
    place = desk.browser.place
    desk.browser.go(place._replace(setup=place.setup.grouped_by(",".join(names)), cursor=Cursor(column=column)))


def toggle_grouping(desk: Desk) -> None:
    sheet = _table(desk)
    _group_by(desk, [] if sheet.is_grouped else [sheet.column.name], sheet.column.name)


def _items(offered: Sequence[Column], checked: Sequence[Column]) -> list[Item]:
    names = [column.name for column in checked]
    columns = (*checked, *(column for column in offered if column.name not in names))
    return [Item(c.name, c.help.replace("`", "") + " (slow)" * c.is_costly, c.name in names) for c in columns]


def choose_grouping(desk: Desk) -> None:
    def apply(picker: Picker) -> None:
        _group_by(desk, picker.checked, None)
        desk.dialog = None

    sheet = _table(desk)
    desk.dialog = Picker("Group by", _items(sheet.page.columns, sheet.query.keys), {"enter": ("Apply", apply)})


def choose_columns(desk: Desk) -> None:
    def apply(names: Sequence[str]) -> None:
        desk.browser.adjust(sheet.place.setup.having(columns=",".join(names)))
        desk.dialog = None

    def accept(picker: Picker) -> None:
        if not picker.checked:
            raise UsageError("No column is ticked", "tick some with Space, or press r for the usual ones")
        apply(picker.checked)

    sheet = _table(desk)
    items = _items(sheet.query.offered, [slot.column for slot in sheet.slots])
    desk.dialog = Picker("Columns", items, {"enter": ("Apply", accept), "r": ("Usual", lambda _: apply(()))})


def hide_column(desk: Desk) -> None:
    """A watch column goes altogether."""
    sheet, browser = _table(desk), desk.browser
    name, page = sheet.column.name, sheet.place.page
    others = [slot.column.name for slot in sheet.slots if slot.column.name != name]
    if not others:
        raise UsageError("This is the last column", "c brings back others")
    is_watch = name in browser.watches[page] and not sheet.is_grouped
    if is_watch and name in sheet.query.wanted:
        raise UsageError(f"The filter or the order uses {name}", "take it out of there first")
    if is_watch:
        browser.set_watches(page, [other for other in browser.watches[page] if other != name])
    setup = sheet.place.setup
    setup = setup if is_watch and not setup.view.columns else setup.having(columns=",".join(others))
    browser.adjust(setup, replace(sheet.cursor, column=others[min(sheet.column_position, len(others) - 1)]))


def reset(desk: Desk) -> None:
    desk.browser.go(Place(desk.browser.place.page, PageState()))
