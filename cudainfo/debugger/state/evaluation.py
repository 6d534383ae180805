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
_MAX_ELEMENTS = 32


@contextmanager
def without_calls() -> Iterator[None]:
    """Forbids function calls in expressions, since a call would resume the program, frozen warps included."""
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
        (_matching_frame(innermost, *caller) if caller else innermost).select()
        with without_calls():
            return _to_python(gdb.parse_and_eval(expression))
    except (gdb.error, SourceError) as error:
        return _OPTIMISED_OUT if "optimized out" in str(error) else Unavailable.because_of(error)


def _matching_frame(innermost: Any, level: int, function: str) -> Any:
    """Returns the lane's frame of `function`, preferably at `level` as in the focus lane; else its innermost frame."""
    found: list[Any] = []
    frame = innermost
    while frame is not None and not (found and frame.level() > level):
        if frame.name() == function:
            found.append(frame)
        frame = frame.older()
    return found[-1] if found else innermost


def _to_python(value: Any) -> Value | Unavailable:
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
        number = float(value)
        return math.nan if math.isnan(number) else shortest(number, "f") if kind.sizeof == 4 else number
    return str(value.format_string(pretty_structs=False, pretty_arrays=False, max_elements=_MAX_ELEMENTS))
