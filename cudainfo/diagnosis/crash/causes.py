"""Decides what made an address bad."""

from __future__ import annotations

from cudainfo.analysis.arguments import Argument
from cudainfo.analysis.memory.address_lookup import Placement
from cudainfo.analysis.memory.ranges import MemoryRange
from cudainfo.analysis.memory.value_types import declared_type, vector_length
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.diagnosis.crash.culprits import Culprit
from cudainfo.diagnosis.crash.matrices import operand_name
from cudainfo.diagnosis.crash.validity import (
    SMALLEST_PAGE,
    USER_ADDRESSES,
    address_of,
    is_on_host,
    may_use_pageable_memory,
)
from cudainfo.diagnosis.host_stacks import quoted_stack
from cudainfo.model import Address, Unavailable, known
from cudainfo.model.assumptions import Assumption
from cudainfo.model.exceptions import MISALIGNED, UNMAPPED, Code
from cudainfo.model.summary.failures import Failure
from cudainfo.model.summary.faults import Allocation, Cause, CauseKind, Index, TensorFacts
from cudainfo.model.summary.host import QuotedStack
from cudainfo.sass.accesses import Access
from cudainfo.sass.opcodes import Space
from cudainfo.sass.values import FROM_SHARED, FROM_STACK

_ELEMENT_SIZES = (1, 2, 4, 8, 16)
_FAR = 1 << 21


def of_address(gpu: Snapshot, device: int, code: int, access: Access | None, culprit: Culprit | None) -> Cause | None:
    address = address_of(culprit.bad[0]) if culprit and culprit.bad else None
    base, origins = (culprit.base, culprit.origins) if culprit else (None, 0)
    if code in MISALIGNED:
        return _about(gpu, CauseKind.MISALIGNED, address, base)._replace(size=access.size if access else None)
    is_refused_operand = code == Code.ILLEGAL_INSTRUCTION and address is not None
    if code not in (*UNMAPPED, Code.OUT_OF_RANGE, Code.WRONG_SPACE) and not is_refused_operand:
        return None
    # An offset of some gigabytes from a global pointer can land in the window of shared memory.
    is_from_base = not origins & (FROM_SHARED | FROM_STACK) and (address is not None or code in UNMAPPED)
    cause = _of_base(gpu, device, base, address) if base and is_from_base else None
    cause = cause or _of_space(code, access, culprit, address) or _without_base(gpu, device, address)
    if cause is None or culprit is None:
        return cause
    # Of several addresses, one in the host's memory may have been blamed only on this assumption.
    shared = culprit.assumptions & {Assumption.NO_PAGEABLE_ACCESS} if cause.kind is CauseKind.HOST_POINTER else ()
    return assuming(cause, *culprit.base_assumptions, *shared)._replace(operand=operand_name(culprit.bad))


def assuming(cause: Cause, *more: Assumption) -> Cause:
    return cause._replace(assumptions=[each for each in Assumption if each in more or each in cause.assumptions])


def _of_space(code: int, access: Access | None, culprit: Culprit | None, address: int | None) -> Cause | None:
    """For an address in shared or local memory."""
    validity, origins = (culprit.validity, culprit.origins) if culprit else (None, 0)
    wanted = validity.space if validity else access and access.space
    space, offset = validity.resolved(address) if validity and address is not None else (wanted, address)
    is_in_window = address is not None and space in (Space.SHARED, Space.LOCAL) and space is not wanted
    if culprit and address is not None and is_in_window and (cause := _in_window(culprit, address)):
        return cause
    if code == Code.WRONG_SPACE:
        # With no address, an overrun that reached a window looks the same.
        if wanted is Space.GLOBAL and (address is not None or not origins & (FROM_SHARED | FROM_STACK)):
            return None
        return Cause(CauseKind.WRONG_ADDRESS_SPACE, address, place=space.value if space and address else None)
    if validity and validity.is_mbarrier and offset is not None and offset < (validity.shared_size or 0):
        return Cause(CauseKind.UNINITIALISED_BARRIER, offset)
    if space is Space.SHARED:
        return Cause(CauseKind.SHARED_OVERFLOW, offset)
    if space is Space.LOCAL:
        return Cause(CauseKind.LOCAL_OVERFLOW, offset)
    is_from_stack = culprit and not culprit.base and origins & (FROM_STACK | FROM_SHARED) == FROM_STACK
    return Cause(CauseKind.LOCAL_OVERFLOW) if is_from_stack else None


