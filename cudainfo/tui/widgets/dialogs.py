"""Dialogs: a list to pick from, a text to read, and a one-line prompt."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document

from cudainfo.report.cells import printable
from cudainfo.tui.widgets import theme
from cudainfo.tui.widgets.pane import Hint, Pane, vertical_step
from cudainfo.tui.widgets.spans import Gesture, Line, Span, clip, justified, pad, scrolled_to, width_of

_WIDEST_NAME = 36
Actions = Mapping[str, tuple[str, Callable[[], object]]]
"""Maps a key to its label and its handler."""


@dataclass
class Item:
    name: str
    note: str
    is_checked: bool | None = None
    """None in a list without checkboxes."""
    is_broken: bool = False


class Picker(Pane):
    def __init__(self, title: str, items: list[Item], actions: Actions, position: int = 0) -> None:
        self.items, self.position = items, position
        self._title, self._actions = title, actions
        if any(item.is_checked is not None for item in items):
            moves = {"K": ("Move up", partial(self._move, -1)), "J": ("Move down", partial(self._move, 1))}
            self._actions = {" ": ("Tick", self._tick), **actions, **moves, "a": ("All or none", self._tick_all)}

    @property
    def checked(self) -> list[str]:
        return [item.name for item in self.items if item.is_checked]

    def press(self, key: str) -> bool:
        if (lines := vertical_step(key, self._height)) is not None:
            self.position = max(0, min(self.position + lines, len(self.items) - 1))
        elif key in self._actions:
            _label, handler = self._actions[key]
            handler()
        return lines is not None or key in self._actions

    def wheel(self, direction: int, is_sideways: bool) -> None:
        self.press("down" if direction > 0 else "up")

    def draw(self, width: int, height: int) -> Sequence[Line]:
        self._height = max(1, height - 1)
        self._top = scrolled_to(self._top, self.position, self._height, len(self.items))
        name_width = min(_WIDEST_NAME, max(width_of(printable(item.name)) for item in self.items))
        lines = [heading(self._title, self._top + self._height < len(self.items), width)]
        for at, item in enumerate(self.items[self._top : self._top + self._height], self._top):
            box = "" if item.is_checked is None else "[x] " if item.is_checked else "[ ] "
            name, on_mouse = f" {box}{pad(printable(item.name), name_width)} ", partial(self._on_item, at)
            note = pad(" " + printable(item.note), width - width_of(name))
            is_current = at == self.position
            note_style = theme.ROW if is_current else theme.ERROR if item.is_broken else theme.DIM
            lines.append([Span(theme.CURSOR if is_current else "", name, on_mouse), Span(note_style, note, on_mouse)])
        return lines

    def _on_item(self, position: int, gesture: Gesture, _offset: int) -> None:
        if gesture is not Gesture.HOVER:
            self.position = position
            if self.items[position].is_checked is not None:
                self.press(" ")
            elif gesture is Gesture.DOUBLE_CLICK:
                self.press("enter")

    def status(self) -> str:
        return self.items[self.position].note

    def hints(self) -> Sequence[Hint]:
        return [*((key, label) for key, (label, _) in self._actions.items() if label), ("escape", "Close")]

    def _tick(self) -> None:
        self.items[self.position].is_checked = not self.items[self.position].is_checked

    def _tick_all(self) -> None:
        is_wanted = not self.checked
        for item in self.items:
            item.is_checked = is_wanted

    def _move(self, step: int) -> None:
        if 0 <= self.position + step < len(self.items):
            self.items.insert(self.position + step, self.items.pop(self.position))
            self.position += step


def heading(title: str, has_more: bool, width: int) -> Line:
    more = [Span(theme.HEADING, "↓ more ")] if has_more else []
    return justified([Span(theme.HEADING, clip(f" {title}", width))], more, width, theme.HEADING)


class TextPane(Pane):
    def __init__(self, title: str, lines_for_width: Callable[[int], list[Line]], *hints: Hint) -> None:
        self._title, self._lines, self._hints = title, lru_cache(1)(lines_for_width), hints

    def hints(self) -> Sequence[Hint]:
        return [*self._hints, *super().hints()]

    def draw(self, width: int, height: int) -> Sequence[Line]:
        lines, self._height = self._lines(width), max(1, height - 1)
        self._top = max(0, min(self._top, len(lines) - self._height))
        return [
            heading(self._title, self._top + self._height < len(lines), width),
            *lines[self._top : self._top + self._height],
        ]


class Prompt:
    """Asks for a name or an expression. It stays open if `on_answer` raises an error."""

    def __init__(self) -> None:
        self.buffer = Buffer(multiline=False)
        self.label = ""
        self.is_open = False
        self._on_answer: Callable[[str], object] = str
        self._answers: dict[str, list[str]] = defaultdict(list)
        self._position = 0

    def ask(self, label: str, on_answer: Callable[[str], object], default: str = "") -> None:
        self.label, self._on_answer, self.is_open = label, on_answer, True
        self._position = len(self._answers[label])
        self.buffer.reset(Document(default))

    def confirm(self, question: str, on_yes: Callable[[], object]) -> None:
        self.ask(f"{question} (y/n)", lambda answer: answer.lower() in ("y", "yes") and on_yes())

    def press(self, key: str) -> None:
        label, text, earlier = self.label, self.buffer.text.strip(), self._answers[self.label]
        if key in ("up", "down"):
            self._position = max(0, min(self._position + (1 if key == "down" else -1), len(earlier)))
            self.buffer.document = Document([*earlier, ""][self._position])
        if key == "enter" and text:
            self._on_answer(text)
            earlier[:] = [*(answer for answer in earlier if answer != text), text]
        # An answer may have led to another question.
        if key in ("enter", "escape", "c-c") and self.label == label:
            self.is_open = False

    def hints(self) -> list[Hint]:
        return [("enter", "Accept"), ("escape", "Cancel"), *([("up", "History")] if self._answers[self.label] else [])]
