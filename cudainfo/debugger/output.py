"""Writes to gdb's output."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import gdb

from cudainfo.report.cells import ASCII_STAND_INS, printable
from cudainfo.support.progress import ProgressLine
from cudainfo.tui.model.messages import Message

_STYLING = re.compile(r"\x1b\[[0-9;]*m")
_listeners: list[tuple[list[Message], bool]] = []


def encodable(text: str) -> str:
    """Python's strings reach gdb in the host's character set, which in the C locale is ASCII."""
    if text.isascii():
        return text
    charset = gdb.host_charset()
    return text.encode(charset, ASCII_STAND_INS).decode(charset)


@contextmanager
def captured(is_silent: bool) -> Iterator[list[Message]]:
    """Collects the lines written inside the block. With `is_silent` they are not printed."""
    lines: list[Message] = []
    _listeners.append((lines, is_silent))
    try:
        yield lines
    finally:
        _listeners.pop()


def as_messages(output: str, is_error: bool = False) -> list[Message]:
    """A message for each line of gdb's output, with its spacing."""
    lines = _STYLING.sub("", output).expandtabs().strip("\n").splitlines()
    return [Message(line.rstrip(), is_error) for line in lines]


def _capture(text: str, is_warning: bool = False) -> bool:
    """Passes the text to the listeners, and returns whether it should also be printed."""
    for lines, _ in _listeners:
        # gdb highlights a line of source even when its output goes to a string.
        plain = _STYLING.sub("", text).split("\n")
        lines += (Message(" ".join(line.split()), is_warning) for line in plain if line.strip())
    return not any(is_silent for _, is_silent in _listeners)


def write(text: str) -> None:
    if _capture(text):
        gdb.write(encodable(text))
        gdb.flush()


def notify(line: str, is_warning: bool = False) -> None:
    if _capture(line, is_warning):
        gdb.write(encodable(printable(line)) + "\n", gdb.STDERR)


def progress_line() -> ProgressLine:
    """For work between the program's moves, which starts to show after a second."""
    on_terminal = bool(gdb.parameter("width")) and os.isatty(2) and os.environ.get("TERM") != "dumb"
    return ProgressLine(lambda line: gdb.write(line + "\n", gdb.STDERR), 1.0, on_terminal)


def warn(line: str) -> None:
    notify(f"WARNING: {line}", is_warning=True)
