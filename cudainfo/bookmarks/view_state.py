"""The state in which each page was left, and the filters typed there."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from cudainfo.bookmarks.views import view_from_entry, view_to_entry
from cudainfo.errors import CudainfoError
from cudainfo.query import View
from cudainfo.support import files
from cudainfo.support.versioned_files import Document, SettingsError, VersionedFile

_MAX_FILTERS = 50


class PageState(NamedTuple):
    """A view, with the columns and the order that come back when its grouping ends."""

    view: View = View()
    ungrouped: View = View()

    def with_view(self, **parts: str) -> PageState:
        return self._replace(view=self.view._replace(**parts))  # type: ignore[arg-type]

    def grouped_by(self, columns: str) -> PageState:
        plain = self.ungrouped if self.view.group_by else self.view._replace(filter="")
        if columns:
            return PageState(View(self.view.filter, group_by=columns), plain)
        return PageState(plain._replace(filter=self.view.filter))


class ViewState:
    """Saves only what this process has changed, so that another one's pages and filters stay."""

    def __init__(self, on_error: Callable[[CudainfoError], None]) -> None:
        path = files.user_path(files.STATE, "pages.json")
        self._file: VersionedFile | None = VersionedFile(path, _parse, _unparse, "pages")
        self._on_error = on_error
        self._page_states: dict[str, PageState] = {}
        self._filters: dict[str, list[str]] = {}
        self._unsaved_pages: set[str] = set()
        self._unsaved_filters: list[tuple[str, str]] = []
        self._options: dict[str, Any] = {}
        self._unsaved_options: dict[str, Any] = {}
        try:
            self._load(self._file.read())
        except SettingsError as error:
            self._give_up(error)
        except ValueError as error:
            self._give_up(self._file.damaged(str(error)))

    def _load(self, document: Document) -> None:
        self._options = dict(document)
        for page, entry in document.get("pages", {}).items():
            self._page_states[page], self._filters[page] = _page_from(page, entry)

    def _give_up(self, error: SettingsError) -> None:
        self._file = None
        self._on_error(error)

    def option(self, name: str) -> Any:
        return self._options.get(name)

    def set_option(self, name: str, value: object) -> None:
        if value != self.option(name):
            self._options[name] = self._unsaved_options[name] = value

    def page_state(self, page: str) -> PageState:
        return self._page_states.get(page, PageState())

    setup = page_state

    def set_page_state(self, page: str, page_state: PageState) -> None:
        if page_state != self.page_state(page):
            self._page_states[page] = page_state
            self._unsaved_pages.add(page)

    def filters(self, page: str) -> list[str]:
        """Oldest first."""
        return self._filters.get(page, [])

    def add_filter(self, page: str, text: str) -> None:
        self._filters[page] = _with_newest(self.filters(page), text)
        self._unsaved_filters.append((page, text))

    @property
    def has_changes(self) -> bool:
        return self._file is not None and bool(self._unsaved_pages or self._unsaved_filters or self._unsaved_options)

    def save(self) -> None:
        if self._file is None or not self.has_changes:
            return
        try:
            with self._file.editing() as document:
                self._merge_into(document)
        except SettingsError as error:
            self._give_up(error)
        except ValueError as error:
            self._give_up(self._file.damaged(str(error)))
        self._unsaved_pages, self._unsaved_filters, self._unsaved_options = set(), [], {}

    def _merge_into(self, document: Document) -> None:
        document.update(self._unsaved_options)
        pages = document.setdefault("pages", {})
        for page in sorted({*self._unsaved_pages, *(page for page, _ in self._unsaved_filters)}):
            page_state, filters = _page_from(page, pages.get(page, {}))
            page_state = self.page_state(page) if page in self._unsaved_pages else page_state
            for text in (text for where, text in self._unsaved_filters if where == page):
                filters = _with_newest(filters, text)
            extras = {"ungrouped": view_to_entry(page_state.ungrouped), "history": filters}
            pages[page] = {**view_to_entry(page_state.view), **{key: value for key, value in extras.items() if value}}


def _page_from(page: str, entry: Any) -> tuple[PageState, list[str]]:
    try:
        view = view_from_entry(entry, "ungrouped", "history")
        filters = entry.get("history", [])
        if not isinstance(filters, list) or not all(isinstance(text, str) for text in filters):
            raise ValueError("its history is not a list of filters")
        return PageState(view, view_from_entry(entry.get("ungrouped", {}))), filters
    except ValueError as error:
        raise ValueError(f"at the page {page!r}, {error}") from None


def _with_newest(filters: list[str], text: str) -> list[str]:
    return [*(other for other in filters if other != text), text][-_MAX_FILTERS:]


def _parse(text: str) -> Any:
    return json.loads(text.strip() or "{}")


def _unparse(document: Mapping[str, Any]) -> str:
    return json.dumps(document, indent=2, ensure_ascii=False) + "\n"
