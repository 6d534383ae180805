"""The `cudainfo` command of cuda-gdb. The rest is imported on first use, so that gdb starts as fast as ever."""

from __future__ import annotations

import os

import gdb

from cudainfo.debugger.hooks import guards
from cudainfo.support import hosting

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cudainfo.debugger.session import Session


def _prepare_recording() -> None:
    from cudainfo.debugger.state import recording

    recording.prepare()


def _after_gcore() -> None:
    from cudainfo.debugger.state import recording

    recording.after_gcore(guards.guards().typed_argument(lambda name: name.startswith(("gco", "gen"))))


class CudainfoCommand(gdb.Command):  # type: ignore[misc]
    def __init__(self) -> None:
        # Made from the commands' declarations by `python -m cudainfo.cli.help`.
        with open(os.path.join(os.path.dirname(__file__), "help.txt")) as file:
            self.__doc__ = file.read().rstrip()
        super().__init__("cudainfo", gdb.COMMAND_STATUS)
        self._width_at_start = gdb.parameter("width")
        self._session: Session | None = None
        hosting.session = self._made_session
        starts = {f"hook-{name}": _prepare_recording for name in ("run", "start", "starti")}
        guards.guards().add({**starts, "hookpost-generate-core-file": _after_gcore})

    def invoke(self, line: str, from_tty: bool) -> None:
        from cudainfo.cli.dispatch import runs_program

        # Enter repeats a step, as it does gdb's own.
        if not runs_program(line.split()):
            self.dont_repeat()
        self._made_session().run(line)

    def _made_session(self) -> Session:
        from cudainfo.debugger.session import Session

        self._session = self._session or Session(self._width_at_start)
        return self._session

    def complete(self, line: str, word: str | None) -> list[str]:
        from cudainfo.cli import completion

        # gdb asks once without a word to learn where words break; its own idea of that is then the one that counts.
        if word is None:
            return []
        start, candidates = completion.complete(line)
        # After a sole match, readline closes any open quote and adds a space. With a twin it only types the word.
        if len(candidates) == 1 and ("'" in line or '"' in line or candidates[0].endswith(("(", "/"))):
            candidates.append(candidates[0] + " ")
        word_start = len(line) - len(word)
        return [(line[:start] + candidate)[word_start:] for candidate in candidates]
