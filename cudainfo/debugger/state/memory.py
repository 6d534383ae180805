"""Reads global memory, and works out addresses, through cuda-gdb."""

from __future__ import annotations

import re
from typing import Any

import gdb

from cudainfo.analysis.memory.expressions import Pointer, Unreadable
from cudainfo.analysis.memory.value_types import TYPES, Type, declared_type
from cudainfo.debugger.state.evaluation import dereferenced, parsed, why_not, without_calls
from cudainfo.errors import SourceError, UsageError

_PAGE, _LARGEST_READ = 4096, 1 << 20


def read_global(address: int, size: int) -> bytes:
    """A read fails entirely if any part of it does, so after a failure it goes on page by page."""
    found, step = bytearray(), _LARGEST_READ
    while len(found) < size:
        start = address + len(found)
        wanted = min(size - len(found), step - start % step)
        try:
            found += bytes(gdb.cuda.read_global_memory(start, wanted))
        except (RuntimeError, OverflowError):
            if start % _PAGE + wanted <= _PAGE:
                break
            step = _PAGE
    return bytes(found)


def address_of(expression: str) -> tuple[int, bool]:
    """Returns the address, as a Pointer if it has a type, and whether it is in shared memory."""
    try:
        with without_calls(), parsed(expression) as value:
            return _pointer(dereferenced(value), expression)
    except gdb.error as error:
        if isinstance(why_not(error), Unreadable) and "corefile" in str(error):
            raise SourceError(
                f"{expression} needs memory that this dump lacks", "`cudainfo run --full` keeps it"
            ) from None
        reason = str(error).strip().rstrip(".")
        raise UsageError(f"{expression} gives no address ({reason})", "check it with `print`") from None


def _pointer(value: Any, expression: str) -> tuple[int, bool]:
    kind = value.type.strip_typedefs()
    is_array = kind.code == gdb.TYPE_CODE_ARRAY and value.address is not None
    if not is_array and kind.code not in (gdb.TYPE_CODE_PTR, gdb.TYPE_CODE_INT):
        raise UsageError(f"{expression} is a {kind}, not an address", f"write &{expression} for its address")
    if kind.code == gdb.TYPE_CODE_INT:
        return int(value), False
    pointer = Pointer(int(value.address if is_array else value))
    whole = element = kind if is_array else kind.target().strip_typedefs()
    dimensions = []
    while element.code == gdb.TYPE_CODE_ARRAY:
        dimensions.append(element.range()[1] + 1)
        element = element.target().strip_typedefs()
    pointer.type, pointer.step = _type_of(element), kind.target().sizeof
    # The size of an `extern __shared__` array is not declared.
    if is_array and kind.sizeof:
        pointer.size, pointer.dimensions = kind.sizeof, tuple(dimensions)
    # The last qualifier is the element's own, where the elements are pointers.
    space = "".join(re.findall(r"@\w+", str(value[0].type if is_array else kind.target()).rpartition("*")[2])[-1:])
    if space in ("@local", "@constant", "@parameter") and whole.sizeof:
        with gdb.with_parameter("max-value-size", None), gdb.with_parameter("language", "c++"):
            data = gdb.parse_and_eval(f"*({space} unsigned char(*)[{whole.sizeof}]){int(pointer)}")
            data.fetch_lazy()
            pointer.size, pointer.contents = whole.sizeof, bytes(int(data[at]) for at in range(whole.sizeof))
    return pointer, space == "@shared"


def _type_of(element: Any) -> Type | None:
    return TYPES["pointer"] if element.code == gdb.TYPE_CODE_PTR else declared_type(element.name or "")