def _in_window(culprit: Culprit, address: int) -> Cause | None:
    """Tells a pointer to shared or local memory from an overrun into its window. None for a generic access of one."""
    assert culprit.validity
    validity, is_own = culprit.validity, culprit.origins & (FROM_SHARED | FROM_STACK)
    place, is_global = validity.resolved(address)[0].value, validity.space is Space.GLOBAL
    is_from_pointer = any(isinstance(each.value, Address) for each in culprit.arguments)
    if not is_own and (is_from_pointer or (is_global and not validity.may_hold_variable(address))):
        return Cause(CauseKind.OUT_OF_BOUNDS, address, place=place)
    assumptions = [] if is_own else [Assumption.NO_OVERRUN]
    return Cause(CauseKind.WRONG_ADDRESS_SPACE, address, place=place, assumptions=assumptions) if is_global else None


def _without_base(gpu: Snapshot, device: int, address: int | None) -> Cause | None:
    if address is None:
        return None
    if cause := of_pointer(gpu, address, None) or on_host(gpu, device, address, None, address):
        return cause
    near = gpu.addresses.first_placed(address)
    if near and near.placement in (Placement.PAST_THE_END, Placement.BEFORE_THE_START):
        return out_of_bounds(gpu, address, None, near.allocation)._replace(assumptions=[Assumption.NEAREST_ALLOCATION])
    return None if address in USER_ADDRESSES else Cause(CauseKind.WILD_POINTER, address)


def of_pointer(gpu: Snapshot, pointer: int, argument: Argument | None) -> Cause | None:
    """For a pointer that is null or freed."""
    if pointer < SMALLEST_PAGE:
        return _about(gpu, CauseKind.NULL_POINTER, pointer, argument)._replace(failed_allocation=_behind_null(gpu))
    answer = gpu.addresses.first_placed(pointer, argument and argument.grid)
    if answer and answer.placement is Placement.FREED:
        return _about(gpu, CauseKind.FREED, pointer, argument, answer.allocation)
    return None


def _behind_null(gpu: Snapshot) -> Failure | None:
    if (recorded := known(gpu.recorded)) is None or not recorded.record.failures:
        return None
    from cudainfo.diagnosis.failures.findings import allocation_behind_null

    return allocation_behind_null(recorded)


def host_pointer(gpu: Snapshot, pointer: int, argument: Argument | None) -> Cause | None:
    if gpu.addresses.holder(pointer, argument and argument.grid) or not (host := gpu.addresses.on_host(pointer)):
        return None
    assumptions = [] if host.is_proved else [Assumption.USUAL_HOST_LAYOUT]
    return _about(gpu, CauseKind.HOST_POINTER, pointer, argument)._replace(place=host.name, assumptions=assumptions)


def on_host(gpu: Snapshot, device: int, pointer: int, argument: Argument | None, address: int | None) -> Cause | None:
    """For an access at `address` through a pointer to the host's memory, which some GPUs may use."""
    if (cause := host_pointer(gpu, pointer, argument)) is None:
        return None
    may_use, is_mapped = may_use_pageable_memory(gpu, device), address is not None and is_on_host(gpu, address)
    if may_use is None and not is_mapped:
        return assuming(cause, Assumption.NO_PAGEABLE_ACCESS)
    if not may_use:
        return cause
    if is_mapped or argument is None or address in (None, pointer):
        return None
    assumptions = [Assumption.VALID_ARGUMENT] if cause.assumptions else []
    return out_of_bounds(gpu, address, argument, None)._replace(place=cause.place, assumptions=assumptions)


