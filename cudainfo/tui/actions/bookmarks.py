"""Actions that open, add, rename and delete bookmarks."""

from __future__ import annotations

from cudainfo.bookmarks.store import Bookmark, BookmarkStore, Origin
from cudainfo.bookmarks.view_state import PageState
from cudainfo.errors import UsageError
from cudainfo.tui.actions import live
from cudainfo.tui.app_state import AppState
from cudainfo.tui.model.table_model import PageVisit
from cudainfo.tui.widgets.dialogs import Actions, Item, Picker


def _item(bookmark: Bookmark) -> Item:
    view = bookmark.view
    grouping = view.sum and f"sum of {view.sum}", view.group_by and f"by {view.group_by}"
    parts = (bookmark.page, view.filter, *grouping, f"({bookmark.origin.value})")
    return Item(bookmark.name, bookmark.problem or "  ".join(filter(None, parts)), is_broken=bool(bookmark.problem))


def show_bookmarks(app: AppState, at: str | None = None) -> None:
    store = BookmarkStore()

    def selected() -> Bookmark:
        return store.bookmarks[picker.position]

    actions: Actions = {
        "enter": ("Open", lambda: _open(app, store, selected())),
        "a": ("Add this view", lambda: add_bookmark(app)),
        "r": ("Rename", lambda: _rename(app, store, selected())),
        "d": ("Delete", lambda: _delete(app, store, selected())),
        "delete": ("", lambda: _delete(app, store, selected())),
    }
    if app.target.debugger:
        actions = {**actions, "W": ("Break where it holds", lambda: live.break_where(app, selected().view.filter))}
    position = max((n for n, bookmark in enumerate(store.bookmarks) if bookmark.name == at), default=0)
    app.dialog = picker = Picker("Bookmarks", [*map(_item, store.bookmarks)], actions, position)
    for notice in map(str, store.problems):
        app.messages.warn(notice)


def _open(app: AppState, store: BookmarkStore, bookmark: Bookmark) -> None:
    store.check(bookmark)
    app.browser.go(PageVisit(bookmark.page, PageState(bookmark.view)))
    app.dialog = None


def add_bookmark(app: AppState) -> None:
    if app.main is app.summary:
        raise UsageError("A bookmark keeps a page, and not the summary", "Enter opens a finding's rows")
    visit, query = app.browser.visit, app.browser.committed.query
    watches = app.browser.watches[visit.page]
    if used := [name for name in watches if name in (*query.wanted, *(c.name for c in query.keys + query.sums))]:
        raise UsageError(f"A bookmark keeps no watch column, and this view needs {used[0]}", "take that out first")
    view = app.browser.as_typed_out(visit._replace(state=app.browser.persistent_state(visit)))

    def add(name: str) -> None:
        BookmarkStore().add(Bookmark(name, visit.page, view, Origin.USER))
        app.messages.say(f"Added the bookmark {name!r}; b lists them.")
        if app.dialog:
            show_bookmarks(app, name)

    app.prompt.ask("Name of the new bookmark", add)


def _rename(app: AppState, store: BookmarkStore, bookmark: Bookmark) -> None:
    def rename(name: str) -> None:
        store.rename(bookmark, name)
        show_bookmarks(app, name)

    store.check_changeable(bookmark)
    app.prompt.ask("New name", rename, bookmark.name)


def _delete(app: AppState, store: BookmarkStore, bookmark: Bookmark) -> None:
    def delete() -> None:
        store.remove(bookmark)
        app.messages.say(f"Deleted the bookmark {bookmark.name!r}.")
        show_bookmarks(app)

    store.check_changeable(bookmark)
    whose = "the project's " if bookmark.origin is Origin.PROJECT else ""
    app.prompt.confirm(f"Delete {whose}{bookmark.name!r}?", delete)
