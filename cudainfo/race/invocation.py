"""How the program is started, alike for a plain run, a search and a replay."""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Sequence
from typing import NamedTuple

from cudainfo.errors import CudainfoError


class Invocation(NamedTuple):
    command: Sequence[str]
    """The program's path is absolute."""
    directory: str
    input: str | None
    """The file that each run reads as its standard input."""

    @classmethod
    def of(cls, command: Sequence[str]) -> Invocation:
        if (program := shutil.which(command[0])) is None:
            has_file = os.path.isfile(command[0]) and os.sep not in command[0]
            remedy = f"write ./{command[0]} for the one here" if has_file else "check its path and its permissions"
            raise CudainfoError(f"{command[0]} is no program that can be run", remedy)
        given = os.path.realpath("/proc/self/fd/0")
        return cls((os.path.abspath(program), *command[1:]), os.getcwd(), given if os.path.isfile(given) else None)

    @property
    def words(self) -> list[str]:
        """gdb cannot start a script, but follows env into its interpreter."""
        with open(self.command[0], "rb") as file:
            return list(self.command) if file.read(4) == b"\x7fELF" else ["/usr/bin/env", *self.command]

    def digest(self) -> str:
        """Of the program's file. Raises OSError."""
        digest = hashlib.sha256()
        with open(self.command[0], "rb") as file:
            while part := file.read(1 << 20):
                digest.update(part)
        return digest.hexdigest()
