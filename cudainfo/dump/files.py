"""Maps a dump into memory, unpacking it first if it is compressed or comes through a pipe."""

import mmap
import os
import stat
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from io import BufferedReader
from typing import IO, Any, NamedTuple

from cudainfo.dump import header
from cudainfo.errors import SourceError
from cudainfo.support import log


class _Compression(NamedTuple):
    name: str
    module: str

    def open(self, file: IO[bytes]) -> Any:
        return import_module(self.module).open(file)


_ZSTD = _Compression("zstd", "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
_COMPRESSIONS = {
    b"\x1f\x8b": _Compression("gzip", "gzip"),
    b"\xfd7zXZ\0": _Compression("xz", "lzma"),
    b"BZh": _Compression("bzip2", "bz2"),
    b"\x28\xb5\x2f\xfd": _ZSTD,
    b"\x50\x2a\x4d\x18": _ZSTD,  # pzstd starts with a skippable frame.
}
_ARCHIVE_NAMES = (".tar", ".tar.gz", ".tar.xz", ".tar.zst", ".tar.bz2", ".tgz", ".zip")


def _compression_of(file: BufferedReader) -> _Compression | None:
    start = file.peek(8)
    return next((compression for magic, compression in _COMPRESSIONS.items() if start.startswith(magic)), None)


def map_file(path: str) -> mmap.mmap:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            return _map(file, path)
    except FileNotFoundError:
        raise SourceError(f"There is no file {path}", "check the path") from None
    except IsADirectoryError:
        raise SourceError(f"{path} is a folder", "name one of the dumps in it") from None
    except OSError as error:
        raise SourceError(f"{path} cannot be read ({error.strerror})", "check the path and its permissions") from None


@contextmanager
def opened(path: str) -> Iterator[IO[bytes]]:
    """Decompresses the file if necessary."""
    with open(path, "rb") as file:
        compression = _compression_of(file)
        yield compression.open(file) if compression else file


def start_of(path: str, size: int) -> bytes:
    """Empty if it cannot be read. A pipe is not looked into, since that would use its start up."""
    try:
        if os.path.isfile(path):
            with opened(path) as file:
                return file.read(size)
    except Exception:  # Each decompressor has its own error class.
        pass
    return b""


def looks_like_dump(path: str) -> bool:
    return header.is_dump_header(start_of(path, 20))


def is_archive(path: str) -> bool:
    """Whether the file is a tar archive, or else is named as an archive and is no dump."""
    start = start_of(path, 262)
    if start.startswith(header.MAGIC):
        return False
    return start[257:] == b"ustar" or (path.endswith(_ARCHIVE_NAMES) and os.path.isfile(path))


def is_complete(path: str) -> bool:
    """Whether the driver has finished the dump. It writes the section header table last, and may compress it all."""
    from cudainfo.dump.unfinished import writer_of

    try:
        with open(path, "rb") as file:
            compression = _compression_of(file)
            # Finding the end means unpacking all of it, which is too slow to repeat while the file grows.
            if compression and writer_of(os.fstat(file.fileno())):
                return False
            data = compression.open(file) if compression else file
            table, count = struct.unpack("<40xQ12xH2x", data.read(64))
            if not count:
                data.seek(table)
                (count,) = struct.unpack("<32xQ", data.read(40))
            return bool(table and count and data.seek(0, os.SEEK_END) >= table + 64 * count)
    except Exception:  # Each decompressor has its own error class.
        return False


def _map(file: BufferedReader, path: str) -> mmap.mmap:
    if not file.peek(8):
        from cudainfo.dump.unfinished import incomplete

        raise incomplete(path, "is empty", "if the process that writes it has ended, make the dump again")
    compression = _compression_of(file)
    log.debug(__name__, "opening %s (%s)", path, compression.name if compression else "not compressed")
    if compression:
        try:
            return _map_copy(compression.open(file), path)
        except ImportError:
            remedy = f"unpack it with `{compression.name} -d` first"
            raise SourceError(f"This Python cannot unpack {path}", remedy) from None
    if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return _map_copy(file, path)


def _map_copy(stream: IO[bytes], path: str) -> mmap.mmap:
    from cudainfo.dump.unpacking import map_copy

    return map_copy(stream, path)
