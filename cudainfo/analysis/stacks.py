"""Call stacks with their inlined frames, in terms that do not depend on where the code was loaded."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from cudainfo.analysis.code import CodeMap, is_in_signature, is_own
from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.state import GpuState
from cudainfo.cubin.image import Frame
from cudainfo.cubin.names import short_name
from cudainfo.model import Unavailable
from cudainfo.model.waits import Wait


class StackFrame(NamedTuple):
    frame: Frame
    offset: int | None
    """Within the function, for code that has no line."""
    is_inlined: bool

    @property
    def function(self) -> str:
        return short_name(self.frame.symbol)

    @property
    def location(self) -> str:
        return self.frame.file_and_line or f"{self.function}+{self.offset or 0:#x}"

    def __str__(self) -> str:
        return f"{self.function}, {self.location}" if self.offset is None else self.location


def stack_at(code: CodeMap, device: int, pcs: Iterable[int]) -> list[StackFrame]:
    """Innermost first, like the PCs. The driver's own code has no symbols, and is left out."""
    stack = []
    for pc in pcs:
        location, frames = code.place(device, pc), code.frames(device, pc)
        if not isinstance(location, Unavailable) and not isinstance(frames, Unavailable):
            for depth, frame in enumerate(frames, 1):
                offset = pc - location.function.address if isinstance(frame.line, Unavailable) else None
                stack.append(StackFrame(frame, offset, depth < len(frames)))
    return stack


def signature_frames(stack: Sequence[StackFrame]) -> tuple[StackFrame, ...]:
    """The frames that signatures hash, or all if there are none. A recursion counts once, however deep it is."""
    return tuple(dict.fromkeys([entry for entry in stack if is_in_signature(entry.frame)] or stack))


def user_frames(stack: Sequence[StackFrame]) -> tuple[StackFrame, ...]:
    """The frames in the user's own code, each once. With none, those of the signature."""
    frames = signature_frames(stack)
    return tuple(entry for entry in frames if is_own(entry.frame)) or frames


def user_frame(gpu: GpuState, warp: ResidentWarp, lane: int) -> Frame | Unavailable | None:
    """The lane's innermost frame that the user wrote: at its barrier, which its PC is past, or else at its PC."""
    raw, pc = warp.raw, gpu.lane_pc(warp, lane)
    if pc is None:
        return None
    is_active = raw.active_mask >> lane & 1
    is_stopped = lane in raw.exceptions or (is_active and raw.broken)
    wait = None if is_stopped else gpu.waits.of_lane(warp, lane)
    # As in a summary, one call stack stands for all active lanes. A debugger takes half a millisecond for each.
    return gpu.code.own_frame(raw, raw.lead_lane if is_active else lane, wait.pc if isinstance(wait, Wait) else pc)


def runs(stack: Sequence[StackFrame]) -> list[tuple[StackFrame, int]]:
    """Run-length encodes a stack, for recursion."""
    return [(entry, len(list(repeats))) for entry, repeats in groupby(stack)]
