"""Formats single values as text."""

import codecs
from collections.abc import Callable
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

from cudainfo.model import Unavailable
from cudainfo.pages import Style


class LaneStyle(NamedTuple):
    character: str
    colour: int
    """In the 256-colour palette."""
    meaning: str


LANE_LOOKS = {
    "Inactive": LaneStyle("-", 244, "diverged from the active lanes"),
    "Active": LaneStyle("#", 28, "running"),
    "Barrier": LaneStyle("=", 37, "waiting at a barrier"),
    "Breakpoint": LaneStyle("B", 196, "stopped by a breakpoint or a step"),
    "Assert": LaneStyle("A", 214, "failed an assert"),
    "Exception": LaneStyle("!", 88, "has an exception"),
    "Not Launched": LaneStyle(".", 239, "past the end of the block"),
    "Exited": LaneStyle("x", 250, "has returned"),
}
ARROW = "→"
UNAVAILABLE = "?"
_YELLOW = 220
ASCII_STAND_INS = "cudainfo-ascii"
"""An error handler for encodings that lack the table's symbols. It keeps the columns aligned."""
_ASCII_FALLBACKS = dict(zip("→…↑↓‹›│·", ">~^v<>|.", strict=True))


def _ascii_fallback(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return _ASCII_FALLBACKS.get(error.object[error.start], "?"), error.start + 1


codecs.register_error(ASCII_STAND_INS, _ascii_fallback)


def paint(text: str, colour: int) -> str:
    return f"\x1b[38;5;{colour}m{text}\x1b[0m"


def dimmed(line: str) -> str:
    """Dims a line. Cells that have their own colour keep it."""
    gray = LANE_LOOKS["Inactive"].colour
    return paint(line.replace("\x1b[0m", f"\x1b[38;5;{gray}m"), gray)


def printable(text: str) -> str:
    """Escapes control characters, so that names from the debugged program cannot control the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


@cache
def _strip(statuses: tuple[str, ...]) -> str:
    return "".join(LANE_LOOKS[status].character for status in statuses)


FORMATTERS: dict[Style, Callable[[Any], str]] = {
    Style.NUMBER: str,
    Style.ADDRESS: hex,
    Style.MASK: "0x{:08x}".format,
    Style.TEXT: printable,
    Style.STATUS: str,
    Style.FLAG: lambda value: "true" if value else "false",
    Style.ARROW: lambda value: ARROW if value else "",
    Style.TRIPLE: lambda value: f"({value[0]},{value[1]},{value[2]})",
    Style.STRIP: _strip,
}
_COLOURS_BY_CHARACTER = {look.character: look.colour for look in LANE_LOOKS.values()}


def text_of(value: Any, style: Style) -> str:
    return "" if value is None else UNAVAILABLE if type(value) is Unavailable else FORMATTERS[style](value)


@cache
def coloured(text: str, style: Style) -> str:
    if style is Style.ARROW and text:
        return paint(text, _YELLOW)
    if style is Style.STATUS and text in LANE_LOOKS:
        return paint(text, LANE_LOOKS[text].colour)
    if style is Style.STRIP and set(text) <= _COLOURS_BY_CHARACTER.keys():
        return "".join(paint("".join(run), _COLOURS_BY_CHARACTER[character]) for character, run in groupby(text))
    return text


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"
