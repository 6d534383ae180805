"""Evaluates C expressions in single lanes."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

import gdb

from cudainfo.analysis.code import is_own_source
from cudainfo.analysis.memory.expressions import SCOPE, USER_FRAME, Expression, FrameChoice, Scope, Unreadable
from cudainfo.analysis.memory.value_types import HEX, TYPES, Type, split_form
from cudainfo.cubin.names import shorten
from cudainfo.debugger.state.focus import FocusKeeper
from cudainfo.errors import SourceError
from cudainfo.model import Address, Focus, Place, Unavailable, Value

_OPTIMISED_OUT = Unavailable("the value is optimized out there")
_MAX_ELEMENTS, _MOST_REMEMBERED = 32, 1024
_UNREADABLE = r"(Cannot access memory at|[Gg]lobal memory) address (0x\w+)|is not available in this corefile"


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
        innermost, frame = _frames_for(keeper, expression, focus)
        if expression == SCOPE:
            return _scope(frame or _user_frame(innermost))
        (frame or innermost).select()
        form, text = split_form(expression)
        with without_calls(), parsed(text, may_leave_frame=_choice_of(expression) is None) as value:
            return _in_form(value, form)
    except (gdb.error, SourceError) as error:
        return why_not(error)


def place_of(keeper: FocusKeeper, expression: str, focus: Focus) -> Place | None:
    """Knows the variables that are in registers, a kernel's arguments, and the names that the PC has no value for."""
    form, name = split_form(expression)
    if not re.fullmatch(r"[A-Za-z_]\w*|\$R\d+", name):
        return None
    here = evaluate(keeper, expression, focus)
    same, is_in_kernel = Place((), lambda _: here), False
    with suppress(gdb.error, SourceError):
        # Outside a kernel's own code, the calls decide which frame is meant, and the PC does not tell those.
        is_in_kernel = sum(frame.type() != gdb.INLINE_FRAME for frame in _frames(keeper.visit(focus))) == 1
        innermost, frame = _frames_for(keeper, expression, focus)
        (frame or innermost).select()
        with parsed(name, may_leave_frame=_choice_of(expression) is None) as value:
            is_chosen = _choice_of(expression) is not None or keeper.selected_caller()
            if not is_in_kernel and (is_chosen or gdb.selected_frame() != innermost):
                return None
            if here is _OPTIMISED_OUT:
                return same
            kind, where = value.type, name if name.startswith("$") else _where(name)
        if kind.strip_typedefs().code in (gdb.TYPE_CODE_REF, gdb.TYPE_CODE_RVALUE_REF):
            return None
        if re.fullmatch(r"\$R\d+(/\$R\d+)*", where) and kind.sizeof <= 4 * where.count("$"):
            value_of = lru_cache(_MOST_REMEMBERED)(lambda data: _in_form(gdb.Value(data[: kind.sizeof], kind), form))
            return Place(tuple(map(int, re.findall(r"\d+", where))), value_of)
        return same if re.search(r"@parameter [^*@]*\*$", where) else None
    return same if is_in_kernel and isinstance(here, Unavailable) and not isinstance(here, Unreadable) else None


def _where(name: str) -> str:
    """A variable's registers, such as $R4/$R5, or else the type of its address. Only an error names the registers."""
    try:
        return str(gdb.parse_and_eval(f"&{name}").type)
    except gdb.error as error:
        return str(error).rpartition("is in register ")[2]


def _choice_of(expression: str) -> FrameChoice:
    return expression.frame if isinstance(expression, Expression) else None


def _frames_for(keeper: FocusKeeper, expression: str, focus: Focus) -> tuple[Any, Any]:
    """Moves to the lane. Returns its innermost frame, and the one that the user has chosen, if any."""
    caller, choice = keeper.selected_caller(), _choice_of(expression)
    innermost = keeper.visit(focus)
    if choice is not None:
        return innermost, _chosen_frame(innermost, choice)
    return innermost, caller and _matching_frame(innermost, *caller)


def _in_form(value: Any, form: Type | None) -> Value | Unavailable:
    return _reinterpreted(value, form) if form else _to_python(value)


def why_not(error: Exception) -> Unavailable:
    if "optimized out" in str(error):
        return _OPTIMISED_OUT
    if match := re.search(_UNREADABLE, str(error)):
        return Unreadable(str(error).strip().rstrip("."), int(match[2], 16) if match[2] else None)
    return Unavailable.because_of(error)


