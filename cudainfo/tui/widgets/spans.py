"""Lines of styled text, measured in the terminal's cells."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable
from enum import Enum, auto
from typing import NamedTuple

from prompt_toolkit.utils import get_cwidth

from cudainfo.report.cells import printable


class Gesture(Enum):
    HOVER = auto()
    CLICK = auto()
    DOUBLE_CLICK = auto()


OnMouse = Callable[[Gesture, int], object]
"""Receives the gesture and the pointer's offset within the span."""


class Span(NamedTuple):
    style: str
    text: str
    on_mouse: OnMouse | None = None


Line = list[Span]


def on_click(action: Callable[[], object]) -> OnMouse:
    return lambda gesture, _offset: gesture is Gesture.HOVER or action()


def width_of(text: str) -> int:
    return len(text) if text.isascii() else get_cwidth(text)


def line_width(line: Iterable[Span]) -> int:
    return sum(width_of(span.text) for span in line)


def clip(text: str, width: int) -> str:
    if width_of(text) <= width:
        return text
    text = text[: max(0, width - 1)]
    while text and width_of(text) >= width:
        text = text[:-1]
    return text + "…" if width > 0 else text


def pad(text: str, width: int, to_right: bool = False) -> str:
    text = clip(text, width)
    room = " " * (width - width_of(text))
    return room + text if to_right else text + room


def wrapped(text: str, width: int, style: str = "", indent: str = "") -> list[Line]:
    width = max(width, len(indent) + 1)
    parts = textwrap.wrap(printable(text), width, subsequent_indent=indent, break_on_hyphens=False)
    return [[Span(style, part)] for part in parts]


def flowed(items: Iterable[Line], width: int, gap: int = 3) -> list[Line]:
    """Puts as many items on each line as fit."""
    lines: list[Line] = []
    for item in items:
        if lines and line_width(lines[-1]) + gap + line_width(item) <= width:
            lines[-1] += (Span("", " " * gap), *item)
        else:
            lines.append(list(item))
    return lines


def justified(left: Line, right: Line, width: int, style: str = "") -> Line:
    """The right part is left out if there is no room for it."""
    room = width - line_width(left) - line_width(right)
    return (
        [*left, Span(style, " " * room), *right] if room > 0 else [*left, Span(style, " " * (width - line_width(left)))]
    )


def scrolled_to(top: int, position: int, height: int, count: int) -> int:
    """Returns the first line nearest to `top` that keeps `position` visible and the pane filled."""
    return max(0, min(max(top, position - height + 1), position, count - height))
