"""The base class of everything that can fill the middle of the screen."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from cudainfo.tui.widgets.spans import Line

Hint = tuple[str, str]
"""A key's name and its label in the key bar."""
HORIZONTAL_STEPS = {"left": -1, "h": -1, "right": 1, "l": 1}
WHEEL_LINES = 3
_FAR = 1 << 60


class Pane(ABC):
    """Scrolls like a pager, unless a subclass overrides that."""

    _top, _height = 0, 1

    @abstractmethod
    def draw(self, width: int, height: int) -> Sequence[Line]: ...

    def press(self, key: str) -> bool:
        """Returns whether the pane handled the key."""
        lines = vertical_step("pagedown" if key == " " else key, self._height)
        self._scroll(lines or 0)
        return lines is not None

    def wheel(self, direction: int, is_sideways: bool) -> None:
        self._scroll(WHEEL_LINES * direction)

    def _scroll(self, lines: int) -> None:
        self._top += lines

    @property
    def has_work(self) -> bool:
        """Whether the screen should call `work` once it is drawn."""
        return False

    def work(self) -> None:
        """Does a part of what is too slow for `draw`."""
        return

    def status(self) -> str:
        return ""

    def hints(self) -> Sequence[Hint]:
        return [("pagedown", "More"), ("pageup", "Back"), ("escape", "Close")]


def vertical_step(key: str, height: int) -> int | None:
    """Returns the lines that a key moves down, or None if it is not a vertical movement key."""
    page = max(1, height - 1)
    moves = {"up": -1, "k": -1, "down": 1, "j": 1, "pageup": -page, "c-b": -page, "pagedown": page, "c-f": page}
    return {**moves, "home": -_FAR, "end": _FAR}.get(key)
