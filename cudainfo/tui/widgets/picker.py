"""A list to choose from, and a text to read, in place of the table."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from cudainfo.report.cells import printable
from cudainfo.tui.widgets import theme
from cudainfo.tui.widgets.pane import Hint, vertical_step
from cudainfo.tui.widgets.spans import Gesture, Line, Span, clip, justified, pad, scrolled_to, width_of

_WIDEST_NAME = 36


@dataclass
class Item:
    name: str
    note: str
    is_checked: bool | None = None
    """None in a list from which one item is picked."""
    is_broken: bool = False


class Picker:
    def __init__(self, title: str, items: list[Item], actions: Mapping[str, tuple[str, Callable[[Picker], None]]]):
        """`actions` has a label and a function for each key."""
        self.items = items
        self.position = 0
        self._title = title
        self._actions = dict(actions)
        if any(item.is_checked is not None for item in items):
            moves = {"K": ("Move up", partial(_move, -1)), "J": ("Move down", partial(_move, 1))}
            self._actions = {" ": ("Tick", _tick), **self._actions, **moves, "a": ("All or none", _tick_all)}
        self._top, self._height = 0, 1

    @property
    def checked(self) -> list[str]:
        return [item.name for item in self.items if item.is_checked]

    def press(self, key: str) -> bool:
        if (lines := vertical_step(key, self._height)) is not None:
            self.position = max(0, min(self.position + lines, len(self.items) - 1))
        elif key in self._actions:
            self._actions[key][1](self)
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
            styles = (
                (theme.CURSOR, theme.ROW) if at == self.position else ("", theme.ERROR if item.is_broken else theme.DIM)
            )
            lines.append([Span(styles[0], name, on_mouse), Span(styles[1], note, on_mouse)])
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


def _tick(picker: Picker) -> None:
    picker.items[picker.position].is_checked = not picker.items[picker.position].is_checked


def _tick_all(picker: Picker) -> None:
    is_wanted = not picker.checked
    for item in picker.items:
        item.is_checked = is_wanted


def _move(step: int, picker: Picker) -> None:
    if 0 <= picker.position + step < len(picker.items):
        picker.items.insert(picker.position + step, picker.items.pop(picker.position))
        picker.position += step


def heading(title: str, has_more: bool, width: int) -> Line:
    more = [Span(theme.HEADING, "↓ more ")] * has_more
    return justified([Span(theme.HEADING, clip(f" {title}", width))], more, width, theme.HEADING)


class TextPane:
    def __init__(self, title: str, lines: Callable[[int], list[Line]]) -> None:
        """`lines` is given the width."""
        self._title, self._lines = title, lines
        self._top, self._height = 0, 1

    def press(self, key: str) -> bool:
        lines = vertical_step("pagedown" if key == " " else key, self._height)
        self._top += lines or 0
        return lines is not None

    def wheel(self, direction: int, is_sideways: bool) -> None:
        self._top += 3 * direction

    def draw(self, width: int, height: int) -> Sequence[Line]:
        lines, self._height = self._lines(width), max(1, height - 1)
        self._top = max(0, min(self._top, len(lines) - self._height))
        return [heading(self._title, self._top + self._height < len(lines), width), *lines[self._top :]]

    def status(self) -> str:
        return ""

    def hints(self) -> Sequence[Hint]:
        return [("pagedown", "More"), ("pageup", "Back"), ("escape", "Close")]
