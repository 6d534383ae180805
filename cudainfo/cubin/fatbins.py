"""Replaces the cubins in an image that a program gives the driver: a cubin, or a fat binary of several."""

from __future__ import annotations

import os
import struct
import tempfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from cudainfo.cubin.elf import Elf
from cudainfo.errors import SourceError, Unavailable
from cudainfo.support import tools

_ELF_MAGIC, _FATBIN_MAGIC = b"\x7fELF", b"\x50\xed\x55\xba"
_TABLES = struct.Struct("<32xQQ6x4H")
_FATBIN = struct.Struct("<4sHHQ")
_ENTRY = struct.Struct("<HHIQIIIIQQQQ")
_CUBIN, _COMPRESSED = 2, 0xF000
_NO_CUOBJDUMP = Unavailable("NVIDIA's cuobjdump is not installed", "`pip install nvidia-cuda-cuobjdump`")


class _Entry(NamedTuple):
    kind: int
    version: int
    header_size: int
    size: int
    compressed_size: int
    options: int
    code_version: int
    architecture: int
    name: int
    flags: int
    reserved: int
    unpacked_size: int


def image_size(first_bytes: Callable[[int], bytes]) -> int | None:
    """None for PTX, which has no machine code yet."""
    if (magic := first_bytes(len(_ELF_MAGIC))) == _FATBIN_MAGIC:
        return int(sum(_FATBIN.unpack(first_bytes(_FATBIN.size))[2:]))
    if magic != _ELF_MAGIC:
        return None
    segments, sections, segment_size, segment_count, section_size, count = _TABLES.unpack(first_bytes(_TABLES.size))
    # A cubin ends with one of its two tables. With too many sections to count here, the segments' is last.
    return int(max(segments + segment_size * segment_count, sections + section_size * count))


def replaced(image: bytes, majors: Collection[int], change: Callable[[bytes], bytes | None]) -> bytes | None:
    """Changes the cubins that a GPU of those major versions may run. Returns None if `change` does for them all.

    Raises one of elf.DAMAGE, and SourceError.
    """
    if image.startswith(_ELF_MAGIC):
        return change(image) if Elf(image).sm_version // 10 in majors else None
    parts, is_changed = [], False
    for entry, whole in _entries(image):
        is_wanted = entry.kind == _CUBIN and entry.architecture // 10 in majors
        if is_wanted and (new := change(_unpacked(entry, whole))):
            new += bytes(-len(new) % 8)
            plain = entry._replace(size=len(new), compressed_size=0, flags=entry.flags & ~_COMPRESSED, unpacked_size=0)
            whole, is_changed = _ENTRY.pack(*plain) + whole[_ENTRY.size : entry.header_size] + new, True
        parts.append(whole)
    return _fatbin(b"".join(parts)) if is_changed else None


def _fatbin(entries: bytes) -> bytes:
    return _FATBIN.pack(_FATBIN_MAGIC, 1, _FATBIN.size, len(entries)) + entries


def _entries(image: bytes) -> Iterator[tuple[_Entry, bytes]]:
    at = _FATBIN.unpack_from(image)[2]
    while at < len(image):
        entry = _Entry._make(_ENTRY.unpack_from(image, at))
        if entry.header_size < _ENTRY.size:
            raise ValueError("an entry's header is too short")
        yield entry, image[at : (at := at + entry.header_size + entry.size)]


def _unpacked(entry: _Entry, whole: bytes) -> bytes:
    if not entry.flags & _COMPRESSED:
        return whole[entry.header_size :]
    found = tools.find(tools.nvidia_candidates("cuobjdump"), _NO_CUOBJDUMP)
    if isinstance(found, Unavailable):
        raise SourceError.because("", found)
    with tempfile.TemporaryDirectory(prefix="cudainfo-") as folder:
        Path(folder, "image.fatbin").write_bytes(_fatbin(whole))
        # An old one may not know a new kind of compression.
        for program in found:
            command = [os.path.abspath(program), "-xelf", "all", "image.fatbin"]
            tools.run(command, 60, folder=folder, doing="Unpacking the kernels")
            for path in Path(folder).glob("*.cubin"):
                return path.read_bytes()
    raise SourceError("cuobjdump cannot unpack it", "`pip install -U nvidia-cuda-cuobjdump`")
