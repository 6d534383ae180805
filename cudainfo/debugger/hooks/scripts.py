"""Runs the user's hooks and breakpoint commands after cudainfo has moved warps.

gdb does not run a hook that is already running. So within the hook on `continue`, another `continue` is unguarded.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

import gdb

from cudainfo.debugger.hooks.guards import user_lines
from cudainfo.errors import SourceError, UsageError
from cudainfo.freeze.verbs import VERBS, Verb

Asked = tuple[Verb, str]


class Scripts:
    def __init__(self) -> None:
        self.hooked: Verb | None = None
        """The gdb command whose hook is running."""
        self._is_running = False
        self._resume_request: Asked | None = None

    def run(self, lines: list[str]) -> Asked | None:
        """Runs lines until one resumes the program, as gdb does, and returns that command for the caller to run."""
        if not lines:
            return None
        lines = list(_with_cudainfo_run_commands(lines))
        if self.hooked and _may_run(self.hooked, lines, set()):
            name = self.hooked.value
            raise UsageError(
                f"The commands for this stop were not run, since they may use `{name}` where it cannot be guarded",
                f"resume with `cudainfo {name}` instead",
            )
        self._is_running, self._resume_request = True, None
        try:
            gdb.execute("\n".join(lines))
        except gdb.error as error:
            if self._resume_request is None:
                raise SourceError(str(error)) from None
        finally:
            self._is_running = False
        return self._resume_request

    def end_if_running(self, verb: Verb, argument: str) -> None:
        if self._is_running:
            self._resume_request = verb, argument
            raise UsageError("The commands end here, since this resumes the program.")


def verb_named(word: str) -> Verb | None:
    return VERBS.get(word) or next((verb for verb in Verb if len(word) > 3 and verb.value.startswith(word)), None)


def _with_cudainfo_run_commands(lines: list[str]) -> Iterator[str]:
    in_python = False
    for line in lines:
        first, *rest = line.split() or [""]
        verb = None if in_python else verb_named(first)
        yield " ".join(("cudainfo", verb.value, *rest)) if verb else line
        in_python = not (first == "end" and not rest) if in_python else first in ("python", "py") and not rest


def _may_run(verb: Verb, lines: list[str], seen: set[str]) -> bool:
    """Whether the lines may run `verb` indirectly: through a user-defined command, `with`, or Python."""
    for line in lines:
        first = next(iter(line.split()), "")
        nested = re.findall(r"""(?:execute\(\s*["']|\s--\s+)(\w+)""", line)
        if verb in map(verb_named, [*nested, first] if seen else nested):
            return True
        for name in {first, *nested} - seen:
            if re.fullmatch(r"[\w-]+", name) and _may_run(verb, user_lines(name), seen | {name}):
                return True
    return False
