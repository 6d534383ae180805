"""Evaluates C expressions in single lanes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gdb

from cudainfo.analysis.memory.value_types import shortest
from cudainfo.debugger.state.focus import FocusKeeper
from cudainfo.errors import SourceError
from cudainfo.model import Address, Focus, Unavailable, Value

_OPTIMISED_OUT = Unavailable("the value is optimized out there")
_MOST_ELEMENTS = 32


@contextmanager
def without_calls() -> Iterator[None]:
    """A call would resume the program, frozen warps and all."""
    was_allowed = gdb.parameter("may-call-functions")
    gdb.execute("set may-call-functions off")
    try:
        yield
    finally:
        gdb.execute(f"set may-call-functions {'on' if was_allowed else 'off'}")


def evaluate(keeper: FocusKeeper, expression: str, focus: Focus) -> Value | Unavailable:
    try:
        caller = keeper.selected_caller()
        innermost = keeper.visit(focus)
        (_frame_like(innermost, *caller) if caller else innermost).select()
        with without_calls():
            return _plain(gdb.parse_and_eval(expression))
    except (gdb.error, SourceError) as error:
        return _OPTIMISED_OUT if "optimized out" in str(error) else Unavailable.because_of(error)


def _frame_like(innermost: Any, level: int, function: str) -> Any:
    """A lane's frame of that function: at that level if it has one there, as the focus lane does."""
    found: list[Any] = []
    frame = innermost
    while frame is not None and not (found and frame.level() > level):
        if frame.name() == function:
            found.append(frame)
        frame = frame.older()
    return found[-1] if found else innermost


def _plain(value: Any) -> Value | Unavailable:
    if value.type.strip_typedefs().code in (gdb.TYPE_CODE_REF, gdb.TYPE_CODE_RVALUE_REF):
        value = value.referenced_value()
    value.fetch_lazy()
    kind = value.type.strip_typedefs()
    if kind.code in (gdb.TYPE_CODE_STRUCT, gdb.TYPE_CODE_ARRAY, gdb.TYPE_CODE_UNION):
        if kind.name in ("dim3", "uint3"):
            return int(value["x"]), int(value["y"]), int(value["z"])
    elif value.is_optimized_out:
        return _OPTIMISED_OUT
    if kind.code == gdb.TYPE_CODE_BOOL:
        return bool(value)
    if kind.code in (gdb.TYPE_CODE_INT, gdb.TYPE_CODE_CHAR):
        return int(value)
    if kind.code == gdb.TYPE_CODE_PTR:
        return Address(int(value))
    if kind.code == gdb.TYPE_CODE_FLT:
        return _shortest(float(value), kind.sizeof)
    return str(value.format_string(pretty_structs=False, pretty_arrays=False, max_elements=_MOST_ELEMENTS))


def _shortest(number: float, size: int) -> float:
    if math.isnan(number):
        return math.nan
    return shortest(number, "f") if size == 4 else number
