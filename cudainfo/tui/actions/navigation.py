"""Actions that change the page, follow links and move the focus."""

from __future__ import annotations

from cudainfo.errors import UsageError
from cudainfo.pages import PAGES
from cudainfo.pages.links import condition, filter_for, link_from, link_of
from cudainfo.tui.app_state import AppState, DetailSize
from cudainfo.tui.model.table_model import PageVisit
from cudainfo.tui.widgets import cells

SUMMARY = "summary"
TABS = (SUMMARY, *PAGES)


def cycle_page(app: AppState, step: int) -> None:
    show_tab(app, TABS[(TABS.index(current_tab(app)) + step) % len(TABS)])


def current_tab(app: AppState) -> str:
    return SUMMARY if app.browser.shows_summary else app.browser.visit.page


def show_tab(app: AppState, name: str) -> None:
    if name == SUMMARY:
        app.browser.set_summary(True)
    else:
        app.browser.show(name)


def enter(app: AppState) -> None:
    if app.main is app.summary:
        follow_link(app)
        return
    selection, table = app.selection(), app.browser.table
    if thread := selection.thread:
        app.target.set_focus(*thread)
        app.messages.say(f"Focus: {cells.lane_name(*thread)}.")
        if "Current" in table.query.wanted:
            app.browser.mark_row()
            app.browser.refresh()
    elif selection.page.memory_range and not selection.is_group and not link_of(selection.page, table.column.name):
        open_memory(app)
    else:
        follow_link(app)


def follow_link(app: AppState) -> None:
    """Follows the finding's link, the cell's, or the row's if the cell has none."""
    if app.main is app.summary:
        app.browser.follow(*app.summary.finding().rows)
        app.show(app.table_view)
        return
    browser, table, selection = app.browser, app.browser.table, app.selection()
    page, row = selection.page, selection.row
    if selection.is_group:
        old = browser.as_typed_out(table.visit).filter
        conditions = ([f"({old})"] if old else []) + [*map(condition, table.query.keys, row)]
        state = table.visit.state.grouped_by("").with_view(filter=" && ".join(conditions))
        browser.go(PageVisit(page.name, state, is_linked=True))
    else:
        has_value = app.main is app.table_view and table.query.reader(table.column)(row) is not None
        link = link_from(page, table.column.name if has_value else None, table.gpu, row)
        browser.follow(link.page, filter_for(link, page, table.gpu, row))
    app.show(app.table_view)


def open_memory(app: AppState) -> None:
    # Names and types bring in modules that the first screen does not need.
    from cudainfo.tui.actions import memory

    memory.open_memory(app)


def go_to_focus(app: AppState) -> None:
    table = app.browser.table
    app.browser.set_summary(False)
    if app.main is app.gpu_map and table.gpu.focus_warp:
        app.gpu_map.go_to(table.gpu.focus_warp)
    elif (position := table.focus_position()) is not None:
        table.move_to(position)
    else:
        raise UsageError("None of these rows has the focus.")


def escape(app: AppState) -> None:
    browser = app.browser
    if browser.pending:
        browser.cancel()
    elif browser.shows_summary:
        browser.set_summary(False)
    elif app.detail_size is DetailSize.FULL:
        app.detail_size = DetailSize.CLOSED
    elif browser.visit.is_linked:
        browser.step_history(is_back=True)
    elif browser.visit.view.filter:
        browser.go(browser.with_filter(""))
    else:
        app.show(app.table_view)


def toggle_map(app: AppState) -> None:
    app.show(app.table_view if app.main is app.gpu_map else app.gpu_map)


def cycle_details(app: AppState) -> None:
    if app.main is app.summary:
        follow_link(app)
        app.browser.view_state.set_option("detail", DetailSize.SPLIT.value)
        return
    sizes = list(DetailSize)
    app.detail_size = sizes[(sizes.index(app.detail_size) + 1) % len(sizes)]


def exit_tui(app: AppState) -> None:
    app.browser.remember_pending()
    app.is_exiting = True
