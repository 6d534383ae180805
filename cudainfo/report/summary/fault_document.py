"""Turns a fault into its JSON form."""

from __future__ import annotations

from cudainfo.analysis.faults.exceptions import exception_name
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.stacks import StackFrame, runs, user_frames
from cudainfo.cubin.image import base_name
from cudainfo.diagnosis.summary.faults import AddressFinding, Fault
from cudainfo.diagnosis.summary.schema import FaultJson, FrameJson
from cudainfo.model import Unavailable, known
from cudainfo.report.summary.commands import Commands
from cudainfo.report.summary.exception_help import meaning


def fault_json(fault: Fault, gpu: Snapshot, commands: Commands, with_instruction: bool) -> FaultJson:
    name, top = exception_name(fault.code), next(iter(user_frames(fault.stack)), None)
    block, threads = fault.warps[0].block if fault.warps else None, fault.threads
    uses, problem, unjudged = fault.addresses or AddressFinding([], "")
    bad, candidates = ([], uses) if isinstance(problem, Unavailable) else (uses, [])
    instruction = _instruction(gpu, fault.device, fault.pc) if with_instruction and fault.pc is not None else None
    culprits = {} if block else {"block": threads, "threads": threads}
    reasons = {"line": fault.line, "detail": fault.detail, **culprits, "addresses": problem, "threads": threads}
    reasons["instruction"] = instruction
    page, condition = ("warps", f'Exception == "{name}"') if block else ("sms", "Exception != null")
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
        "signature": fault.signature,
        "command": commands.page(page, condition),
    }
    if fault.placed:
        found["whereabouts"] = [
            {"address": at, "text": gpu.addresses.in_words(at, briefly=True)} for at in fault.placed
        ]
    return found


def _instruction(gpu: Snapshot, device: int, pc: int) -> str | Unavailable | None:
    from cudainfo.cubin.disassembly.listing import instructions

    place = gpu.code.place(device, pc)
    listing = place if isinstance(place, Unavailable) else instructions(place.cubin, place.function)
    return listing if isinstance(listing, Unavailable) else listing.get(pc)


def _frame(entry: StackFrame, repeats: int) -> FrameJson:
    return {
        "function": entry.function,
        "file": known(base_name(entry.frame.path)),
        "line": known(entry.frame.line),
        "location": entry.location,
        "inlined": entry.is_inlined,
        "repeats": repeats,
    }