def _of_base(gpu: Snapshot, device: int, base: Argument, address: int | None) -> Cause | None:
    """For an address that is an offset from that pointer."""
    pointer = int(base.value)
    holder = gpu.addresses.holder(pointer, base.grid)
    if holder is None and (cause := of_pointer(gpu, pointer, base)):
        return cause
    if host_pointer(gpu, pointer, base):
        return on_host(gpu, device, pointer, base, address)
    # A pointer to the end of an array is a valid argument.
    if not (holder and holder.tensor) and (before := gpu.addresses.holder(pointer - 1, base.grid)):
        holder = before if before.tensor else holder or before
    if holder:
        return _of_allocation(gpu, base, holder, address)
    if gpu.source.global_memory(pointer, 1):
        return out_of_bounds(gpu, address, base, None)
    wild = _about(gpu, CauseKind.WILD_POINTER, pointer, base)
    if pointer not in USER_ADDRESSES:
        return wild
    if not isinstance(gpu.recorded, Unavailable):
        return wild._replace(assumptions=[Assumption.COMPLETE_RECORD])
    if address is None or abs(address - pointer) < _FAR:
        return None
    return out_of_bounds(gpu, address, base, None)._replace(assumptions=[Assumption.VALID_ARGUMENT])


def _of_allocation(gpu: Snapshot, base: Argument, holder: MemoryRange, address: int | None) -> Cause | None:
    pointer, is_inside = int(base.value), address is not None and holder.offset_of(address) is not None
    if isinstance(holder.status, Unavailable) and (address is None or is_inside):
        return _about(gpu, CauseKind.FREED, pointer, base, holder)._replace(assumptions=[Assumption.FREED_FIRST])
    for size in _ELEMENT_SIZES:
        if (
            address is not None
            and 0 < pointer - address <= size << 31
            and holder.offset_of(address + (size << 32)) is not None
        ):
            found = _about(gpu, CauseKind.OFFSET_OVERFLOW, address, base, holder)
            return found._replace(size=size, element=(address + (size << 32) - pointer) // size)
    return None if is_inside else out_of_bounds(gpu, address, base, holder)


def out_of_bounds(gpu: Snapshot, address: int | None, base: Argument | None, holder: MemoryRange | None) -> Cause:
    found = _about(gpu, CauseKind.OUT_OF_BOUNDS, address, base, holder)
    if address is None:
        return found
    if holder is None:
        return found._replace(distance=base and address - int(base.value))
    distance = address - holder.address - (0 if address < holder.address else holder.size)
    return found._replace(distance=distance, as_index=_as_index(address - holder.address, base, holder))


def _as_index(offset: int, base: Argument | None, holder: MemoryRange) -> Index | None:
    """Needs the size of an element, and an allocation that is one array and no pool."""
    size = holder.tensor and holder.tensor.element_size
    if not size and base and base.value == holder.address:
        size = (kind := declared_type(base.pointee)) and kind.size * vector_length(base.pointee)
        # A small negative index that was taken as unsigned shows the size of a structure.
        if (
            not size
            and 0 < (guess := round(offset / (1 << 32))) < 1 << 10
            and 0 < (guess << 32) - offset <= guess << 10
        ):
            size = guess
    return Index(offset // size, holder.size // size, size) if size and holder.size % size == 0 else None


def _about(
    gpu: Snapshot, kind: CauseKind, address: int | None, argument: Argument | None, holder: MemoryRange | None = None
) -> Cause:
    found = Cause(kind, address, argument and argument.summarised)
    if holder is None:
        return found
    offset, kept = argument and holder.offset_of(int(argument.value)), holder.tensor
    tensor = kept and TensorFacts(kept.type, kept.shape, kept.strides, gpu.addresses.made_at(holder))
    return found._replace(
        allocation=Allocation(holder.address, holder.size, holder.freed_by, offset, tensor),
        allocated_from=_stack(gpu, holder.allocated_from),
        freed_from=_stack(gpu, holder.freed_from),
    )


def _stack(gpu: Snapshot, number: int | None) -> QuotedStack | None:
    recorded = known(gpu.recorded)
    return known(quoted_stack(recorded.host.stack(number))) if recorded and number else None
