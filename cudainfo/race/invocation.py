"""How the program is started, alike for a plain run, a search and a replay."""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Sequence
from typing import NamedTuple

from cudainfo.dump.files import start_of
from cudainfo.errors import CudainfoError


class Invocation(NamedTuple):
    command: Sequence[str]
    """The program's path is absolute."""
    directory: str
    input: str | None = None
    """The file that each run reads as its standard input."""

    @classmethod
    def of(cls, command: Sequence[str]) -> Invocation:
        if (program := shutil.which(command[0])) is None:
            raise _cannot_run(command[0])
        given = os.path.realpath("/proc/self/fd/0")
        return cls((os.path.abspath(program), *command[1:]), os.getcwd(), given if os.path.isfile(given) else None)

    @property
    def words(self) -> list[str]:
        """The command line. gdb cannot start a script, nor be told every path, but follows a shell into either."""
        program = self.command[0]
        is_direct = program.isascii() and program.isprintable() and start_of(program, 4) == b"\x7fELF"
        return [*(() if is_direct else ("/bin/sh", "-c", 'exec "$0" "$@"')), *self.command]

    def digest(self) -> str:
        """The SHA-256 of the program's file. Raises OSError."""
        digest = hashlib.sha256()
        with open(self.command[0], "rb") as file:
            while part := file.read(1 << 20):
                digest.update(part)
        return digest.hexdigest()


def _cannot_run(name: str) -> CudainfoError:
    if not os.path.isfile(name):
        return CudainfoError(f"There is no program {name}", "check its path")
    if not os.access(name, os.X_OK):
        return CudainfoError(f"{name} is not executable", "use `chmod +x`, or put its interpreter before it")
    return CudainfoError(f"{name} is not on PATH", f"write ./{name} for the one here")
