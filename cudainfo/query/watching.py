"""Decides which expressions a command evaluates and in which frame."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from cudainfo.analysis.coordinates import Coordinates, find_lane
from cudainfo.analysis.memory.expressions import SCOPE, USER_FRAME, Expression, FrameChoice, Scope
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.properties import debug_info
from cudainfo.errors import SourceError, UsageError
from cudainfo.model import Control, Unavailable

_GDB_FORMS = {"/x": "hex", "/f": "float"}
_VARIABLE = r"(?<![$.\w])(?!(hex|as_\w+|threadIdx|block(Idx|Dim)|gridDim|unsigned|int|long|float|double)\b)[A-Za-z_]"
_FOR_TRITON = (
    "`cudainfo arguments` has a Triton kernel's arguments, and from Triton 3.6 on "
    "LLVM_EXTRACT_DI_LOCAL_VARIABLES=1 keeps some variables"
)


def prepared(
    typed: Sequence[str],
    read: Callable[[], Snapshot],
    control: Control | None,
    place: Coordinates,
    frame: int | str | None = None,
    form: str | None = None,
) -> tuple[list[str], list[str]]:
    """Returns the expressions, which are the frame's variables if none is typed, and notes."""
    if control is None:
        raise UsageError("Only cuda-gdb can evaluate expressions", "open the dump there with `target cudacore FILE`")
    if typed and typed[0] in _GDB_FORMS:
        form, typed = _GDB_FORMS[typed[0]], typed[1:]
    choice: FrameChoice = int(frame) if isinstance(frame, str) and frame.strip().isdecimal() else frame
    notes: list[str] = []
    if not typed or isinstance(choice, int):
        # A frame's number holds for one thread. The others are evaluated in their frame of the same function.
        scope = _scope(read(), control, place, choice)
        if choice != USER_FRAME and (scope.level or choice is not None):
            choice = scope.level, str(scope)
        if not typed:
            typed, notes = _variables(scope, read().triton_in_focus is not None)
    if re.search(_VARIABLE, " ".join(typed)) and (cubin := read().triton_in_focus) and debug_info(cubin) != "Full":
        notes.append(f"{_FOR_TRITON}.")
    if form:
        typed = [f"hex({text})" if form == "hex" else f"as_{form}({text})" for text in typed]
    return [Expression.in_frame(text, choice) for text in typed], notes


def _scope(gpu: Snapshot, control: Control, place: Coordinates, choice: FrameChoice) -> Scope:
    if not gpu.warps:
        raise SourceError("No kernel is running on the GPU at this stop", "break inside one first")
    warp, lane = find_lane(gpu, place)
    focus = gpu.focus if gpu.focus and not place.are_given else warp.focus_on(lane)
    scope = control.evaluate(Expression.in_frame(SCOPE, choice), focus)
    if isinstance(scope, Unavailable):
        raise UsageError(f"That frame cannot be used, since {scope.reason}", "`backtrace` lists the frames")
    assert isinstance(scope, Scope)
    return scope


def _variables(scope: Scope, is_tritons: bool) -> tuple[list[str], list[str]]:
    from cudainfo.cubin.names import shorten

    function = shorten(scope) or "the frame"
    if not scope.variables:
        remedy = "build with -G, or name registers, as in `cudainfo watch $R2`"
        if is_tritons:
            remedy = _FOR_TRITON
        if scope.arrays:
            remedy = f"`cudainfo memory {scope.arrays[0]}` shows an array"
        raise SourceError(f"cuda-gdb knows no variables to watch in {function}", remedy)
    notes = [f"These are the variables of {function}, in frame {scope.level}."] if scope.level else []
    if scope.arrays:
        notes.append(f"Arrays are left out; `cudainfo memory NAME` shows one: {', '.join(scope.arrays)}.")
    return scope.variables, notes
