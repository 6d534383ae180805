"""Reads global memory, and works out addresses, through cuda-gdb."""

from __future__ import annotations

import gdb

from cudainfo.debugger.state.evaluation import without_calls
from cudainfo.errors import UsageError

_PAGE = 4096


def read_global(address: int, size: int) -> bytes:
    """Reads page by page, since a read fails entirely if any part of it does."""
    found = bytearray()
    while len(found) < size:
        start = address + len(found)
        try:
            found += bytes(gdb.cuda.read_global_memory(start, min(size - len(found), _PAGE - start % _PAGE)))
        except (RuntimeError, OverflowError):
            break
    return bytes(found)


def address_of(expression: str) -> tuple[int, bool]:
    """Returns the address and whether it is in shared memory. An array decays to a pointer, as in C."""
    try:
        with without_calls():
            value = gdb.parse_and_eval(expression)
            if value.type.strip_typedefs().code == gdb.TYPE_CODE_ARRAY and value.address is not None:
                value = value[0].address
            kind = value.type.strip_typedefs()
            if kind.code not in (gdb.TYPE_CODE_PTR, gdb.TYPE_CODE_INT):
                raise UsageError(f"{expression} is a {kind}, not an address", f"write &{expression} for its address")
            return int(value), kind.code == gdb.TYPE_CODE_PTR and "@shared" in str(kind.target())
    except gdb.error as error:
        raise UsageError(f"{expression} gives no address ({str(error).rstrip('.')})", "check it with `print`") from None
