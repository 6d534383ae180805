"""Turns a fault into its JSON form."""

from __future__ import annotations

import re

from cudainfo.analysis.arguments import Argument
from cudainfo.analysis.code import is_own
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.stacks import StackFrame, runs, user_frames
from cudainfo.cubin.image import base_name
from cudainfo.diagnosis.crash.explaining import AddressFinding, Likely
from cudainfo.diagnosis.crash.special import TensorCopy
from cudainfo.diagnosis.summary.faults import Fault
from cudainfo.diagnosis.summary.host_schema import HostFrameJson
from cudainfo.diagnosis.summary.schema import ArgumentJson, FaultJson, FrameJson, LikelyJson, TensorCopyJson
from cudainfo.model import Unavailable, known
from cudainfo.model.exceptions import exception_name
from cudainfo.report.summary.assumptions import assumed
from cudainfo.report.summary.causes import argument_text, cause_text
from cudainfo.report.summary.commands import Commands
from cudainfo.report.summary.exception_help import meaning
from cudainfo.report.summary.fault_text import assert_message
from cudainfo.report.summary.host_document import origin_json, stack_json


def fault_json(fault: Fault, gpu: Snapshot, commands: Commands, with_instruction: bool) -> FaultJson:
    name, top = exception_name(fault.code), next(iter(user_frames(fault.stack)), None)
    explanation, cause = fault.explanation, fault.explanation.cause
    assertion, copy = known(explanation.assertion), explanation.tensor_copy
    block, threads = fault.warps[0].block if fault.warps else None, fault.threads
    uses, problem, unjudged = explanation.addresses or AddressFinding([], "")
    bad, candidates = ([], uses) if isinstance(problem, Unavailable) else (uses, [])
    instruction = _instruction(gpu, fault.device, fault.pc) if with_instruction and fault.pc is not None else None
    culprits = {} if block else {"block": threads, "threads": threads}
    reasons = {"line": fault.line, "detail": fault.detail, **culprits, "addresses": problem, "threads": threads}
    reasons["assertion"] = explanation.assertion if isinstance(explanation.assertion, Unavailable) else None
    reasons |= {"instruction": instruction}
    page, condition = ("warps", f'Exception == "{name}"') if block else ("sms", "Exception != null")
    allocation = cause.allocation if cause else None
    found: FaultJson = {
        "exception": name,
        "meaning": meaning(fault.code),
        "detail": known(fault.detail),
        "kernel": fault.kernel.short,
        "full_name": fault.kernel.full,
        "function": top.function if top else None,
        "file": known(base_name(top.frame.path)) if top else None,
        "path": known(top.frame.path) if top else None,
        "line": known(fault.line),
        "location": top.location if top else None,
        "stack": [_frame(entry, repeats) for entry, repeats in runs(fault.stack)],
        "pc": fault.pc,
        "instruction": known(instruction),
        "access": fault.access.description if fault.access else None,
        "device": fault.device,
        "sm": fault.sm,
        "grid": block.grid.raw.id if block else None,
        "block": list(block.idx) if block else None,
        "warps": [warp.index for warp in fault.warps] or None,
        "threads": None if isinstance(threads, Unavailable) else [list(thread) for thread in threads],
        "addresses": [use.address for use in bad] or None,
        "address_problem": known(problem) or None,
        "candidates": [{"thread": list(use.thread), "address": use.address} for use in candidates],
        "unjudged": unjudged,
        "missing_blocks": [list(index) for index in fault.missing_blocks] or None,
        "suspects": list(dict.fromkeys(entry.location for entry in fault.suspects)),
        "unavailable": {key: value.reason for key, value in reasons.items() if isinstance(value, Unavailable)},
        "cause": cause.kind.value if cause else None,
        "cause_text": cause_text(fault, cause) if cause else None,
        "cause_assumption": assumed([cause and cause.assumption, assertion and assertion.assumption]),
        "likely": _likely(explanation.likely) if explanation.likely else None,
        "assertion": assertion
        and {"text": assertion.text, "file": assertion.file, "line": assertion.line, "function": assertion.function},
        "arguments": [argument_json(each) for each in explanation.arguments],
        "tensor_copy": _tensor_copy(copy) if copy else None,
        "sanitizer": _sanitizer(fault) if isinstance(problem, Unavailable) and not explanation.likely else None,
        "signature": fault.signature,
        "command": commands.page(page, condition),
        "allocated_from": _stack(gpu, allocation.allocated_from) if allocation else None,
        "freed_from": _stack(gpu, allocation.freed_from) if allocation else None,
    }
    found.update(origin_json(fault.origin))  # type: ignore[typeddict-item]
    found["message"] = assert_message(found)
    if fault.placed:
        found["whereabouts"] = [
            {"address": at, "text": gpu.addresses.in_words(at, briefly=True)} for at in fault.placed
        ]
    return found


def _stack(gpu: Snapshot, number: int | None) -> list[HostFrameJson] | None:
    return stack_json(gpu.recorded.host.stack(number)) if number and not isinstance(gpu.recorded, Unavailable) else None


def _likely(likely: Likely) -> LikelyJson:
    return {
        "block": list(likely.block),
        "threads": [list(use.thread) for use in likely.uses],
        "addresses": [use.address for use in likely.uses],
        "problem": likely.problem,
        "assumption": assumed(likely.assumptions) or "",
    }


def argument_json(argument: Argument) -> ArgumentJson:
    value = int(argument.value) if isinstance(argument.value, int) else None
    number, text = argument.parameter.number, argument_text(argument)
    return {"index": number, "offset": argument.offset, "type": argument.type, "value": value, "text": text}


def _tensor_copy(copy: TensorCopy) -> TensorCopyJson:
    base, size, dimensions = copy.map or (None, None, ())
    return {"base": base, "coordinates": copy.coordinates, "dimensions": list(dimensions) or None, "element_size": size}


def _sanitizer(fault: Fault) -> str:
    """`kns` selects the kernels whose mangled name holds a word."""
    words = re.findall(r"\w+", fault.kernel.short or "")
    return f"compute-sanitizer {f'--kernel-name kns={words[-1]} ' if words else ''}PROGRAM"


def _instruction(gpu: Snapshot, device: int, pc: int) -> str | Unavailable | None:
    from cudainfo.cubin.disassembly.listing import instructions_of_all

    place = gpu.code.place(device, pc)
    listing = (
        place
        if isinstance(place, Unavailable)
        else instructions_of_all(place.cubin, [place.cubin.owner(place.function)])
    )
    return listing if isinstance(listing, Unavailable) else listing.get(pc)


def _frame(entry: StackFrame, repeats: int) -> FrameJson:
    return {
        "function": entry.function,
        "file": known(base_name(entry.frame.path)),
        "line": known(entry.frame.line),
        "location": entry.location,
        "inlined": entry.is_inlined,
        "repeats": repeats,
        "library": not is_own(entry.frame),
    }
