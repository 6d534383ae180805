"""What the keys do that go somewhere: pages, links and the focus."""

from __future__ import annotations

from cudainfo.errors import UsageError
from cudainfo.pages import PAGES
from cudainfo.pages.links import condition, filter_for, link_from, link_of
from cudainfo.tui import cells
from cudainfo.tui.desk import Desk, DetailSize
from cudainfo.tui.memory_pane import MemoryPane
from cudainfo.tui.sheet import Place


def turn_page(desk: Desk, step: int) -> None:
    names, browser = list(PAGES), desk.browser
    browser.show(names[(names.index(browser.place.page) + step) % len(names)])


def enter(desk: Desk) -> None:
    selection = desk.selection()
    thread, page = selection.thread, selection.page.name
    if (
        page == "allocations"
        and not selection.is_group
        and link_of(selection.page, desk.browser.sheet.column.name) is None
    ):
        open_memory(desk)
        return
    if thread is None:
        follow_link(desk)
        return
    desk.subject.set_focus(*thread)
    desk.messages.say(f"Focus: {cells.name_of_lane(*thread)}.")
    if "Current" in desk.browser.sheet.query.wanted:
        desk.browser.note_row()
        desk.browser.refresh()


def follow_link(desk: Desk) -> None:
    """The cell's link, or else the row's."""
    browser, sheet, selection = desk.browser, desk.browser.sheet, desk.selection()
    page, row = selection.page.name, selection.row
    if selection.is_group:
        old = sheet.place.setup.view.filter
        conditions = [f"({old})"] * bool(old) + [*map(condition, sheet.query.keys, row)]
        setup = sheet.place.setup.grouped_by("").having(filter=" && ".join(conditions))
        browser.go(Place(page, setup, is_linked=True))
    else:
        has_value = desk.main is desk.grid and sheet.query.reader(sheet.column)(row) is not None
        link = link_from(sheet.page, sheet.column.name if has_value else None, sheet.gpu, row)
        browser.follow(link.page, filter_for(link, sheet.page, sheet.gpu, row))
    desk.main = desk.grid


def open_memory(desk: Desk) -> None:
    selection = desk.selection()
    if selection.page.name != "allocations" or selection.is_group:
        raise UsageError("Memory opens from a row of the allocations page.")
    desk.dialog = MemoryPane(desk.browser.sheet.gpu, selection.row)


def go_to_focus(desk: Desk) -> None:
    sheet = desk.browser.sheet
    if desk.main is desk.map and sheet.gpu.focus_warp:
        desk.map.go_to(sheet.gpu.focus_warp)
    elif (position := sheet.focus_position()) is not None:
        sheet.move_to(position)
    else:
        raise UsageError("None of these rows has the focus.")


def escape(desk: Desk) -> None:
    browser = desk.browser
    if browser.work:
        browser.abandon()
    elif desk.detail_size is DetailSize.FULL:
        desk.detail_size = DetailSize.CLOSED
    elif browser.place.is_linked:
        browser.retrace(is_back=True)
    elif browser.place.setup.view.filter:
        browser.go(browser.with_filter(""))
    else:
        desk.main = desk.grid


def toggle_map(desk: Desk) -> None:
    desk.main = desk.map if desk.main is desk.grid else desk.grid


def cycle_details(desk: Desk) -> None:
    sizes = list(DetailSize)
    desk.detail_size = sizes[(sizes.index(desk.detail_size) + 1) % len(sizes)]


def leave(desk: Desk) -> None:
    desk.browser.remember_work()
    desk.is_leaving = True
