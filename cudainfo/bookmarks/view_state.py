"""Remembers each page's filter, columns, order and filter history between runs, in pages.json."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from cudainfo.bookmarks.views import view_from_entry, view_to_entry
from cudainfo.errors import CudainfoError
from cudainfo.query import View
from cudainfo.query.column_lists import without_names
from cudainfo.support import files
from cudainfo.support.versioned_files import Document, SettingsError, VersionedFile

_MAX_FILTERS = 50


class PageState(NamedTuple):
    """A page's view, and the columns and order to restore when it is no longer grouped."""

    view: View = View()
    ungrouped: View = View()

    def with_view(self, **parts: str) -> PageState:
        return self._replace(view=self.view._replace(**parts))  # type: ignore[arg-type]

    def grouped_by(self, columns: str, sums: str = "") -> PageState:
        plain = self.ungrouped if self.view.is_grouped else self.view._replace(filter="")
        if columns or sums:
            return PageState(View(self.view.filter, group_by=columns, sum=sums), plain)
        return PageState(plain._replace(filter=self.view.filter))

    def without_columns(self, names: Collection[str]) -> PageState:
        """Removes the names from every column list, where an unknown name would be read as a regular expression."""

        def stripped(view: View) -> View:
            return view._replace(columns=without_names(view.columns, names), sort=without_names(view.sort, names))

        keys, sums = without_names(self.view.group_by, names), without_names(self.view.sum, names)
        state = self if (keys, sums) == (self.view.group_by, self.view.sum) else self.grouped_by(keys, sums)
        return PageState(stripped(state.view), stripped(state.ungrouped))


class ViewState:
    """Saving replays this process's edits on the file's current contents, so other processes' changes are kept."""

    def __init__(self, on_error: Callable[[CudainfoError], None]) -> None:
        self._file = VersionedFile(files.user_path(files.STATE, "pages.json"), "pages")
        self._on_error = on_error
        self._has_failed = False
        self._document: Document = {}
        self._unsaved: list[Callable[[Document], None]] = []
        with self._reporting_errors():
            saved = self._file.read()
            self._document = {**saved, "pages": {}}
            for page in saved.get("pages", {}):
                _write_page(self._document, page, *_read_page(saved, page))

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        """After an error the file is left alone, and the state lives in memory only."""
        try:
            yield
        except (SettingsError, ValueError) as error:
            self._has_failed = True
            self._on_error(error if isinstance(error, SettingsError) else self._file.damaged(str(error)))

    def _edit(self, edit: Callable[[Document], None]) -> None:
        edit(self._document)
        self._unsaved.append(edit)

    def option(self, name: str) -> Any:
        return self._document.get(name)

    def set_option(self, name: str, value: object) -> None:
        if value != self.option(name):
            self._edit(lambda document: document.update({name: value}))

    def page_state(self, page: str) -> PageState:
        return _read_page(self._document, page).state

    def set_page_state(self, page: str, state: PageState) -> None:
        if state != self.page_state(page):
            self._edit(lambda document: _write_page(document, page, state, _read_page(document, page).filters))

    def filters(self, page: str) -> list[str]:
        """Returns the page's filter history, oldest first."""
        return _read_page(self._document, page).filters

    def add_filter(self, page: str, text: str) -> None:
        def add(document: Document) -> None:
            state, filters = _read_page(document, page)
            _write_page(document, page, state, [*(old for old in filters if old != text), text][-_MAX_FILTERS:])

        self._edit(add)

    @property
    def has_changes(self) -> bool:
        return bool(self._unsaved) and not self._has_failed

    def save(self) -> None:
        if self.has_changes:
            with self._reporting_errors(), self._file.editing() as document:
                document.setdefault("pages", {})
                for edit in self._unsaved:
                    edit(document)
        self._unsaved.clear()


class _SavedPage(NamedTuple):
    state: PageState
    filters: list[str]


def _read_page(document: Document, page: str) -> _SavedPage:
    entry = document.get("pages", {}).get(page, {})
    try:
        view = view_from_entry(entry, "ungrouped", "history")
        filters = entry.get("history", [])
        if not isinstance(filters, list) or not all(isinstance(text, str) for text in filters):
            raise ValueError("its history is not a list of filters")
        return _SavedPage(PageState(view, view_from_entry(entry.get("ungrouped", {}))), filters)
    except ValueError as error:
        raise ValueError(f"at the page {page!r}, {error}") from None


def _write_page(document: Document, page: str, state: PageState, filters: list[str]) -> None:
    entry = {**view_to_entry(state.view), "ungrouped": view_to_entry(state.ungrouped), "history": filters}
    document.setdefault("pages", {})[page] = {key: value for key, value in entry.items() if value}
