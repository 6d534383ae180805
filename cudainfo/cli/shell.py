"""The `cudainfo` program."""

from __future__ import annotations

import gc
import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress

from cudainfo.errors import CudainfoError
from cudainfo.support.progress import ProgressLine

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cudainfo.cli.environment import Environment

_INTERRUPTED = 130


def main(words: Sequence[str] | None = None) -> int:
    """Without words it is the whole process."""
    is_whole_process = words is None
    words = sys.argv[1:] if words is None else words
    # Nearly all that one command allocates lives to its end, its imports included, so collecting only costs time.
    gc.disable()
    try:
        if words[:1] == ["gdb"] and list(words[1:]) not in (["--help"], ["-h"]):
            from cudainfo.cli.commands.gdb import run_gdb

            run_gdb(words[1:])
        else:
            from cudainfo.cli import dispatch

            ProgressLine.terminal_owner = os.getpid() if sys.stderr.isatty() else None
            return dispatch.run(words, _environment())
    except CudainfoError as error:
        for line in str(error).split("\n"):
            _notify(line)
        return error.exit_status
    except BrokenPipeError:
        # Keeps the interpreter from failing again when it flushes on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return _INTERRUPTED
    finally:
        if is_whole_process:
            gc.freeze()
        gc.enable()
    return 0


def _write(text: str) -> None:
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise CudainfoError(f"The output cannot be written ({error.strerror})", "send it somewhere else") from None


def _notify(line: str) -> None:
    from cudainfo.report.cells import printable

    # A notice that cannot be given changes nothing else.
    with suppress(OSError):
        # In one write, since a job's processes and the watchdog share the stream.
        print(printable(line) + "\n", end="", file=sys.stderr, flush=True)


def _environment() -> Environment:
    from cudainfo.cli.environment import Environment, colour_allowed
    from cudainfo.report.cells import ASCII_STAND_INS

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors=ASCII_STAND_INS)
    is_terminal = sys.stdout.isatty()
    width = height = None
    if is_terminal:
        stated = os.environ.get("COLUMNS", "")
        width = (int(stated) if stated.isdecimal() else 0) or os.get_terminal_size(sys.stdout.fileno()).columns or 80
        height = os.get_terminal_size(sys.stdout.fileno()).lines or 24
    colour, is_file = is_terminal and colour_allowed(), not is_terminal and sys.stdout.seekable()
    return Environment(_write, _notify, is_terminal, width, colour, None, height, is_file=is_file)
