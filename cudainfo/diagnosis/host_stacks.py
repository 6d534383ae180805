"""Gives the host's stacks as reports keep them, with the source of the frame that each is named by."""

from __future__ import annotations

from cudainfo.analysis import origins
from cudainfo.analysis.host.frames import HostStack, is_compiled, leading_frame, source_of
from cudainfo.model import Unavailable
from cudainfo.model.summary.host import Origin, QuotedFrame, QuotedStack
from cudainfo.support.phrases import listed


def _quoted(stack: HostStack, at: int, leads: bool) -> QuotedFrame:
    frame = stack[at]
    source, has_changed = source_of(frame) if leads else (None, False)
    place = frame.function, frame.path, frame.line, frame.location
    return QuotedFrame(*place, not frame.is_own, leads, source, is_compiled(stack, at), has_changed)


def quoted_frame(stack: HostStack | Unavailable) -> QuotedFrame | None:
    return None if isinstance(stack, Unavailable) else _quoted(stack, stack.index(leading_frame(stack)), True)


def quoted_stack(place: origins.Place) -> QuotedStack | Unavailable:
    if isinstance(place, origins.Several):
        return Unavailable(f"launches from {listed([frame.location for frame in place.places])} all match the grid")
    if isinstance(place, Unavailable):
        return place
    leading = place.index(leading_frame(place)) if place else None
    return [_quoted(place, at, at == leading) for at in range(len(place))]


def quoted_origin(origin: origins.Origin) -> Origin:
    launched, captured, assumption = origin
    return Origin(
        quoted_stack(launched), quoted_stack(captured) if captured else None, [assumption] if assumption else []
    )
