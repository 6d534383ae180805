"""Colours. The terminal's background is unknown, so each style sets its own or is legible on dark and light."""

from __future__ import annotations

from functools import cache

from prompt_toolkit.styles import Style

from cudainfo.report.cells import LANE_LOOKS
from cudainfo.tui.widgets.spans import Span

_GRAY, _BLUE, _RED = "#808080", "#0087d7", "#d70000"
DIM = f"fg:{_GRAY}"
HEADING = "bold fg:#ffffff bg:#444444"
TITLE = f"bold fg:{_BLUE}"
LINK = f"underline fg:{_BLUE}"
ROW = "fg:#ffffff bg:#005f87"
# These use reverse video so that they also show without colour.
CURSOR = "reverse bold fg:#87d7ff bg:#000000"
CHOSEN = "reverse bold fg:#005f87 bg:#ffffff"
ON_COLOUR = "noreverse bold underline bg:#ffffff"
"""The cursor on a reversed cell. It keeps the cell's colour."""
ARROW = "bold fg:#ffd700 bg:#303030"
FROZEN = "bold fg:#000000 bg:#afd7ff"
KEY = f"bold fg:{_BLUE}"
NOTE = "fg:#af8700"
ERROR = "bold fg:#ff005f"
MISTAKE = f"underline fg:#ffffff bg:{_RED}"
NAN = f"reverse bold fg:{_RED} bg:#ffffff"
INFINITY = "reverse bold fg:#af00af bg:#ffffff"
_SEVERE = ("Exception", "Assert", "Breakpoint")
_ON_LIGHT_COLOUR = ("Inactive", "Barrier", "Assert", "Exited")

SYNTAX = Style.from_dict(
    {
        "pygments.comment": _GRAY,
        "pygments.comment.preproc": "#af5f87",
        "pygments.keyword": "bold #af5fd7",
        "pygments.keyword.type": "nobold #00878f",
        "pygments.operator.word": "bold #af5fd7",
        "pygments.name.builtin": _BLUE,
        "pygments.name.variable": _BLUE,
        "pygments.name.function": "bold",
        "pygments.name.decorator": "#af5f87",
        "pygments.literal.number": "#d75f00",
        "pygments.literal.string": "#5f8700",
    }
)


def colour_of(status: str) -> str:
    """Converts the status's index in the 256-colour palette, which is 16 or more, to RGB."""
    index = LANE_LOOKS[status].colour
    if index >= 232:
        return "#" + f"{8 + 10 * (index - 232):02x}" * 3
    steps = ((index - 16) // 36, (index - 16) // 6 % 6, (index - 16) % 6)
    return "#" + "".join(f"{step and 55 + 40 * step:02x}" for step in steps)


def text_colour_on(status: str) -> str:
    return "#000000" if status in _ON_LIGHT_COLOUR else "#ffffff"


@cache
def badge(status: str) -> Span:
    return Span(f"fg:{text_colour_on(status)} bg:{colour_of(status)}", LANE_LOOKS[status].character)


@cache
def of_status(status: str) -> str:
    if status in _SEVERE:
        return f"bold {badge(status).style}"
    return {"Active": "fg:#00af00", "Barrier": f"fg:{colour_of('Barrier')}"}.get(status, DIM)
