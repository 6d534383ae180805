"""The filter bar. The rows follow the filter as it is typed, and stay as they were while it has a mistake."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.layout.processors import Processor, Transformation, TransformationInput
from prompt_toolkit.layout.utils import explode_text_fragments

from cudainfo.errors import CudainfoError
from cudainfo.model import Unavailable
from cudainfo.pages import Style
from cudainfo.query import FilterMistake, fields_of, read_cell
from cudainfo.query.expressions import quote_in_filter
from cudainfo.report.cells import printable
from cudainfo.tui.model.browser import Browser
from cudainfo.tui.widgets import theme
from cudainfo.tui.widgets.pane import Hint
from cudainfo.tui.widgets.spans import Line, Span, clip, on_click, width_of, wrapped
from filter_lang import Field, FilterError
from filter_lang.completion import complete
from filter_lang.spelling import spell_name, spell_value

_ROWS_FOR_VALUES, _MOST_VALUES = 2000, 200


class FilterBar(Processor):
    def __init__(self, browser: Browser) -> None:
        self._browser = browser
        self.buffer = Buffer(multiline=False, on_text_changed=self._on_change, on_cursor_position_changed=self._on_move)
        self.is_open = False
        self._mistake: FilterError | None = None
        self._was_refused = False
        self._offers: tuple[int, list[str]] | None = None
        self._offer_taken: int | None = None
        self._is_completing = False
        self._history: list[str] = []
        self._history_position = 0
        self._values: dict[str, list[str]] = {}

    def sync_with_page(self) -> None:
        text = self._browser.visit.page_state.view.filter
        if not self.is_open and self.buffer.text != text:
            self.buffer.document = Document(text, 0)

    def open(self) -> None:
        self._browser.cancel()
        self.sync_with_page()
        text = self.buffer.text
        self.buffer.cursor_position = len(text)
        self._history = [
            *(old for old in self._browser.view_state.filters(self._browser.visit.page) if old != text),
            text,
        ]
        self._history_position = len(self._history) - 1
        self._values, self._offers, self._offer_taken, self.is_open = {}, None, None, True

    def press(self, key: str) -> None:
        if key == "enter":
            self._accept()
        elif key in ("escape", "c-c"):
            self._browser.cancel()
            self.is_open, self._mistake = False, None
        elif key in ("tab", "s-tab") and (words := self._offered()[1]):
            step, start = (1, -1) if key == "tab" else (-1, 0)
            self._take(((start if self._offer_taken is None else self._offer_taken) + step) % len(words))
        elif key in ("up", "down"):
            self._history[self._history_position] = self.buffer.text
            position = self._history_position + (1 if key == "down" else -1)
            self._history_position = max(0, min(position, len(self._history) - 1))
            self.buffer.document = Document(self._history[self._history_position])

    def _accept(self) -> None:
        text, browser = self.buffer.text.strip(), self._browser
        self._was_refused = self._mistake is not None
        if self._mistake:
            self.buffer.cursor_position = min(self._mistake.end, len(self.buffer.text))
            return
        self.is_open = False
        if text and text != browser.visit.page_state.view.filter:
            browser.view_state.add_filter(browser.visit.page, text)
        browser.go(browser.with_filter(text))

    def _on_move(self, _buffer: Buffer) -> None:
        if not self._is_completing:
            self._offers = self._offer_taken = None

    def _on_change(self, buffer: Buffer) -> None:
        self._on_move(buffer)
        self._mistake, self._was_refused = None, False
        if not self.is_open:
            return
        if "\n" in buffer.text:
            buffer.document = Document(buffer.text.replace("\n", " "), buffer.cursor_position)
            return
        try:
            self._browser.preview(buffer.text)
        except FilterMistake as mistake:
            # Quoting a watch column's name shifts what follows it.
            is_as_typed = buffer.text == quote_in_filter(buffer.text, self._browser.watches[self._browser.visit.page])
            self._mistake = mistake.error if is_as_typed else FilterError(mistake.error.message, 0, len(buffer.text))
            if search := self._as_search(buffer.text.strip(), mistake.error):
                self._mistake = FilterError(f"To search for that text, write {search}.", 0, len(buffer.text))
        except CudainfoError as error:
            self._mistake = FilterError(str(error), 0, len(buffer.text))

    def _as_search(self, text: str, error: FilterError) -> str | None:
        """In other full-screen programs, / takes a plain word."""
        names = (column.name for column in self._browser.committed.page.columns if column.name in ("Function", "Name"))
        name = next(names, None)
        return f'{name}.Contains("{text}")' if name and text.isidentifier() and "columns are" in error.message else None

    def _offered(self) -> tuple[int, list[str]]:
        if self._offers is None:
            page = self._browser.page(self._browser.visit.page)
            fields = fields_of(page, lambda _column: repr)
            start, words = complete(self.buffer.document.text_before_cursor, fields, self._values_of)
            watches = {name.replace(" ", ""): spell_name(name) for name in self._browser.watches[page.name]}
            self._offers = start, [watches.get(word, word) for word in words]
        return self._offers

    def _values_of(self, field: Field) -> Sequence[str]:
        if field.name not in self._values:
            table = self._browser.committed
            page = self._browser.page(table.visit.page)
            column = next(column for column in page.columns if column.name == field.name)
            is_slow = column.is_costly or column.name in self._browser.watches[page.name]
            rows = () if is_slow or table.failure or column.style is Style.STRIP else page.rows(table.gpu)
            # An odd step sees every lane and warp index.
            values = dict.fromkeys(
                read_cell(column, table.gpu, row) for row in rows[:: len(rows) // _ROWS_FOR_VALUES | 1]
            )
            known = sorted(value for value in values if value is not None and not isinstance(value, Unavailable))
            self._values[field.name] = [spell_value(value, column.style.is_hex) for value in known[:_MOST_VALUES]]
        return [value for value in self._values[field.name] if value.isprintable()]

    def _take(self, position: int) -> None:
        start, words = self._offered()
        before, after = self.buffer.text[:start] + words[position], self.buffer.document.text_after_cursor
        self._offer_taken, self._is_completing = position, len(words) > 1
        try:
            self.buffer.document = Document(before + after, len(before))
        finally:
            self._is_completing = False

    def apply_transformation(self, transformation_input: TransformationInput) -> Transformation:
        fragments = explode_text_fragments([*transformation_input.fragments, ("", " ")])
        if mistake := self._shown_mistake():
            for at in range(mistake.start, min(max(mistake.end, mistake.start + 1), len(fragments))):
                fragments[at] = (theme.MISTAKE, fragments[at][1])
        return Transformation(list(fragments))

    def _shown_mistake(self) -> FilterError | None:
        """A word that is still being typed is no mistake yet."""
        if not (self.is_open and self._mistake):
            return None
        start, words = self._offered()
        is_unfinished = words and self._mistake.end >= start and self._mistake.end >= self.buffer.cursor_position
        return None if is_unfinished and not self._was_refused else self._mistake

    def feedback(self, width: int, indent: int) -> list[Line]:
        """The lines under the bar. `indent` is the screen column of the filter's first character."""
        if not self.is_open:
            return []
        if mistake := self._shown_mistake():
            first = max(0, min(indent + width_of(self.buffer.text[: mistake.start]), width - 1))
            carets = " " * first + "^" * max(1, min(mistake.end - mistake.start, width - first))
            if len(carets) + 1 + len(mistake.message) <= width:
                return [[Span(theme.ERROR, f"{carets} {printable(mistake.message)}")]]
            if len(mistake.message) < first:
                return [[Span(theme.ERROR, f"{printable(mistake.message)} {carets.lstrip()}".rjust(len(carets)))]]
            return [[Span(theme.ERROR, carets)], *wrapped(mistake.message, width, theme.ERROR)[:3]]
        if not self.buffer.text and (example := self._browser.committed.page.example_filter):
            return [[Span(theme.DIM, f"For example: {example}")]]
        return [self._menu(width)]

    def _menu(self, width: int) -> Line:
        start, words = self._offered()
        before = self.buffer.text[:start].rstrip()
        # After a whole operand an operator is due, and a column's name would be wrong.
        if start == self.buffer.cursor_position and before and before[-1] in "\"')0123456789":
            words = words if before[-1] in "\"'" and before.count(before[-1]) % 2 else []
        labels = [f" {clip(printable(word), width // 2)} " for word in words]
        first = 0
        while sum(map(width_of, labels[first : (self._offer_taken or 0) + 1])) > width:
            first += 1
        return [
            Span(theme.CURSOR if at == self._offer_taken else theme.DIM, label, on_click(partial(self._take, at)))
            for at, label in enumerate(labels[first:], first)
        ]

    def hints(self) -> list[Hint]:
        return [("enter", "Apply"), ("escape", "Cancel"), ("tab", "Complete"), ("up", "History"), ("c-u", "Clear")]
