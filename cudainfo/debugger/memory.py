"""Reads global memory through cuda-gdb."""

from __future__ import annotations

import gdb

_PAGE = 4096


def read_global(address: int, size: int) -> bytes:
    """A read fails whole if any part of it does, so it goes page by page."""
    found = bytearray()
    while len(found) < size:
        start = address + len(found)
        try:
            found += bytes(gdb.cuda.read_global_memory(start, min(size - len(found), _PAGE - start % _PAGE)))
        except (RuntimeError, OverflowError):
            break
    return bytes(found)
