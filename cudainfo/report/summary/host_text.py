"""Words what the host did."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from cudainfo.diagnosis.summary.host_schema import (
    CallJson,
    ChannelJson,
    CollectivesJson,
    HostFrameJson,
    OriginJson,
    StreamWaitJson,
)
from cudainfo.diagnosis.summary.schema import Summary
from cudainfo.report.sections import Paragraph, at_most
from cudainfo.support.phrases import MOST_NAMED, agreeing, counted, listed, ranges

_NAMED_TYPES = ("float", "double")
_CONDITIONS = {
    "at_least": "to reach {}",
    "equal": "to equal {}",
    "any_bit": "to have a bit of {:#x} set",
    "nor": "to have a bit clear that is not in {:#x}",
}
_DEFAULT_STREAMS = {1: "the legacy stream", 2: "a thread's default stream"}


def leading(stack: Sequence[HostFrameJson] | None) -> HostFrameJson | None:
    return next((frame for frame in stack or () if frame["leads"]), None)


def place(frame: HostFrameJson) -> str:
    """As in "train.py:20 in forward"."""
    is_named = frame["function"] not in (None, "<module>")
    return f"{frame['location']} in {frame['function']}" if is_named else frame["location"]


def with_source(frame: HostFrameJson) -> str:
    return f"{place(frame)}:  {frame['source']}" if frame["source"] else place(frame)


def launch_clause(origin: OriginJson, has_source: bool = True) -> str:
    """For a kernel in a graph, the capture is the line that chose the kernel and its arguments."""
    captured, launched = leading(origin.get("captured_from")), leading(origin.get("launched_from"))
    if (frame := captured or launched) is None:
        return ""
    verb = "captured" if captured else "replayed" if origin.get("capture_problem") else "launched"
    likely = "likely " if origin.get("launch_assumption") else ""
    return f", {likely}{verb} from {with_source(frame) if has_source else place(frame)}"


def origin_facts(origin: OriginJson, has_stacks: bool, show_all: bool) -> Iterator[tuple[str, str]]:
    captured, launched = origin.get("captured_from"), origin.get("launched_from")
    if problem := origin.get("capture_problem"):
        yield "Captured", f"unknown, because {problem}"
    label = "Replayed" if captured or problem else "Launched"
    if (frame := leading(launched)) and (assumption := origin.get("launch_assumption")):
        yield label, f"likely from {place(frame)}, if {assumption}"
    elif frame and captured:
        yield label, f"from {with_source(frame)}"
    elif has_stacks and (problem := origin.get("launch_problem")):
        yield label, f"unknown, because {problem}"
    if show_all:
        for title, stack in (("Capture", captured), ("Host stack", launched)):
            yield from zip((title, *[""] * len(stack or ())), map(place, stack or ()), strict=False)


def amount(call: CallJson) -> str:
    name = call["type"] if call["type"] in _NAMED_TYPES else f"{call['type']} value"
    return counted(call["elements"], name)


def where_it_stands(summary: Summary) -> HostFrameJson | None:
    """The first thread is the main one."""
    frames = [frame for thread in summary.get("host_threads") or () if (frame := leading(thread["stack"]))]
    return next((frame for frame in frames if not frame["library"]), frames[0] if frames else None)


def _stream(handle: int) -> str:
    return _DEFAULT_STREAMS.get(handle, f"stream {handle:#x}")


def stream_wait(wait: StreamWaitJson) -> Paragraph:
    condition = _CONDITIONS.get(wait["comparison"], "to match {}").format(wait["awaited"])
    text = f"likely {_stream(wait['stream'])} waits for the word at {wait['address']:#x} {condition}"
    if wait["value"] is None:
        details = ["if that has not happened yet; the word is not in the dump, and `--full` keeps it"]
    else:
        details = [f"the word is {wait['value']}; the wait is over only if it had another value earlier"]
    if frame := wait["called_from"]:
        details.append(f"called from {with_source(frame)}")
    if streams := wait["streams_behind"]:
        details.append(
            f"{listed(list(map(_stream, streams)))} {agreeing(len(streams), 'waits', 'wait')} for an event behind it"
        )
    if kernels := wait["kernels"]:
        names = listed(list(dict.fromkeys(name or "a graph" for name in kernels)))
        details.append(f"{counted(len(kernels), 'launch', 'launches')} queued behind it: {names}")
    return Paragraph(text, None, [("", detail) for detail in details])


def _running(calls: CollectivesJson, channel: ChannelJson) -> str:
    sequence, *more = channel["running"]
    call = calls["calls"][channel["latest"][sequence - channel["called"] - 1]]
    what = f"{call['operation']} {sequence} ({amount(call)})"
    if more:
        kind = "collectives" if channel["peer"] is None else f"{call['operation']}s"
        what = f"{kind} {listed(ranges(channel['running']))}"
    if channel["peer"] is not None:
        what += f" {'to' if channel['is_sending'] else 'from'} rank {channel['peer']}"
    verb = "is in" if calls.get("running_match") == "exact" else "may be in one of" if more else "may be in"
    return f"NCCL {verb} {what}, as rank {channel['rank']} of {channel['size']}"


def findings(summary: Summary, show_all: bool) -> list[Paragraph]:
    """For a summary without a fault."""
    found = [
        Paragraph(f"{kernel['name']}{clause}", None, list(origin_facts(kernel, False, True)) if show_all else ())
        for kernel in summary["kernels"]
        if (clause := launch_clause(kernel))
    ]
    if calls := summary.get("collectives"):
        lines = [Paragraph(_running(calls, channel)) for channel in calls["channels"] if channel["running"]]
        found += at_most(lines, None if show_all else MOST_NAMED, "calls to NCCL")
    if summary["state"] == "idle" or show_all:
        for thread in summary.get("host_threads") or ():
            if (frame := leading(thread["stack"])) and (
                show_all or frame is where_it_stands(summary) or not frame["library"]
            ):
                stack = [("", place(each)) for each in thread["stack"] if show_all]
                found.append(Paragraph(f"{thread['name'] or 'A thread'} is at {with_source(frame)}", None, stack))
        if problem := summary.get("host_threads_problem"):
            found.append(Paragraph(f"Where its threads are is unknown, because {problem}."))
    return found
