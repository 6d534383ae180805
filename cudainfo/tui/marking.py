"""What the keys do that open and keep bookmarks."""

from __future__ import annotations

from collections.abc import Callable

from cudainfo.bookmarks.store import Bookmark, BookmarkStore, Origin
from cudainfo.bookmarks.view_state import PageState
from cudainfo.errors import UsageError
from cudainfo.tui.desk import Desk
from cudainfo.tui.picker import Item, Picker
from cudainfo.tui.sheet import Place


def _item(bookmark: Bookmark) -> Item:
    view = bookmark.view
    parts = (bookmark.page, view.filter, view.group_by and f"by {view.group_by}", f"({bookmark.origin.value})")
    return Item(bookmark.name, bookmark.problem or "  ".join(filter(None, parts)), is_broken=bool(bookmark.problem))


def show_bookmarks(desk: Desk, at: str | None = None) -> None:
    store = BookmarkStore()

    def on_chosen(action: Callable[[Desk, BookmarkStore, Bookmark], None]) -> Callable[[Picker], None]:
        return lambda picker: action(desk, store, store.bookmarks[picker.position])

    actions: dict[str, tuple[str, Callable[[Picker], None]]] = {
        "enter": ("Open", on_chosen(_open)),
        "a": ("Add this view", lambda _: add_bookmark(desk)),
        "r": ("Rename", on_chosen(_rename)),
        "d": ("Delete", on_chosen(_delete)),
        "delete": ("", on_chosen(_delete)),
    }
    desk.dialog = picker = Picker("Bookmarks", [*map(_item, store.bookmarks)], actions)
    picker.position = max((n for n, mark in enumerate(store.bookmarks) if mark.name == at), default=0)
    for notice in map(str, store.problems):
        desk.messages.warn(notice)


def _open(desk: Desk, store: BookmarkStore, bookmark: Bookmark) -> None:
    store.check(bookmark)
    desk.browser.go(Place(bookmark.page, PageState(bookmark.view)))
    desk.dialog = None


def add_bookmark(desk: Desk) -> None:
    place, query = desk.browser.place, desk.browser.settled.query
    watches = desk.browser.watches[place.page]
    if used := [name for name in watches if name in (*query.wanted, *(key.name for key in query.keys))]:
        raise UsageError(f"A bookmark keeps no watch column, and this view needs {used[0]}", "take that out first")
    view = desk.browser.lasting(place).view

    def add(name: str) -> None:
        BookmarkStore().add(Bookmark(name, place.page, view, Origin.USER))
        desk.messages.say(f"Added the bookmark {name!r}; b lists them.")
        if desk.dialog:
            show_bookmarks(desk, name)

    desk.question.ask("Name of the new bookmark", add)


def _rename(desk: Desk, store: BookmarkStore, bookmark: Bookmark) -> None:
    def rename(name: str) -> None:
        store.rename(bookmark, name)
        show_bookmarks(desk, name)

    store.check_changeable(bookmark)
    desk.question.ask("New name", rename, bookmark.name)


def _delete(desk: Desk, store: BookmarkStore, bookmark: Bookmark) -> None:
    def delete(answer: str) -> None:
        if answer.lower() in ("y", "yes"):
            store.remove(bookmark)
            desk.messages.say(f"Deleted the bookmark {bookmark.name!r}.")
            show_bookmarks(desk)

    store.check_changeable(bookmark)
    whose = "the project's " * (bookmark.origin is Origin.PROJECT)
    desk.question.ask(f"Delete {whose}{bookmark.name!r}? (y/n)", delete)
