"""Signatures: hashes that are equal for the same fault or hang in any process.

Users store them, so they are made only of symbols, source lines and the tokens here, which must never change.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

from cudainfo.analysis.faults.exceptions import TRAP
from cudainfo.analysis.lane_locations import Activity, LaneLocation
from cudainfo.analysis.stacks import StackFrame
from cudainfo.analysis.waits.kinds import WaitKind
from cudainfo.cubin.image import base_name

_FROM_CODE_1 = """Lane Illegal Address,Lane User Stack Overflow,Device Hardware Stack Overflow,Warp Illegal Instruction
Warp Out of range Address,Warp Misaligned Address,Warp Invalid Address Space,Warp Invalid PC
Warp Hardware Stack Overflow,Device Illegal Address,Lane Misaligned Address,Warp Assert,Lane Syscall Error
Warp Illegal Address,Lane Nonmigratable Atomsys,Lane Invalid Atomsys,Cluster out of range address
Cluster target block not present,Warp Stack Canary,Warp Tensor Memory Access Check,Warp Tensor Memory Leak
Warp Call Requires Newer Driver,Warp Misaligned PC,Warp PC Overflow,Warp Misaligned Register
Warp Illegal Instruction Encoding,Warp Illegal Instruction Parameter,Warp Out of Range Register
Warp Illegal Constant Address Access,Warp MMU Fault,Warp Barrier Arrival Mismatch,Warp Shared Memory Issue
Warp API Stack Error,Warp Block Not Present,Warp User Stack Overflow"""
_EXCEPTIONS = {TRAP: "Trap", **dict(enumerate(_FROM_CODE_1.replace("\n", ",").split(","), 1))}
_ACTIVITIES = {
    Activity.FAULTED: "faulted",
    Activity.BREAKPOINT: "breakpoint",
    Activity.POLLING: "polling",
    Activity.UNKNOWN: "unknown",
}
_BARRIERS = {
    WaitKind.CLUSTER: "cluster barrier",
    WaitKind.MBARRIER: "mbarrier",
    WaitKind.WARP: "warp",
    WaitKind.WARP_GROUP: "warp group barrier",
    WaitKind.GRID: "grid barrier",
    WaitKind.REGISTERS: "registers",
    WaitKind.TENSOR_MEMORY: "polling",  # As it was known before the loop was recognised.
    WaitKind.EARLIER_GRID: "earlier grid",
}


def of_fault(code: int, kernel: str | None, frames: Iterable[StackFrame]) -> str:
    return _hash(_EXCEPTIONS.get(code, "Device Unknown Exception"), str(kernel), *map(_frame, frames))


def of_location(kernel: str | None, location: LaneLocation) -> str:
    """Leaves out what depends on the moment: where in a loop lanes are, and whether a wait can be proved."""
    if location.is_at_work or location.outermost:
        return _hash(str(kernel), "at work" if location.is_at_work else "polling", *map(_frame, location.outermost))
    if location.waiting_on:
        kind, number = location.waiting_on.barrier
        token = _BARRIERS.get(kind) or f"block barrier {'(number unknown)' if number is None else number}"
    else:
        token = _ACTIVITIES[location.activity]
    return _hash(str(kernel), token, *map(_frame, location.frames))


def of_collective(kernel: str | None) -> str:
    """Healthy ranks wait at different steps of a collective, so their places in its kernel mean nothing."""
    return _hash(str(kernel), "collective")


def of_process(state: str, parts: set[str]) -> str:
    return f"{state}-{_hash(*sorted(parts))}" if parts else state


def _frame(entry: StackFrame) -> str:
    if entry.offset is None:
        return f"{entry.function}, {base_name(entry.frame.path)}:{entry.frame.line}"
    return f"{entry.function}+{entry.offset:#x}"


def _hash(*tokens: str) -> str:
    return hashlib.sha256("\n".join(tokens).encode(errors="replace")).hexdigest()[:16]
