"""Words what the host did."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from cudainfo.model import Unavailable, known
from cudainfo.model.collectives import Match
from cudainfo.model.summary import Summary
from cudainfo.model.summary.host import (
    BlockedStream,
    ChannelCalls,
    Collectives,
    NcclCall,
    Origin,
    QuotedFrame,
    leading,
)
from cudainfo.model.waits import Comparison
from cudainfo.report.sections import Paragraph, at_most
from cudainfo.report.summary.assumptions import graded
from cudainfo.support.phrases import MOST_NAMED, agreeing, counted, listed, ordinal, ranges

_NAMED_TYPES = ("float", "double")
_DEFAULT_STREAMS = {1: "the legacy stream", 2: "a thread's default stream"}


def place(frame: QuotedFrame) -> str:
    """As in "train.py:20 in forward"."""
    is_named = frame.function not in (None, "<module>")
    named = f"{frame.location} in {frame.function}" if is_named else frame.location
    return f"{named} (or a later line; torch.compile does not keep which)" if frame.compiled else named


def with_source(frame: QuotedFrame, times: int | None = None) -> str:
    """`times` counts the launches from there."""
    where = place(frame) + (f", for the {ordinal(times)} time" if times and times > 1 else "")
    if frame.has_changed:
        return f"{where} (not quoted, as the file has changed)"
    return f"{where}:  {frame.source}" if frame.source else where


def launch_clause(origin: Origin, has_source: bool = True, times: int | None = None) -> str:
    """For a kernel in a graph, the capture is the line that chose the kernel and its arguments."""
    captured, launched = leading(origin.captured_from), leading(origin.launched_from)
    if (frame := captured or launched) is None:
        return ""
    if frame.compiled and (lines := known(origin.made_from)):
        return f", {'likely ' if origin.made_from_assumptions else ''}made from {_locations(lines)}"
    verb = "captured" if captured else "replayed" if isinstance(origin.captured_from, Unavailable) else "launched"
    likely = "likely " if origin.launch_assumptions else ""
    return f", {likely}{verb} from {with_source(frame, times) if has_source else place(frame)}"


def origin_facts(origin: Origin, has_stacks: bool, show_all: bool) -> Iterator[tuple[str, str]]:
    launched, captured, assumptions = origin[:3]
    if isinstance(captured, Unavailable):
        yield "Captured", f"unknown, because {captured.reason}"
    label, frame = "Replayed" if captured else "Launched", leading(launched)
    if frame and assumptions:
        yield label, graded(f"from {place(frame)}", assumptions)
    elif frame and known(captured):
        yield label, f"from {with_source(frame)}"
    elif has_stacks and isinstance(launched, Unavailable):
        yield label, f"unknown, because {launched.reason}"
    yield from _framework_facts(origin)
    stacks = ("Capture", captured), ("Host stack", launched), ("Forward stack", origin.forward_from)
    for title, stack in stacks if show_all else ():
        yield from (("" if at else title, place(each)) for at, each in enumerate(known(stack) or ()))


def _locations(frames: Sequence[QuotedFrame]) -> str:
    return listed([frame.location for frame in frames])


def _framework_facts(origin: Origin) -> Iterator[tuple[str, str]]:
    """These rest on the launch, so they are likely where that is."""
    likely = "likely " if origin.launch_assumptions else ""
    named = leading(origin.captured_from or origin.launched_from)
    if (frame := leading(origin.backward_from)) and frame != named:
        yield "Backward", f"{likely}called from {with_source(frame)}"
    if frame := leading(origin.forward_from):
        is_likely = likely or (origin.made_from_assumptions and frame in (known(origin.made_from) or ()))
        yield "Forward", f"{'likely ' if is_likely else ''}the gradient of {with_source(frame)}"
    if settings := known(origin.configuration):
        yield "Config", likely + ", ".join(f"{name}={value}" for name, value in settings)
    if lines := known(origin.made_from):
        texts = [with_source(line) for line in lines]
        if origin.made_from_assumptions:
            texts.insert(0, graded("these lines", origin.made_from_assumptions))
        yield from (("" if at else "Made from", text) for at, text in enumerate(texts))
    elif origin.source_nodes:
        yield "Made from", f"the values {listed(origin.source_nodes)}"
    unknown = {"Forward": origin.forward_from, "Config": origin.configuration, "Lines": origin.made_from}
    yield from (
        (label, f"unknown, because {why.reason}") for label, why in unknown.items() if isinstance(why, Unavailable)
    )


def amount(call: NcclCall) -> str:
    name = call.type if call.type in _NAMED_TYPES else f"{call.type} value"
    return counted(call.elements, name)


def stream_name(handle: int) -> str:
    return _DEFAULT_STREAMS.get(handle, f"stream {handle:#x}")


def _condition(wait: BlockedStream) -> str:
    match wait.comparison:
        case Comparison.AT_LEAST:
            return f"to reach {wait.awaited}"
        case Comparison.EQUAL:
            return f"to equal {wait.awaited}"
        case Comparison.ANY_BIT:
            return f"to have a bit of {wait.awaited:#x} set"
        case Comparison.NOR:
            return f"to have a bit clear that is not in {wait.awaited:#x}"


def stream_wait(wait: BlockedStream) -> Paragraph:
    text = f"likely {stream_name(wait.stream)} waits for the word at {wait.address:#x} {_condition(wait)}"
    if wait.value is None:
        details = ["if that has not happened yet; the word is not in the dump, and `--full` keeps it"]
    else:
        details = [f"the word is {wait.value}; the wait is over only if it had another value earlier"]
    if wait.is_by_nccl:
        details.append("NCCL made this wait, for a collective that has no kernel")
    if frame := wait.called_from:
        details.append(f"called from {with_source(frame)}")
    if streams := wait.streams_behind:
        names = listed(list(map(stream_name, streams)))
        details.append(f"{names} {agreeing(len(streams), 'waits', 'wait')} for an event behind it")
    if kernels := wait.kernels:
        names = listed(list(dict.fromkeys(name or "a graph" for name in kernels)))
        details.append(f"{counted(len(kernels), 'launch', 'launches')} queued behind it: {names}")
    return Paragraph(text, None, [("", detail) for detail in details])


def _running(calls: Collectives, channel: ChannelCalls) -> str:
    sequence, *more = channel.running
    call = calls.calls.at(channel.latest[sequence - channel.called - 1])
    what = f"{call.operation} {sequence} ({amount(call)})"
    if more:
        kind = "collectives" if channel.peer is None else f"{call.operation}s"
        what = f"{kind} {listed(ranges(channel.running))}"
    if channel.peer is not None:
        what += f" {'to' if channel.is_sending else 'from'} rank {channel.peer}"
    verb = "is in" if calls.running_match is Match.EXACT else "may be in one of" if more else "may be in"
    return f"NCCL {verb} {what}, as rank {channel.rank} of {channel.size}"


def findings(summary: Summary, show_all: bool) -> list[Paragraph]:
    """For a summary without a fault."""
    facts = partial(origin_facts, has_stacks=False, show_all=True) if show_all else _framework_facts
    found = [
        Paragraph(f"{kernel.name}{clause}", None, list(facts(kernel.origin)))
        for kernel in summary.kernels
        if (clause := launch_clause(kernel.origin))
    ]
    if calls := summary.host.collectives:
        lines = [Paragraph(_running(calls, channel)) for channel in calls.channels if channel.running]
        found += at_most(lines, None if show_all else MOST_NAMED, "calls to NCCL")
    return found
