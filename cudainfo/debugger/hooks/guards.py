"""Installs hooks before and after gdb's own commands. Overriding a command would make the original unreachable.

A hook gets no arguments, and can cancel its command only by an error. It does not run again while it is running.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache

import gdb

GUARDED = ("continue", "next", "step", "stepi", "nexti", "until", "advance", "finish", "signal", "jump", "detach")
_GUARD = "_cudainfo_guard"
_REDEFINED = "hookpost-define"


def _body(name: str) -> list[str]:
    try:
        return str(gdb.execute(f"show user {name}", to_string=True)).rstrip().split("\n")[1:]
    except gdb.error:
        return []


def user_lines(name: str) -> list[str]:
    """Returns a user-defined command's body without cudainfo's line; empty if there is no such command."""
    return [line for line in _body(name) if not line.strip().startswith(_GUARD)]


class Guards(gdb.Command):  # type: ignore[misc]
    """Used by cudainfo's hooks on gdb's commands."""

    def __init__(self) -> None:
        super().__init__(_GUARD, gdb.COMMAND_OBSCURE)
        self._actions: dict[str, Callable[[], None]] = {_REDEFINED: self.install}
        self._is_installing = self._has_prompted = False
        gdb.events.before_prompt.connect(self._before_prompt)

    def _before_prompt(self) -> None:
        self._has_prompted = True
        # A `define` inside another command does not run hookpost-define.
        self.install()

    def typed_argument(self, is_command: Callable[[str], bool]) -> str | None:
        """Recovers a hooked command's arguments from the history. None if it was not typed, as in a script."""
        # Before the first prompt, and without a terminal, the history is that of an earlier run of gdb.
        if not (self._has_prompted and os.isatty(0)):
            return None
        latest = str(gdb.execute("show commands", to_string=True)).rstrip().rpartition("\n")[2]
        _number, name, argument = (*latest.split(maxsplit=2), "", "", "")[:3]
        return argument if name and is_command(name) else None

    def invoke(self, hook: str, from_tty: bool) -> None:
        self._actions[hook]()

    def add(self, actions: dict[str, Callable[[], None]]) -> None:
        """`actions` maps hook names, such as hook-continue, to callbacks."""
        self._actions |= actions
        self.install()

    def install(self) -> None:
        """Appends cudainfo's line to each hook that lacks it, for example because the user has just redefined it."""
        if self._is_installing:
            return
        self._is_installing = True
        try:
            for hook in self._actions:
                line = f"{_GUARD} {hook}"
                if line not in map(str.strip, _body(hook)):
                    gdb.execute("\n".join((f"define {hook}", *user_lines(hook), line, "end")))
        finally:
            self._is_installing = False


guards = cache(Guards)
