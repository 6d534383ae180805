"""Words a summary's faults."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from cudainfo.diagnosis.summary.schema import FaultJson, FrameJson
from cudainfo.report.sections import Paragraph
from cudainfo.report.summary import host_text
from cudainfo.support.phrases import agreeing, counted, listed, numbered, spell

_MOST_FRAMES = 10
_MOST_RUNS = 4
_NEARBY = 1 << 16


def kinds_of(faults: Sequence[FaultJson]) -> list[list[FaultJson]]:
    """The same fault in several blocks is one finding. The block of which most is known comes first."""
    kinds = defaultdict(list)
    for fault in faults:
        kinds[fault["signature"]].append(fault)
    return [sorted(same, key=_gaps) for same in kinds.values()]


def _gaps(fault: FaultJson) -> list[bool]:
    return [not fault.get(key) for key in ("addresses", "likely", "cause", "block")]


def headline(fault: FaultJson) -> str:
    if fault["line"] is None and (failed := fault.get("assertion")) and failed["file"]:
        return f"{fault['exception']} in {fault['kernel']} at {failed['file'].rpartition('/')[2]}:{failed['line']}"
    if fault["line"] is None and fault["location"] and fault["function"] == fault["kernel"]:
        return f"{fault['exception']} in {fault['location']}"
    text = f"{fault['exception']} in {fault['kernel'] or 'an unknown kernel'}"
    return text + (f" at {fault['location']}" if fault["location"] else "")


def culprits(fault: FaultJson) -> str:
    if fault["block"] is None and (likely := fault.get("likely")):
        return f"likely block {spell(likely['block'])}, on SM {fault['sm']}; {fault['unavailable'].get('block')}"
    if fault["block"] is None:
        return f"on SM {fault['sm']} of device {fault['device']}; {fault['unavailable'].get('block')}"
    device = f"device {fault['device']}" if fault["device"] else ""
    parts = [device, f"block {spell(fault['block'])}", numbered("warp", fault["warps"]) if fault["warps"] else ""]
    return ", ".join(filter(None, (*parts, _threads(fault["threads"]) if fault["threads"] else "")))


def assert_message(fault: FaultJson) -> str | None:
    """As the driver prints it in a plain run, for the first thread. Dumping keeps the driver from doing so."""
    if fault.get("cause") != "failed_assertion" or not fault["block"] or not fault["threads"]:
        return None
    failed = fault.get("assertion") or {"text": "?", "file": None, "line": None, "function": None}
    file, line = failed["file"] or fault["path"] or "?", failed["line"] or fault["line"] or "?"
    block, thread = (",".join(map(str, index)) for index in (fault["block"], fault["threads"][0]))
    who = f"{failed['function'] or fault['function']}: block: [{block}], thread: [{thread}]"
    return f"{file}:{line}: {who} Assertion `{failed['text']}` failed."


def finding(same: Sequence[FaultJson], show_all: bool, is_brief: bool = False, has_stacks: bool = False) -> Paragraph:
    fault = same[0]
    facts = [
        *_cause_facts(fault),
        *_allocation_facts(fault),
        *_address_facts(fault, show_all),
        ("Culprit", culprits(fault)),
    ]
    if show_all:
        facts += [("", culprits(other)) for other in same[1:]]
    elif blocks := [spell(other["block"]) for other in same[1:] if other["block"]]:
        facts.append(("Also in", f"{agreeing(len(blocks), 'block', 'blocks')} {listed(blocks)}"))
    if not show_all and (sms := [other["sm"] for other in same[1:] if not other["block"]]):
        facts.append(("Also on", numbered("SM", sms)))
    if gone := fault["missing_blocks"]:
        names = f"{agreeing(len(gone), 'block', 'blocks')} {listed(list(map(spell, gone)))}"
        facts.append(("Missing", f"{names} of its cluster {agreeing(len(gone), 'is', 'are')} not resident"))
    if involved := [argument["text"] for argument in fault.get("arguments", ())]:
        facts.append(("Arguments", "; ".join(involved[: None if show_all else _MOST_RUNS])))
    if "line" in fault["unavailable"] and not fault.get("assertion"):
        facts.append(("Line", f"unknown, because {fault['unavailable']['line']}"))
    if fault["suspects"]:
        facts.append(("Suspect", f"{listed(fault['suspects'])}: on the warp's way, and able to reach another block"))
    if (instruction := _instruction(fault)) and not is_brief:
        facts.append(("Instruction", instruction))
    frames = list(map(_frame, fault["stack"])) if show_all else _folded(fault["stack"], 2 if is_brief else _MOST_FRAMES)
    facts += zip(("Stack", *[""] * len(frames)), frames, strict=False)
    facts += host_text.origin_facts(fault, has_stacks, show_all)
    return Paragraph(headline(fault) + host_text.launch_clause(fault), fault["command"], facts)


def _allocation_facts(fault: FaultJson) -> Iterator[tuple[str, str]]:
    if freed := host_text.leading(fault.get("freed_from")):
        yield "Freed", f"from {host_text.with_source(freed)}"
    if allocated := host_text.leading(fault.get("allocated_from")):
        yield "Allocated", f"from {host_text.with_source(allocated)}"
        if allocated["path"].endswith(".py"):
            yield "", "a caching allocator, as in PyTorch, gives that memory to later tensors too"


def _cause_facts(fault: FaultJson) -> Iterator[tuple[str, str]]:
    if text := fault.get("cause_text"):
        assumption = fault.get("cause_assumption")
        yield "Cause", f"likely {text}, if {assumption}" if assumption else text
    else:
        yield "Meaning", fault["meaning"]
    if reason := fault["unavailable"].get("assertion"):
        yield "Text", f"unknown, because {reason}"
    if message := assert_message(fault):
        yield "Message", message
    if fault["detail"]:
        yield "Driver", fault["detail"]
    if copy := fault.get("tensor_copy"):
        coordinates = ",".join("?" if number is None else str(number) for number in copy["coordinates"])
        shape = " x ".join(map(str, copy["dimensions"] or ()))
        tensor = (
            "a tensor whose map cannot be read" if copy["base"] is None else f"the {shape} tensor at {copy['base']:#x}"
        )
        yield "Copy", f"at ({coordinates}) of {tensor}"


def _folded(stack: Sequence[FrameJson], most: int) -> list[str]:
    has_own, lines = not all(frame.get("library") for frame in stack), []
    for is_library, run in groupby(stack, lambda frame: has_own and frame.get("library")):
        frames = list(run)
        if is_library and len(frames) > 1:
            lines.append(f"{frames[-1]['function']} and {counted(len(frames) - 1, 'more library frame')}")
        else:
            lines += map(_frame, frames)
    if len(lines) > most + 1:
        lines[most // 2 : -most // 2] = [f"... {len(lines) - most} more"]
    return lines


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
    elif likely := fault.get("likely"):
        lines = _uses(list(zip(likely["threads"], likely["addresses"], strict=False)), show_all)
        yield "Address", f"likely {lines[0]}, if {likely['assumption']}"
        yield from (("", line) for line in lines[1:])
    elif reason := fault["unavailable"].get("addresses"):
        if fault["candidates"]:
            yield "Address", f"the bad one cannot be picked out, because {reason}; the instruction used"
            uses = [(use["thread"], use["address"]) for use in fault["candidates"]]
            yield from (("", line) for line in _uses(uses, show_all))
        else:
            yield "Address", f"unknown, as is the thread, because {reason}"
        yield "Next", f"`{fault.get('sanitizer') or 'compute-sanitizer PROGRAM'}` stops at the bad access"
    # The cause says where the first address is.
    if show_all or not fault.get("cause") or fault.get("cause") == "misaligned":
        yield from _placed_addresses(fault, show_all)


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
