"""Words what the host did."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from cudainfo.diagnosis.summary.host_schema import CallJson, HostFrameJson, OriginJson
from cudainfo.diagnosis.summary.schema import Summary
from cudainfo.report.sections import Paragraph
from cudainfo.support.phrases import counted, listed, ranges

_NAMED_TYPES = ("float", "double")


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
    likely = "likely " if origin.get("launch_assumption") and not captured else ""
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


def findings(summary: Summary, show_all: bool) -> list[Paragraph]:
    """For a summary without a fault."""
    found = [
        Paragraph(f"{kernel['name']}{clause}", None, list(origin_facts(kernel, False, True)) if show_all else ())
        for kernel in summary["kernels"]
        if (clause := launch_clause(kernel))
    ]
    calls = summary.get("collectives")
    for channel in calls["channels"] if calls else ():
        first = channel["called"] - len(channel["latest"]) + 1
        if calls and (running := [n for n in channel["running"] if 0 <= n - first < len(channel["latest"])]):
            call = calls["calls"][channel["latest"][running[0] - first]]
            what = f"{call['operation']} {running[0]} ({amount(call)})"
            what = f"one of its calls {listed(ranges(running))}" if running[1:] else what
            found.append(Paragraph(f"NCCL is in {what}, as rank {channel['rank']} of {channel['size']}"))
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
