"""The `cudainfo` command of cuda-gdb. The rest is imported on first use, so that gdb starts as fast as ever."""

from __future__ import annotations

import gdb

from cudainfo.debugger.hooks import guards

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cudainfo.debugger.session import Session


def _prepare_recording() -> None:
    from cudainfo.debugger.state import recording

    recording.prepare()


def _mention_saving() -> None:
    from cudainfo.debugger.state import recording

    recording.mention_saving()


class CudainfoCommand(gdb.Command):  # type: ignore[misc]
    """Show the GPU's state as pages that take filters.
    Usage: cudainfo PAGE [--filter EXPR] [--columns LIST] [--sort COLS] [--group-by COLS]
           cudainfo focus [--filter EXPR | --block X,Y,Z --thread X,Y,Z]
           cudainfo summary [--sample SECONDS]
           cudainfo tui [PAGE]
           cudainfo bookmark list|open|add|rename|remove
           cudainfo watch EXPR...
           cudainfo memory|whereis ADDRESS
           cudainfo record [on|off|save DUMP]
           cudainfo pressure [FUNCTION]
           cudainfo doctor
           cudainfo freeze|thaw [--filter EXPR | --block X,Y,Z --warp N | --all]
           cudainfo freeze-mode MODE
           cudainfo continue|next|step|stepi|nexti|until|advance|finish

    PAGE is devices, sms, contexts, modules, functions, grids, blocks, warps, lanes,
    allocations, arrays, textures or surfaces.
    "cudainfo help" has the rest, and the legend of the Lanes column."""

    def __init__(self) -> None:
        super().__init__("cudainfo", gdb.COMMAND_STATUS)
        self._width_at_start = gdb.parameter("width")
        self._session: Session | None = None
        starts = {f"hook-{name}": _prepare_recording for name in ("run", "start", "starti")}
        guards.guards().add({**starts, "hookpost-generate-core-file": _mention_saving})

    def invoke(self, line: str, from_tty: bool) -> None:
        from cudainfo.cli.dispatch import runs_program
        from cudainfo.debugger.session import Session

        # Enter repeats a step, as it does gdb's own.
        if not runs_program(line.split()):
            self.dont_repeat()
        self._session = self._session or Session(self._width_at_start)
        self._session.run(line)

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
