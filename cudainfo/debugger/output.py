"""Writes to gdb's output."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import gdb

from cudainfo.report.cells import ASCII_STAND_INS, printable

_listeners: list[tuple[list[str], bool]] = []


def encodable(text: str) -> str:
    """Python's strings reach gdb in the host's character set, which in the C locale is ASCII."""
    if text.isascii():
        return text
    charset = gdb.host_charset()
    return text.encode(charset, ASCII_STAND_INS).decode(charset)


@contextmanager
def overheard(is_silent: bool) -> Iterator[list[str]]:
    """Collects the lines that are written meanwhile."""
    _listeners.append(([], is_silent))
    try:
        yield _listeners[-1][0]
    finally:
        _listeners.pop()


def _is_wanted(text: str) -> bool:
    for lines, _ in _listeners:
        lines += (" ".join(line.split()) for line in text.split("\n") if line.strip())
    return not any(is_silent for _, is_silent in _listeners)


def write(text: str) -> None:
    if _is_wanted(text):
        gdb.write(encodable(text))
        gdb.flush()


def notify(line: str) -> None:
    if _is_wanted(line):
        gdb.write(encodable(printable(line)) + "\n", gdb.STDERR)
