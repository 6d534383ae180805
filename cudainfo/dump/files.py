"""Maps a dump into memory, unpacking it first if it is compressed or comes through a pipe."""

from __future__ import annotations

import mmap
import os
import stat
import struct
import sys
from collections.abc import Callable
from io import BufferedReader
from typing import IO, Any

from cudainfo.dump import header
from cudainfo.errors import SourceError


def _open_gzip(file: IO[bytes]) -> Any:
    import gzip

    return gzip.open(file)


def _open_xz(file: IO[bytes]) -> Any:
    import lzma

    return lzma.open(file)


def _open_zstd(file: IO[bytes]) -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd.open(file)


_COMPRESSIONS: dict[bytes, tuple[str, Callable[[IO[bytes]], Any]]] = {
    b"\x1f\x8b": ("gzip", _open_gzip),
    b"\xfd7zXZ\0": ("xz", _open_xz),
    b"\x28\xb5\x2f\xfd": ("zstd", _open_zstd),
    b"\x50\x2a\x4d\x18": ("zstd", _open_zstd),  # pzstd starts with a skippable frame.
}


def map_file(path: str) -> mmap.mmap:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            return _map(file, path)
    except FileNotFoundError:
        raise SourceError(f"There is no file {path}", "check the path given to --core") from None
    except IsADirectoryError:
        raise SourceError(f"{path} is a folder", "give --core one of the dumps in it") from None
    except OSError as error:
        raise SourceError(f"{path} cannot be read ({error.strerror})", "check the path and its permissions") from None


def looks_like_dump(path: str) -> bool:
    """By its first bytes alone, unpacked if need be."""
    try:
        with open(path, "rb") as file:
            magic = file.peek(8)
            opener = next((opener for known, (_, opener) in _COMPRESSIONS.items() if magic.startswith(known)), None)
            start = (opener(file) if opener else file).read(20)
    except Exception:  # Each decompressor has its own error class.
        return False
    return header.is_of_dump(start)


def is_whole(path: str) -> bool:
    """Whether the driver has finished the dump. It writes the list of sections last."""
    try:
        with open(path, "rb") as file:
            table, count = struct.unpack("<40xQ12xH2x", file.read(64))
            if not count:
                file.seek(table)
                (count,) = struct.unpack("<32xQ", file.read(40))
            return bool(table and count and os.fstat(file.fileno()).st_size >= table + 64 * count)
    except (OSError, ValueError, OverflowError, struct.error):
        return False


def _map(file: BufferedReader, path: str) -> mmap.mmap:
    start = file.peek(8)
    if not start:
        from cudainfo.dump.unfinished import incomplete

        raise incomplete(path, "is empty", "if the process that writes it has ended, make the dump again")
    for magic, (name, opener) in _COMPRESSIONS.items():
        if start.startswith(magic):
            try:
                return _map_copy(opener(file), path)
            except ImportError:
                raise SourceError(f"This Python cannot unpack {path}", f"unpack it with `{name} -d` first") from None
    if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return _map_copy(file, path)


def _map_copy(stream: IO[bytes], path: str) -> mmap.mmap:
    from cudainfo.dump.unpacking import map_copy

    return map_copy(stream, path)
