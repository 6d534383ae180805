"""Runs commands inside cuda-gdb, on one snapshot for each stop."""

from __future__ import annotations

import gc
import os

import gdb

from cudainfo.analysis.code import CubinCache
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cli import commands, words
from cudainfo.cli.environment import Environment, colour_allowed
from cudainfo.debugger.focus import FocusKeeper
from cudainfo.debugger.images import ModuleImages
from cudainfo.debugger.source import LiveSource
from cudainfo.errors import CudainfoError, SourceError, UsageError
from cudainfo.model import Control
from cudainfo.output.cells import ASCII_STAND_INS, printable

_CHANGES = (
    "cont",
    "stop",
    "exited",
    "inferior_call",
    "memory_changed",
    "register_changed",
    "new_objfile",
    "free_objfile",
    "clear_objfiles",
    "connection_removed",
)


class Session:
    def __init__(self, width_at_start: int | None) -> None:
        self._width_at_start = width_at_start
        self._focus = FocusKeeper()
        self._images = ModuleImages()
        self._cubins: CubinCache = {}
        self._snapshot: Snapshot | None = None
        self._identity: tuple[object, ...] = ()
        for name in _CHANGES:
            if registry := getattr(gdb.events, name, None):
                registry.connect(self._forget)

    def _forget(self, _event: object) -> None:
        self._snapshot = None

    def run(self, line: str) -> None:
        # Walking a full GPU makes enough objects to set off collections that take as long as the walk.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            arguments = words.split(line)
            if arguments[:1] == ["gdb"]:
                raise UsageError(
                    "`cudainfo gdb` starts cuda-gdb from a shell; here, name a page, as in `cudainfo warps`."
                )
            commands.run(arguments, self._environment())
        except CudainfoError as error:
            raise gdb.GdbError(_encodable("\n".join(map(printable, str(error).split("\n"))))) from None
        except gdb.error as error:
            self._snapshot = None
            raise gdb.GdbError(f"cuda-gdb cannot read the GPU's state ({error}); try again at the next stop.") from None
        except KeyboardInterrupt:
            raise gdb.GdbError("Quit") from None
        finally:
            self._focus.restore()
            if was_collecting:
                gc.enable()

    def _debugged(self) -> tuple[Snapshot, Control]:
        inferior = gdb.selected_inferior()
        threads = inferior.threads()
        if inferior.connection is None or not (threads or inferior.connection.type == "cudacore"):
            raise SourceError("No program is being debugged; run or attach to one, or use `target cudacore FILE`.")
        is_running = any(thread.is_running() for thread in threads)
        identity = (inferior.num, inferior.connection_num, inferior.pid, is_running)
        # Modules come and go without an event for us while the program runs.
        if self._snapshot is None or identity != self._identity or is_running:
            source = LiveSource(self._focus, self._images, is_running)
            for module in self._cubins.keys() - set(source.modules()):
                del self._cubins[module]
            self._snapshot, self._identity = Snapshot(source, self._cubins), identity
        self._snapshot.set_focus(None if is_running else self._focus.focus())
        return self._snapshot, self._focus

    def _environment(self) -> Environment:
        # gdb lifts the width in batch mode and while it captures output, as `pipe` does.
        width = gdb.parameter("width")
        is_terminal = bool(width) and os.isatty(1)
        # Without a terminal gdb assumes 80 columns, which is a limit only if the user has set it.
        if not is_terminal and width == self._width_at_start:
            width = None
        colour = is_terminal and colour_allowed() and bool(gdb.parameter("style enabled"))
        # gdb counts a full line as two.
        return Environment(_write, _notify, is_terminal, width - 1 if width else None, colour, self._debugged)


def _encodable(text: str) -> str:
    """Python's strings reach gdb in the host's character set, which in the C locale is ASCII."""
    if text.isascii():
        return text
    charset = gdb.host_charset()
    return text.encode(charset, ASCII_STAND_INS).decode(charset)


def _write(text: str) -> None:
    gdb.write(_encodable(text))
    gdb.flush()


def _notify(line: str) -> None:
    gdb.write(_encodable(printable(line)) + "\n", gdb.STDERR)
