"""The filter bar. Rows update as the filter is typed; while it is invalid, the last valid rows stay."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache, partial

from prompt_toolkit.buffer import Buffer, CompletionState
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import InMemoryHistory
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
from filter_lang import FilterError
from filter_lang.completion import complete
from filter_lang.fields import bare_name, loosely
from filter_lang.spelling import spell_name, spell_value

_SAMPLED_ROWS, _MAX_VALUES = 2000, 200


class _FilterCompleter(Completer):
    """Completes column names, methods, and values that occur in the current page's rows."""

    def __init__(self, browser: Browser) -> None:
        self._page, self._table = browser.page(browser.visit.page), browser.committed
        self._watches = browser.watches[browser.visit.page]
        self._values = cache(self._sample_values)

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        fields = fields_of(self._page, lambda _column: repr)
        start, words = complete(document.text_before_cursor, fields, lambda field: self._values(field.name))
        quoted = {name.replace(" ", ""): spell_name(name) for name in self._watches}
        return (Completion(quoted.get(word, word), start - document.cursor_position) for word in words)

    def _sample_values(self, name: str) -> list[str]:
        column, gpu = self._page.column(name), self._table.gpu
        if column.is_costly or name in self._watches or self._table.failure or column.style is Style.STRIP:
            return []
        rows = self._page.rows(gpu)
        # An odd step reaches every lane and warp index.
        values = {read_cell(column, gpu, row) for row in rows[:: len(rows) // _SAMPLED_ROWS | 1]}
        known = sorted(value for value in values if value is not None and not isinstance(value, Unavailable))
        return [
            text for value in known[:_MAX_VALUES] if (text := spell_value(value, column.style.is_hex)).isprintable()
        ]


class FilterBar(Processor):
    def __init__(self, browser: Browser) -> None:
        self._browser = browser
        self.buffer = Buffer(multiline=False, on_text_changed=self._on_change)
        self.is_open = self._was_refused = self._is_search = self._is_edited = False
        self._mistake: FilterError | None = None

    def sync_with_page(self) -> None:
        """Before each drawing."""
        self._check_edit()
        text = self._browser.visit.view.filter
        if not self.is_open and self.buffer.text != text:
            self.buffer.document = Document(text, 0)

    def open(self) -> None:
        browser, text = self._browser, self._browser.visit.view.filter
        browser.cancel()
        browser.set_summary(False)
        earlier = [old for old in browser.view_state.filters(browser.visit.page) if old != text]
        self.buffer.history, self.buffer.completer = InMemoryHistory(earlier), _FilterCompleter(browser)
        self.buffer.reset(Document(text))
        self.is_open, self._is_search = True, browser.table.search is not None

    def press(self, key: str) -> None:
        if key == "enter":
            self._accept()
        elif key in ("escape", "c-c"):
            self._browser.cancel()
            self.is_open, self._mistake = False, None
        elif key in ("up", "down"):
            (self.buffer.history_backward if key == "up" else self.buffer.history_forward)()
            self.buffer.cursor_position = len(self.buffer.text)
        elif key in ("tab", "s-tab") and (state := self._completion_state()).completions:
            step, before_first = (1, -1) if key == "tab" else (-1, 0)
            index = before_first if state.complete_index is None else state.complete_index
            self._complete((index + step) % len(state.completions))

    def _accept(self) -> None:
        self._check_edit()
        text, browser = self.buffer.text.strip(), self._browser
        self._was_refused = self._mistake is not None
        if self._mistake:
            self.buffer.cursor_position = min(self._mistake.end, len(self.buffer.text))
            return
        self.is_open = False
        if text and text != browser.visit.view.filter:
            browser.view_state.add_filter(browser.visit.page, text)
        browser.go(browser.with_filter(text))

    def _on_change(self, buffer: Buffer) -> None:
        self._mistake, self._was_refused = None, False
        self._is_edited = self.is_open
        if self.is_open and "\n" in buffer.text:
            buffer.document = Document(buffer.text.replace("\n", " "), buffer.cursor_position)

    def _check_edit(self) -> None:
        """Previews the text once for all the keys that came together, as when a terminal pastes by typing."""
        buffer, is_due, self._is_edited = self.buffer, self._is_edited and self.is_open, False
        if not is_due:
            return
        try:
            self._is_search = self._browser.search_in(self._browser.with_filter(buffer.text)) is not None
            if not (self._is_search and self._may_become_filter()):
                self._browser.preview(buffer.text)
        except FilterMistake as mistake:
            # Quoting a watch column's name shifts what follows it.
            is_as_typed = buffer.text == quote_in_filter(buffer.text, self._browser.watches[self._browser.visit.page])
            self._mistake = mistake.error if is_as_typed else FilterError(mistake.error.message, 0, len(buffer.text))
        except CudainfoError as error:
            self._mistake = FilterError(str(error), 0, len(buffer.text))

    def _may_become_filter(self) -> bool:
        """While a column's name is being typed, the rows stay. Enter still searches for it."""
        word = loosely(re.split(r"\W", self.buffer.text.strip().removeprefix("not "))[0])
        names = (loosely(bare_name(column.name)) for column in self._browser.committed.page.columns)
        return any(name.startswith(word) for name in names)

    @property
    def label(self) -> str:
        is_search = self._browser.table.search and (self._is_search or not self.is_open)
        return " Search: " if is_search else " Filter: "

    def _completion_state(self) -> CompletionState:
        """Buffer.start_completion() is asynchronous, so keys typed right after Tab would overtake it."""
        buffer, document = self.buffer, self.buffer.document
        completions = buffer.completer.get_completions
        return buffer.complete_state or CompletionState(document, list(completions(document, CompleteEvent())))

    def _complete(self, index: int) -> None:
        self.buffer.complete_state = state = self._completion_state()
        if index < len(state.completions):
            self.buffer.go_to_completion(index)
        if len(state.completions) <= 1:
            self.buffer.complete_state = None

    def apply_transformation(self, transformation_input: TransformationInput) -> Transformation:
        fragments = explode_text_fragments([*transformation_input.fragments, ("", " ")])
        if mistake := self._shown_mistake():
            for at in range(mistake.start, min(max(mistake.end, mistake.start + 1), len(fragments))):
                fragments[at] = (theme.MISTAKE, fragments[at][1])
        return Transformation(list(fragments))

    def _shown_mistake(self) -> FilterError | None:
        """Hides a mistake in the word being typed, as long as that can be completed and Enter was not pressed."""
        if not (self.is_open and self._mistake):
            return None
        is_unfinished = self._mistake.end >= self.buffer.cursor_position and self._completion_state().completions
        return None if is_unfinished and not self._was_refused else self._mistake

    def feedback(self, width: int, indent: int) -> list[Line]:
        """Returns the error or the completions under the bar. `indent` is the screen column where the text starts."""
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
            return [[Span(theme.DIM, f"For example: {example}, or text to search for")]]
        if self._is_search and not self._may_become_filter():
            return [[Span(theme.DIM, "This is no filter, so the rows are searched for it.")]]
        return [self._menu(width)]

    def _menu(self, width: int) -> Line:
        state = self._completion_state()
        before = self.buffer.document.text_before_cursor.rstrip()
        opens_string = before.endswith(('"', "'")) and before.count(before[-1]) % 2
        is_new_word = state.complete_index is None and not any(each.start_position for each in state.completions)
        # A complete operand must be followed by an operator, not by a column name.
        if is_new_word and before.endswith(tuple("\"')0123456789")) and not opens_string:
            return []
        labels = [f" {clip(printable(each.text), width // 2)} " for each in state.completions]
        first = 0
        while sum(map(width_of, labels[first : (state.complete_index or 0) + 1])) > width:
            first += 1
        return [
            Span(theme.CURSOR if at == state.complete_index else theme.DIM, text, on_click(partial(self._complete, at)))
            for at, text in enumerate(labels[first:], first)
        ]

    def hints(self) -> list[Hint]:
        return [("enter", "Apply"), ("escape", "Cancel"), ("tab", "Complete"), ("up", "History"), ("c-u", "Clear")]
