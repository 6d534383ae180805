"""Words a summary's faults."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from cudainfo.diagnosis.summary.schema import FaultJson, FrameJson
from cudainfo.report.sections import Paragraph
from cudainfo.support.phrases import agreeing, counted, listed, numbered, spell

_MOST_FRAMES = 10
_MOST_RUNS = 4
_NEARBY = 1 << 16


def kinds_of(faults: Sequence[FaultJson]) -> list[list[FaultJson]]:
    """The same fault in several blocks is one finding. The block of which most is known comes first."""
    kinds = defaultdict(list)
    for fault in faults:
        kinds[fault["signature"]].append(fault)
    return [sorted(same, key=lambda f: (f["addresses"] is None, f["block"] is None)) for same in kinds.values()]


def headline(fault: FaultJson) -> str:
    if fault["line"] is None and fault["location"] and fault["function"] == fault["kernel"]:
        return f"{fault['exception']} in {fault['location']}"
    text = f"{fault['exception']} in {fault['kernel'] or 'an unknown kernel'}"
    return text + (f" at {fault['location']}" if fault["location"] else "")


def culprits(fault: FaultJson) -> str:
    if fault["block"] is None:
        return f"on SM {fault['sm']} of device {fault['device']}; {fault['unavailable'].get('block')}"
    device = f"device {fault['device']}" if fault["device"] else ""
    parts = [device, f"block {spell(fault['block'])}", numbered("warp", fault["warps"]) if fault["warps"] else ""]
    return ", ".join(filter(None, (*parts, _threads(fault["threads"]) if fault["threads"] else "")))


def finding(same: Sequence[FaultJson], show_all: bool) -> Paragraph:
    fault = same[0]
    facts = [("Meaning", fault["meaning"])]
    if fault["detail"]:
        facts.append(("Driver", fault["detail"]))
    facts.append(("Culprit", culprits(fault)))
    if show_all:
        facts += [("", culprits(other)) for other in same[1:]]
    elif len(same) > 1:
        names = [spell(other["block"]) if other["block"] else f"one on SM {other['sm']}" for other in same[1:]]
        facts.append(("Also in", f"{agreeing(len(names), 'block', 'blocks')} {listed(names)}"))
    if gone := fault["missing_blocks"]:
        blocks = f"{agreeing(len(gone), 'block', 'blocks')} {listed(list(map(spell, gone)))}"
        facts.append(("Missing", f"{blocks} of its cluster {agreeing(len(gone), 'is', 'are')} not resident"))
    facts += _address_facts(fault, show_all)
    if "line" in fault["unavailable"]:
        facts.append(("Line", f"unknown, because {fault['unavailable']['line']}"))
    if fault["suspects"]:
        facts.append(("Suspect", f"{listed(fault['suspects'])}: on the warp's way, and able to reach another block"))
    if instruction := _instruction(fault):
        facts.append(("Instruction", instruction))
    frames = list(map(_frame, fault["stack"]))
    if len(frames) > _MOST_FRAMES and not show_all:
        frames[_MOST_FRAMES // 2 : -_MOST_FRAMES // 2] = [f"... {len(frames) - _MOST_FRAMES} more"]
    facts += zip(("Stack", *[""] * len(frames)), frames, strict=False)
    return Paragraph(headline(fault), fault["command"], facts)


def _threads(threads: Sequence[Sequence[int]]) -> str:
    if len(threads) <= 3:
        return f"{agreeing(len(threads), 'thread', 'threads')} {listed(list(map(spell, threads)))}"
    is_row = all(list(thread) == [threads[0][0] + at, *threads[0][1:]] for at, thread in enumerate(threads))
    first, last = spell(threads[0]), spell(threads[-1])
    return f"{len(threads)} threads " + (f"from {first} to {last}" if is_row else f"between {first} and {last}")


def _address_facts(fault: FaultJson, show_all: bool) -> Iterator[tuple[str, str]]:
    if fault["addresses"] and fault["threads"]:
        lines = _uses(list(zip(fault["threads"], fault["addresses"], strict=False)), show_all)
        yield "Address", f"{lines[0]}: {fault['address_problem']}"
        yield from (("", line) for line in lines[1:])
        if fault["unjudged"]:
            yield "", f"{counted(fault['unjudged'], 'other thread')} may have used a bad one too"
        yield from _placed_addresses(fault, show_all)
    elif reason := fault["unavailable"].get("addresses"):
        if fault["candidates"]:
            yield "Address", f"the bad one cannot be picked out, because {reason}; the instruction used"
            uses = [(use["thread"], use["address"]) for use in fault["candidates"]]
            yield from (("", line) for line in _uses(uses, show_all))
            yield from _placed_addresses(fault, show_all)
        else:
            yield "Address", f"cannot be known, nor can the thread, because {reason}"
        stepping = f", or in cuda-gdb with `autostep {fault['location']}`" if fault["line"] else ""
        yield "Next", f"for a precise stop, run it under `compute-sanitizer`{stepping}"


def _placed_addresses(fault: FaultJson, show_all: bool) -> Iterator[tuple[str, str]]:
    for at, place in enumerate(fault.get("whereabouts", [])[: None if show_all else _MOST_RUNS]):
        yield "" if at else "Where", f"{place['address']:#x} is {place['text']}"


def _uses(uses: list[tuple[list[int], int]], show_all: bool) -> list[str]:
    """Addresses that lie close together share a line."""
    runs: list[list[tuple[list[int], int]]] = []
    for use in sorted(uses, key=lambda use: use[1]):
        if runs and use[1] - runs[-1][-1][1] < _NEARBY and not show_all:
            runs[-1].append(use)
        else:
            runs.append([use])
    lines = []
    for run in sorted(runs, key=len):
        low, high = run[0][1], run[-1][1]
        threads = sorted((thread for thread, _ in run), key=lambda thread: thread[::-1])
        lines.append(f"{low:#x}" + (f" to {high:#x}" if high != low else "") + f" by {_threads(threads)}")
    if len(lines) > _MOST_RUNS and not show_all:
        lines[_MOST_RUNS - 1 :] = [f"and {len(lines) - _MOST_RUNS + 1} more places; --all shows them"]
    return lines


def _instruction(fault: FaultJson) -> str | None:
    text, access = fault["instruction"], fault["access"]
    if text:
        return f"{text}  ({access})" if access else text
    reason = fault["unavailable"].get("instruction")
    return "; ".join(filter(None, (access, reason and f"no text, because {reason}"))) or None


def _frame(frame: FrameJson) -> str:
    text = frame["location"] if frame["line"] is None else f"{frame['function']}, {frame['location']}"
    text += " (inlined)" if frame["inlined"] else ""
    return f"{text} ({frame['repeats']} times)" if frame["repeats"] > 1 else text