@contextmanager
def parsed(expression: str, may_leave_frame: bool = True) -> Iterator[Any]:
    """Evaluates in the selected frame or, if that is the innermost and lacks a name, in the user's frame."""
    try:
        value = gdb.parse_and_eval(expression)
    except gdb.error as error:
        if not (may_leave_frame and str(error).startswith("No symbol") and gdb.selected_inferior().connection):
            raise
        selected = gdb.selected_frame()
        if selected.level() or (own := _user_frame(selected)) == selected:
            raise
    else:
        yield value
        return
    own.select()
    try:
        yield gdb.parse_and_eval(expression)
    finally:
        selected.select()


def _frames(frame: Any) -> Iterator[Any]:
    while frame is not None:
        yield frame
        frame = frame.older()


def _user_frame(innermost: Any) -> Any:
    tables = ((frame, frame.find_sal().symtab) for frame in _frames(innermost))
    return next((frame for frame, table in tables if table and is_own_source(table.filename)), innermost)


def _chosen_frame(innermost: Any, choice: FrameChoice) -> Any:
    if choice == USER_FRAME:
        return _user_frame(innermost)
    if isinstance(choice, tuple):
        found, lack = _matching_frame(innermost, *choice), f"is not in {shorten(choice[1])}"
    elif isinstance(choice, int):
        found, lack = next((f for f in _frames(innermost) if f.level() == choice), None), f"has no frame {choice}"
    else:
        named = (f for f in _frames(innermost) if f"::{shorten(f.name() or '')}".endswith(f"::{shorten(choice or '')}"))
        found, lack = next(named, None), f"is not in {choice}"
    if found is None:
        raise SourceError(f"the thread {lack}")
    return found


def _matching_frame(innermost: Any, level: int, function: str) -> Any:
    """Returns the lane's frame of `function`, preferably at `level` as in the focus lane, or None."""
    found = None
    for frame in _frames(innermost):
        if found and frame.level() > level:
            break
        if frame.name() == function:
            found = frame
    return found


def _scope(frame: Any) -> Scope:
    symbols: dict[str, Any] = {}
    try:
        block = frame.block()
    except RuntimeError:  # The code has no debug information.
        block = None
    while block is not None and not (block.is_static or block.is_global):
        # An inner block's variable hides an outer one.
        symbols = {symbol.name: symbol for symbol in block if symbol.is_variable or symbol.is_argument} | symbols
        block = None if block.function else block.superblock
    names = sorted(filter(str.isidentifier, symbols), key=lambda name: (symbols[name].is_argument, symbols[name].line))
    scope = Scope(frame.name() or "")
    scope.level = frame.level()
    scope.arrays = [name for name in names if symbols[name].type.strip_typedefs().code == gdb.TYPE_CODE_ARRAY]
    scope.variables = [name for name in names if name not in scope.arrays]
    return scope


def dereferenced(value: Any) -> Any:
    is_reference = value.type.strip_typedefs().code in (gdb.TYPE_CODE_REF, gdb.TYPE_CODE_RVALUE_REF)
    return value.referenced_value() if is_reference else value


def _reinterpreted(value: Any, form: Type) -> Value | Unavailable:
    """A value that is wider than the form gives its low bytes, as a register that holds a half does."""
    value = dereferenced(value)
    value.fetch_lazy()
    size = value.type.sizeof
    if value.is_optimized_out:
        return _OPTIMISED_OUT
    if size > 8 or not size:
        return Unavailable(f"the value has {size} bytes, and only those of 1 to 8 can be shown in another form")
    # gdb's z format gives the bits of a scalar, floats included.
    if value.type.strip_typedefs().code in (gdb.TYPE_CODE_STRUCT, gdb.TYPE_CODE_ARRAY, gdb.TYPE_CODE_UNION):
        value = value.cast(gdb.lookup_type("unsigned char").array(size - 1))
        bits = int.from_bytes(bytes(int(value[at]) for at in range(size)), "little")
    else:
        bits = int(value.format_string(format="z"), 16)
    if form.name == HEX:
        return Address(bits)
    if size < form.size:
        return Unavailable(f"the value has {size} bytes, and a {form.name} needs {form.size}")
    (number,) = form.values(struct.pack("<Q", bits)[: form.size])
    return math.nan if math.isnan(number) else number


def _to_python(value: Any) -> Value | Unavailable:
    value = dereferenced(value)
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
        name = {2: "bfloat16" if "bf" in str(kind) else "half", 4: "float"}.get(kind.sizeof, "double")
        return math.nan if math.isnan(number) else TYPES[name].typed(number)
    return str(value.format_string(pretty_structs=False, pretty_arrays=False, max_elements=_MAX_ELEMENTS))
