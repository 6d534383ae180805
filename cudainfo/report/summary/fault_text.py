"""Words a summary's faults."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from cudainfo.model import Dim3, Unavailable, known
from cudainfo.model.summary.faults import Assertion, Cause, CauseKind, FailedThreads, Fault, TensorCopy, ThreadAddress
from cudainfo.model.summary.host import leading
from cudainfo.model.summary.parts import CodeFrame
from cudainfo.report.sections import Paragraph
from cudainfo.report.summary import failures, host_text, nans, running_tests
from cudainfo.report.summary.assumptions import graded
from cudainfo.report.summary.bad_values import value_facts, variables_clause
from cudainfo.report.summary.causes import argument_text, cause_text, flaw_text
from cudainfo.report.summary.exception_help import meaning
from cudainfo.support.phrases import agreeing, counted, listed, numbered, spell

_Facts = Iterator[tuple[str, str]]
_MOST_FRAMES = 10
_MOST_RUNS = 4
_NEARBY = 1 << 16


def headline(fault: Fault) -> str:
    if fault.nan:
        return nans.headline(fault, fault.nan)
    top, failed, has_line = next(iter(fault.own_frames), None), known(fault.assertion), isinstance(fault.line, int)
    if not has_line and failed and failed.file:
        return f"{fault.exception} in {fault.kernel} at {failed.file.rpartition('/')[2]}:{failed.line}"
    if not has_line and top and top.function == fault.kernel:
        return f"{fault.exception} in {top.location}"
    return f"{fault.exception} in {fault.kernel or 'an unknown kernel'}" + (f" at {top.location}" if top else "")


def culprits(fault: Fault) -> str:
    if fault.nan:
        return nans.wrote(fault.nan)
    if (block := known(fault.block)) is None:
        why = f"; {fault.block.reason}" if isinstance(fault.block, Unavailable) else ""
        if fault.likely:
            return f"likely block {spell(fault.likely.block)}, on SM {fault.sm}{why}"
        return f"on SM {fault.sm} of device {fault.device}{why}"
    device, threads = f"device {fault.device}" if fault.device else "", known(fault.threads)
    parts = [device, f"block {spell(block)}", numbered("warp", fault.warps) if fault.warps else ""]
    return ", ".join(filter(None, (*parts, _threads(threads) if threads else "")))


def assert_message(fault: Fault) -> str | None:
    """As the driver prints it in a plain run, for the first thread. Dumping keeps the driver from doing so."""
    block, threads, top = known(fault.block), known(fault.threads), next(iter(fault.own_frames), None)
    if not (fault.cause and fault.cause.kind is CauseKind.FAILED_ASSERTION and block and threads):
        return None
    failed = known(fault.assertion) or Assertion("?", None, None, None)
    file, line = failed.file or (top and top.path) or "?", failed.line or known(fault.line) or "?"
    who = f"block: [{spell(block)[1:-1]}], thread: [{spell(threads[0])[1:-1]}]"
    return (
        f"{file}:{line}: {failed.function or (top.function if top else '?')}: {who} Assertion `{failed.text}` failed."
    )


def sanitizer_command(fault: Fault) -> str | None:
    """For an address that stays unknown. `kns` selects the kernels whose mangled name holds a word."""
    if fault.likely or not isinstance(fault.addresses, Unavailable):
        return None
    words = re.findall(r"\w+", fault.kernel or "")
    return f"compute-sanitizer {f'--kernel-name kns={words[-1]} ' if words else ''}PROGRAM"


def finding(same: Sequence[Fault], show_all: bool, is_brief: bool, has_stacks: bool) -> Paragraph:
    fault = same[0]
    if fault.nan:
        facts = [*running_tests.facts(fault.test), *nans.tensor_facts(fault.nan, show_all), *_cause_facts(fault)]
        facts += (
            *host_text.origin_facts(fault.origin, has_stacks or not fault.kernel, show_all),
            *nans.closing_facts(fault.nan),
        )
        clause = host_text.launch_clause(fault.origin, times=fault.nan.times)
        return Paragraph(headline(fault) + clause, None, facts, fault.rows)
    facts = [
        *running_tests.facts(fault.test),
        *_cause_facts(fault),
        *(_allocation_facts(fault.cause) if fault.cause else ()),
        *_address_facts(fault, show_all),
        *_culprit_facts(same, show_all),
        *_code_facts(fault, show_all, is_brief),
        *host_text.origin_facts(fault.origin, has_stacks, show_all),
    ]
    return Paragraph(headline(fault) + host_text.launch_clause(fault.origin), None, facts, fault.rows)


def _culprit_facts(same: Sequence[Fault], show_all: bool) -> _Facts:
    fault, *others = same
    yield from _failed_facts(fault.failed) if fault.failed else ()
    yield "Culprit", culprits(fault)
    if show_all:
        yield from (("", culprits(other)) for other in others)
    if not show_all and (blocks := [block for other in others if (block := known(other.block))]):
        yield "Also in", _blocks(blocks)
    if not show_all and (sms := [other.sm for other in others if not known(other.block)]):
        yield "Also on", numbered("SM", sms)
    if gone := fault.missing_blocks:
        yield "Missing", f"{_blocks(gone)} of its cluster {agreeing(len(gone), 'is', 'are')} not resident"


def _blocks(blocks: Sequence[Dim3]) -> str:
    return f"{agreeing(len(blocks), 'block', 'blocks')} {listed(list(map(spell, blocks)))}"


def _code_facts(fault: Fault, show_all: bool, is_brief: bool) -> _Facts:
    if fault.arguments:
        yield "Arguments", "; ".join(map(argument_text, fault.arguments[: None if show_all else _MOST_RUNS]))
    if isinstance(fault.line, Unavailable) and not known(fault.assertion):
        yield "Line", f"unknown, because {fault.line.reason}"
    if fault.suspects:
        yield "Suspect", f"{listed(fault.suspects)}: on the warp's way, and able to reach another block"
    if (instruction := _instruction(fault)) and not is_brief:
        yield "Instruction", instruction
    frames = list(map(_frame, fault.stack)) if show_all else _folded(fault.stack, 2 if is_brief else _MOST_FRAMES)
    yield from (("" if at else "Stack", frame) for at, frame in enumerate(frames))


def _allocation_facts(cause: Cause) -> _Facts:
    if cause.failed_allocation:
        yield from failures.behind_null(cause.failed_allocation)
    if freed := leading(cause.freed_from):
        yield "Freed", f"from {host_text.with_source(freed)}"
    if allocated := leading(cause.allocated_from):
        yield "Allocated", f"from {host_text.with_source(allocated)}"
        if allocated.path.endswith(".py") and not (cause.allocation and cause.allocation.tensor):
            yield "", "a caching allocator, as in PyTorch, gives that memory to later tensors too"


def _cause_facts(fault: Fault) -> _Facts:
    if fault.cause:
        yield "Cause", graded(cause_text(fault, fault.cause) + variables_clause(fault), fault.cause.assumptions)
    else:
        yield "Meaning", meaning(fault)
    yield from value_facts(fault)
    if isinstance(fault.assertion, Unavailable):
        yield "Text", f"unknown, because {fault.assertion.reason}"
    if message := assert_message(fault):
        yield "Message", message
    if detail := known(fault.detail):
        yield "Driver", detail
    if fault.tensor_copy:
        yield from _copy_facts(fault.tensor_copy, fault.cause)


def _copy_facts(copy: TensorCopy, cause: Cause | None) -> _Facts:
    coordinates = ",".join("?" if number is None else str(number) for number in copy.coordinates)
    shape = " x ".join(map(str, copy.dimensions or ()))
    tensor = "a tensor whose map cannot be read" if copy.base is None else f"the {shape} tensor at {copy.base:#x}"
    yield "Copy", graded(f"at ({coordinates}) of {tensor}", copy.assumptions)
    if copy.extent and cause and cause.kind is CauseKind.OUT_OF_BOUNDS:
        rows = f", with rows {counted(copy.strides[0], 'byte')} apart" if copy.strides else ""
        yield "Map", f"spans {counted(copy.extent, 'byte')}{rows}, and so ends outside its allocation"


def _failed_facts(failed: FailedThreads) -> _Facts:
    if failed.threads > failed.marked:
        threads = f"{counted(failed.threads, 'thread')} in {counted(failed.blocks, 'block')}"
        yield "Failed", f"{threads}, of which the driver marked {failed.marked:,}"
    if failed.undecided:
        yield (
            "Undecided",
            f"{counted(failed.undecided, 'more thread')}, in the driver or just behind the call, may have failed",
        )


def _folded(stack: Sequence[CodeFrame], most: int) -> list[str]:
    has_own, lines = not all(frame.library for frame in stack), []
    for is_library, run in groupby(stack, lambda frame: has_own and frame.library):
        frames = list(run)
        if is_library and len(frames) > 1:
            lines.append(f"{frames[-1].function} and {counted(len(frames) - 1, 'more library frame')}")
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


def _address_facts(fault: Fault, show_all: bool) -> _Facts:
    addresses, threads = known(fault.addresses), known(fault.threads)
    if addresses and threads and fault.flaw:
        first, *more = _uses(list(map(ThreadAddress, threads, addresses)), show_all)
        yield "Address", f"{first}: {flaw_text(fault.flaw)}"
        yield from (("", line) for line in more)
        if fault.unjudged:
            yield "", f"{counted(fault.unjudged, 'other thread')} may have used a bad one too"
    elif likely := fault.likely:
        first, *more = _uses(list(map(ThreadAddress, likely.threads, likely.addresses)), show_all)
        yield "Address", graded(first, likely.assumptions)
        yield from (("", line) for line in more)
    elif isinstance(fault.addresses, Unavailable):
        if fault.candidates:
            yield "Address", f"the bad one cannot be picked out, because {fault.addresses.reason}; the instruction used"
            yield from (("", line) for line in _uses(fault.candidates, show_all))
        else:
            yield "Address", f"unknown, as is the thread, because {fault.addresses.reason}"
        yield "Next", f"`{sanitizer_command(fault)}` stops at the bad access"
    # The cause says where the first address is.
    if show_all or not fault.cause or fault.cause.kind is CauseKind.MISALIGNED:
        for at, place in enumerate(fault.placed[: None if show_all else _MOST_RUNS]):
            yield "" if at else "Where", f"{place.address:#x} is {place.text}"


def _uses(uses: Sequence[ThreadAddress], show_all: bool) -> list[str]:
    """Addresses that lie close together share a line."""
    runs: list[list[ThreadAddress]] = []
    for use in sorted(uses, key=lambda use: use.address):
        if runs and use.address - runs[-1][-1].address < _NEARBY and not show_all:
            runs[-1].append(use)
        else:
            runs.append([use])
    lines = []
    for run in sorted(runs, key=len):
        low, high = run[0].address, run[-1].address
        threads = sorted((use.thread for use in run), key=lambda thread: thread[::-1])
        lines.append(f"{low:#x}" + (f" to {high:#x}" if high != low else "") + f" by {_threads(threads)}")
    if len(lines) > _MOST_RUNS and not show_all:
        lines[_MOST_RUNS - 1 :] = [f"and {len(lines) - _MOST_RUNS + 1} more places; --all shows them"]
    return lines


def _instruction(fault: Fault) -> str | None:
    text, access = fault.instruction, fault.access
    if isinstance(text, Unavailable):
        return "; ".join(filter(None, (access, f"no text, because {text.reason}")))
    return f"{text}  ({access})" if text and access else text or access


def _frame(frame: CodeFrame) -> str:
    text = f"{frame.label} (inlined)" if frame.inlined else frame.label
    return f"{text} ({frame.repeats} times)" if frame.repeats > 1 else text
