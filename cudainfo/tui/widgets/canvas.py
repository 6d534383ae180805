"""A window that a function fills with lines.

It replaces Window's own drawing, which checks every character for wrapping and cursors and is too slow on wide screens.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from prompt_toolkit.application import get_app
from prompt_toolkit.layout import AnyDimension, Dimension, Window, to_dimension
from prompt_toolkit.layout.mouse_handlers import MouseHandlers
from prompt_toolkit.layout.screen import Char, Screen, WritePosition
from prompt_toolkit.mouse_events import MouseButton, MouseEvent, MouseEventType, MouseModifier

from cudainfo.report.cells import ASCII_STAND_INS
from cudainfo.tui.widgets.spans import Gesture, Line, width_of

_DOUBLE_CLICK_SECONDS = 0.4
_WHEEL = {MouseEventType.SCROLL_UP: -1, MouseEventType.SCROLL_DOWN: 1}
_character = lru_cache(maxsize=None)(Char)


@lru_cache(maxsize=20_000)
def _cells(style: str, text: str, encoding: str) -> list[Char]:
    cells: list[Char] = []
    for character in text.encode(encoding, ASCII_STAND_INS).decode(encoding):
        cell = _character(character, style)
        if cell.width:
            cells += [cell, *[_character("", style)] * (cell.width - 1)]
    return cells


class Canvas(Window):
    def __init__(
        self,
        draw: Callable[[int, int], Sequence[Line]],
        guard: Callable[[Gesture | None, Callable[[], object]], Any],
        on_wheel: Callable[[int, bool], object] | None = None,
        width: AnyDimension = None,
        height: AnyDimension = None,
    ) -> None:
        """Without a `height`, the canvas is as high as its lines. `guard` runs every mouse action."""
        super().__init__(width=width, height=height)
        self._draw, self._guard, self._on_wheel = draw, guard, on_wheel
        self._lines: Sequence[Line] = ()
        self._last_click: tuple[object, float] = None, 0.0

    def preferred_height(self, width: int, max_available_height: int) -> Dimension:
        return to_dimension(len(self._draw(width, max_available_height)) if self.height is None else self.height)

    def write_to_screen(
        self,
        screen: Screen,
        mouse_handlers: MouseHandlers,
        write_position: WritePosition,
        parent_style: str,
        erase_bg: bool,
        z_index: int | None,
    ) -> None:
        left, top, width, height = write_position.xpos, write_position.ypos, write_position.width, write_position.height
        self._lines = self._draw(width, height)[:height] if width > 0 and height > 0 else ()
        encoding = get_app().output.encoding() or "utf-8"
        for y, line in enumerate(self._lines, top):
            cells: list[Char] = []
            for span in line:
                cells += _cells(span.style, span.text, encoding)
            screen.data_buffer[y].update(zip(range(left, left + width), cells, strict=False))
        handlers = dict.fromkeys(range(left, left + width), partial(self._on_mouse, left, top))
        for y in range(top, top + height):
            mouse_handlers.mouse_handlers[y].update(handlers)
        screen.height = max(screen.height, top + height)

    def _on_mouse(self, left: int, top: int, event: MouseEvent) -> Any:
        if event.event_type in _WHEEL and self._on_wheel:
            is_sideways = MouseModifier.SHIFT in event.modifiers
            return self._guard(None, partial(self._on_wheel, _WHEEL[event.event_type], is_sideways))
        gesture = self._gesture(event)
        if gesture is None:
            return NotImplemented
        x, y = event.position.x - left, event.position.y - top
        for span in self._lines[y] if y < len(self._lines) else ():
            if 0 <= x < width_of(span.text) and span.on_mouse:
                return self._guard(gesture, partial(span.on_mouse, gesture, x))
            x -= width_of(span.text)
        return self._guard(gesture, lambda: None)

    def _gesture(self, event: MouseEvent) -> Gesture | None:
        if event.event_type is MouseEventType.MOUSE_MOVE:
            return Gesture.HOVER
        if event.event_type is not MouseEventType.MOUSE_DOWN or event.button is not MouseButton.LEFT:
            return None
        (position, last_time), now = self._last_click, time.monotonic()
        is_double = position == event.position and now - last_time < _DOUBLE_CLICK_SECONDS
        self._last_click = None if is_double else event.position, now
        return Gesture.DOUBLE_CLICK if is_double else Gesture.CLICK
