"""Finds the loaded modules among gdb's object files. Device code cannot be read from memory."""

from __future__ import annotations

import os
import re

import gdb

from cudainfo.model import Unavailable

_CUBIN_NAME = re.compile(r"elf\.([0-9a-f]+)\.([0-9a-f]+)\.o\.\w+")


def is_cubin(path: str) -> bool:
    return bool(_CUBIN_NAME.fullmatch(os.path.basename(path)))


class ModuleImages:
    def __init__(self) -> None:
        self._images: dict[str, tuple[object, bytes]] = {}

    def list(self) -> dict[tuple[int, int], str]:
        """Returns the cubins' paths by (context, module handle), oldest first."""
        paths = [objfile.filename for objfile in gdb.objfiles() if objfile.is_valid() and objfile.filename]
        matches = ((_CUBIN_NAME.fullmatch(os.path.basename(path)), path) for path in paths)
        for gone in self._images.keys() - set(paths):
            del self._images[gone]
        return {(int(match[1], 16), int(match[2], 16)): path for match, path in matches if match}

    def read(self, path: str) -> bytes | Unavailable:
        """Returns the same object for as long as the file is unchanged.

        cuda-gdb rewrites the file whenever the driver loads another of its functions, so it must not be mapped.
        """
        try:
            with open(path, "rb") as file:
                status = os.fstat(file.fileno())
                version = (status.st_ino, status.st_size, status.st_mtime_ns)
                if path not in self._images or self._images[path][0] != version:
                    self._images[path] = version, file.read()
        except OSError as error:
            return Unavailable(f"cuda-gdb's copy of the module cannot be read ({error.strerror})")
        return self._images[path][1]
