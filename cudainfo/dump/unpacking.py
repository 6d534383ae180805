"""Copies a compressed or piped dump to a temporary file, a little at a time."""

from __future__ import annotations

import mmap
import os
import struct
import tempfile
from typing import IO

from cudainfo.dump import header
from cudainfo.dump.unfinished import incomplete
from cudainfo.errors import SourceError
from cudainfo.support import log
from cudainfo.support.progress import ProgressLine

_MAX_SIZE = 4 << 40
"""Twice the total memory of the largest eight-GPU machines."""
_CHUNK = 1 << 20
_ZEROS = bytes(_CHUNK)
_EXTENT = struct.Struct("<24xQQ24x")


def map_copy(stream: IO[bytes], path: str) -> mmap.mmap:
    folder = os.environ.get("TMPDIR", "the temporary folder")
    try:
        folder = tempfile.gettempdir()
        # The file has no name, so it goes away with the mapping however the process ends.
        with tempfile.TemporaryFile() as copy, ProgressLine() as progress:
            _Copier(stream, copy, path, progress).run()
            log.debug(__name__, "unpacked %d bytes of %s in %s", copy.tell(), path, folder)
            return mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        cause = f"{path} cannot be unpacked in {folder} ({error.strerror})"
        raise SourceError(cause, "set TMPDIR to a folder with room") from None


class _Copier:
    """Copies only as much as the dump's headers declare, so that a small file cannot expand without limit."""

    def __init__(self, stream: IO[bytes], copy: IO[bytes], path: str, progress: ProgressLine) -> None:
        self._stream = stream
        self._copy = copy
        self._path = path
        self._progress = progress
        self._size = 0
        self._expected = header.SIZE

    def run(self) -> None:
        start = self._read(512)
        head = header.read_header(start, self._path)
        self._write(start)
        self._copy_up_to(head.min_file_size)
        count = head.sections or _EXTENT.unpack(self._read_back(head.table, _EXTENT.size))[1]
        end = head.table + count * _EXTENT.size
        self._copy_up_to(end)
        # This read also verifies the checksum. Sections may follow the header table, though drivers write it last.
        if more := self._read(_CHUNK):
            self._write(more)
            for at in range(head.table, end, _CHUNK):
                extents = _EXTENT.iter_unpack(self._read_back(at, min(_CHUNK, end - at)))
                self._copy_up_to(max(offset + size for offset, size in extents), may_end=True)

    def _copy_up_to(self, end: int, may_end: bool = False) -> None:
        if end > _MAX_SIZE:
            raise SourceError(
                f"{self._path} claims to unpack to {end:,} bytes, and the limit is {_MAX_SIZE >> 40} TiB",
                "if it is not damaged, unpack it yourself",
            )
        self._expected = end
        while self._size < end and (chunk := self._read(min(_CHUNK, end - self._size))):
            self._write(chunk)
            self._progress.update(f"Unpacking the dump: {self._size >> 20:,} of at least {end >> 20:,} MB")
        if self._size < end and not may_end:
            raise header.cut_off(self._path, self._size, end)
        self._copy.truncate(self._size)

    def _write(self, chunk: bytes) -> None:
        # GPU memory is often mostly zeros, which take no disk space as a hole in a sparse file.
        if chunk == _ZEROS:
            self._copy.seek(_CHUNK, os.SEEK_CUR)
        else:
            self._copy.write(chunk)
        self._size += len(chunk)

    def _read_back(self, offset: int, size: int) -> bytes:
        self._copy.flush()
        return os.pread(self._copy.fileno(), size, offset)

    def _read(self, size: int) -> bytes:
        try:
            return self._stream.read(size)
        except EOFError:
            amount = f", after about {self._size >> 20:,} of at least {self._expected >> 20:,} MB"
            raise incomplete(
                self._path,
                f"is cut off in the middle of its compressed data{amount if self._size > _CHUNK else ''}, "
                "usually because a copy was interrupted or the disk filled up",
                "copy or compress it again",
            ) from None
        except Exception as error:  # Each decompressor has its own error class.
            raise SourceError(f"{self._path} cannot be unpacked ({error})", "copy or compress it again") from None
