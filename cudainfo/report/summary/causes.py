"""Words the cause of a fault, and the arguments behind it."""

from __future__ import annotations

from cudainfo.analysis.arguments import Argument
from cudainfo.analysis.memory.ranges import MemoryRange
from cudainfo.diagnosis.crash.assertions import Assertion
from cudainfo.diagnosis.crash.causes import Cause, CauseKind
from cudainfo.diagnosis.summary.faults import Fault
from cudainfo.model import Address
from cudainfo.support.phrases import counted

_LONGEST_TYPE = 32


def name_of(argument: Argument) -> str:
    inner = argument.offset - argument.parameter.offset
    return (
        f"argument {argument.parameter.number}"
        if argument.is_whole
        else f"byte {inner} of argument {argument.parameter.number}"
    )


def _named(argument: Argument, allocation: MemoryRange | None = None) -> str:
    """As in "argument 0 (const float *, 4,096 bytes)"."""
    kind = argument.type if argument.type and len(argument.type) <= _LONGEST_TYPE else None
    remarks = ", ".join(filter(None, (kind, allocation and counted(allocation.size, "byte"))))
    name = name_of(argument) if argument.is_whole else f"the pointer at {name_of(argument)}"
    if allocation and allocation.offset_of(int(argument.value)):
        name = f"the allocation that {name} points into"
    return f"{name} ({remarks})" if remarks else name


def argument_text(argument: Argument) -> str:
    kind = f" ({argument.type})" if argument.type and argument.is_whole and len(argument.type) <= _LONGEST_TYPE else ""
    value = hex(argument.value) if isinstance(argument.value, Address) else argument.value
    return f"{name_of(argument).removeprefix('argument ')}{kind} = {value}"


def cause_text(fault: Fault, cause: Cause) -> str:
    address, argument, allocation = cause.address, cause.argument, cause.allocation
    who = _named(argument) if argument else "the call's target" if fault.is_call else "the address"
    at = f"{who}, {address:#x}," if address is not None else who
    match cause.kind:
        case CauseKind.OUT_OF_BOUNDS:
            return f"out of bounds: {_distance(cause)}"
        case CauseKind.FREED if allocation:
            by = f" by {allocation.freed_by}" if allocation.freed_by else ""
            return f"freed memory: {at} is in an allocation of {counted(allocation.size, 'byte')} that was freed{by}"
        case CauseKind.HOST_POINTER:
            called = "is called, but " if fault.is_call else ""
            return f"host pointer: {at} {called}is in the host's {cause.place}"
        case CauseKind.NULL_POINTER:
            return f"null pointer: {who} is {f'{address:#x}' if address else 'null'}"
        case CauseKind.OFFSET_OVERFLOW if argument and address is not None:
            gap, size = int(argument.value) - address, cause.size or 1
            meant = f"element {((size << 32) - gap) // size:,}"
            where = f"{counted(gap, 'byte')} before {_named(argument, allocation)}"
            return f"offset overflow: the index of {meant} wrapped in 32 bits, to {where}"
        case CauseKind.MISALIGNED:
            return f"misaligned: {_misalignment(fault, cause)}"
        case CauseKind.SHARED_OVERFLOW:
            return f"shared memory overflow: {_shared(cause)}"
        case CauseKind.LOCAL_OVERFLOW:
            return "local memory overflow: an index into a local array leads outside the thread's stack"
        case CauseKind.STACK_OVERFLOW:
            return "stack overflow: recursion or local arrays need more than cudaLimitStackSize gives a thread"
        case CauseKind.WRONG_ADDRESS_SPACE:
            where = f"in {cause.place} memory" if cause.place else "in a kind of memory"
            return f"wrong address space: {at} is {where}, which the instruction cannot use"
        case CauseKind.UNINITIALISED_BARRIER:
            return f"uninitialised barrier: the mbarrier at shared offset {address or 0:#x} has no count"
        case CauseKind.BAD_CALL:
            return f"bad call: {at} is not code on the GPU"
        case CauseKind.FAILED_ASSERTION:
            found = fault.explanation.assertion
            return f"failed assertion: {found.text}" if isinstance(found, Assertion) else "failed assertion"
    return f"wild pointer: {at} is in no memory that CUDA allocated"


def _distance(cause: Cause) -> str:
    address, argument, allocation = cause.address, cause.argument, cause.allocation
    if argument:
        what = _named(argument, allocation)
    else:
        what = f"the {allocation.size:,}-byte allocation at {allocation.address:#x}" if allocation else "an allocation"
    if address is None:
        return f"at an unknown offset from {what}"
    if allocation is None:
        gap = address - int(argument.value if argument else 0)
        return f"{counted(abs(gap), 'byte')} {'before' if gap < 0 else 'after'} {what}, whose size is not recorded"
    if address < allocation.address:
        return f"{counted(allocation.address - address, 'byte')} before the start of {what}"
    past = address - allocation.address - allocation.size
    return f"{counted(past, 'byte') if past else 'just'} past the end of {what}"


def _misalignment(fault: Fault, cause: Cause) -> str:
    copy, argument = fault.explanation.tensor_copy, cause.argument
    multiple = f"no multiple of {cause.size}" if cause.size else "no multiple of the size of the access"
    if copy and copy.map:
        of = f" of argument {argument.parameter.number}" if argument else ""
        return f"coordinate {copy.coordinates[0]} of the {copy.map.element_size}-byte elements{of} is {multiple} bytes"
    if argument and cause.address is not None:
        if int(argument.value) % (cause.size or 1):
            return f"{_named(argument)}, {int(argument.value):#x}, is {multiple}"
        gap = cause.address - int(argument.value)
        return f"the address is {counted(gap, 'byte')} from {_named(argument)}, which is {multiple}"
    return f"the address is {multiple}"


def _shared(cause: Cause) -> str:
    where = "an address" if cause.address is None else f"offset {cause.address:,}"
    if (shared := cause.shared) is None:
        return f"{where} is outside the block's shared memory"
    fixed = shared.reserved + shared.static
    sizes = {
        "dynamic": shared.size - fixed if shared.size - fixed >= 128 or not shared.static else 0,
        "static": shared.static,
    }
    parts = ", ".join(f"{size:,} {name}" for name, size in {**sizes, "reserved": shared.reserved}.items() if size > 0)
    text = f"{where} is outside the block's {counted(shared.size, 'byte')}" + (f" ({parts})" if parts else "")
    is_plausible = shared.needed and shared.size < shared.needed < 1 << 20
    return text + (f"; it needs {shared.needed - fixed:,} dynamic" if shared.needed and is_plausible else "")
