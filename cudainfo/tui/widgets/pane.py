"""What can fill the middle of the screen."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from cudainfo.tui.widgets.spans import Line

Hint = tuple[str, str]
"""A key as it is named in a key table, and a word on it."""
HORIZONTAL_STEPS = {"left": -1, "h": -1, "right": 1, "l": 1}
_FAR = 1 << 60


class Pane(Protocol):
    def draw(self, width: int, height: int) -> Sequence[Line]: ...

    def press(self, key: str) -> bool:
        """Whether the key was the pane's own."""

    def wheel(self, direction: int, is_sideways: bool) -> None: ...

    def status(self) -> str: ...

    def hints(self) -> Sequence[Hint]: ...


def vertical_step(key: str, height: int) -> int | None:
    """How far a key moves up or down, if it is one that does."""
    page = max(1, height - 1)
    moves = {"up": -1, "k": -1, "down": 1, "j": 1, "pageup": -page, "c-b": -page, "pagedown": page, "c-f": page}
    return {**moves, "home": -_FAR, "end": _FAR}.get(key)
