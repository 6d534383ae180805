"""The `cudainfo` command of cuda-gdb. The rest is imported on first use, so that gdb starts as fast as ever."""

from __future__ import annotations

import gdb

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cudainfo.debugger.session import Session


class CudainfoCommand(gdb.Command):  # type: ignore[misc]
    """Show the GPU's state as pages that take filters.
    Usage: cudainfo PAGE [--filter EXPR] [--columns LIST] [--sort COLS] [--group-by COLS]
           cudainfo focus [--filter EXPR | --block X,Y,Z --thread X,Y,Z]

    PAGE is devices, sms, contexts, modules, functions, grids, blocks, warps or lanes.
    "cudainfo help" has the rest, and the legend of the Lanes column."""

    def __init__(self) -> None:
        super().__init__("cudainfo", gdb.COMMAND_STATUS)
        self._session: Session | None = None

    def invoke(self, line: str, from_tty: bool) -> None:
        from cudainfo.debugger.session import Session

        self.dont_repeat()
        self._session = self._session or Session()
        self._session.run(line)

    def complete(self, line: str, word: str | None) -> list[str] | int:
        from cudainfo.cli import completion

        if completion.wants_file(line):
            return int(gdb.COMPLETE_FILENAME)
        # gdb asks once without a word to learn where words break; its own idea of that is then the one that counts.
        if word is None:
            return []
        start, candidates = completion.complete(line)
        word_start = len(line) - len(word)
        return [(line[:start] + candidate)[word_start:] for candidate in candidates]
