"""Installs hooks before and after gdb's own commands. Overriding a command would make the original unreachable.

A hook gets no arguments, and can cancel its command only by an error. It does not run again while it is running.
"""

from __future__ import annotations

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
        self._is_installing = False
        # A `define` inside another command does not run hookpost-define.
        gdb.events.before_prompt.connect(self.install)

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
