"""Decides what made an address bad."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from cudainfo.analysis.arguments import Argument
from cudainfo.analysis.memory.address_lookup import Placement
from cudainfo.analysis.memory.ranges import MemoryRange
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.diagnosis.crash.culprits import Culprit
from cudainfo.diagnosis.crash.validity import SMALLEST_PAGE, USER_ADDRESSES, address_of
from cudainfo.model import Unavailable
from cudainfo.model.assumptions import Assumption
from cudainfo.model.exceptions import MISALIGNED, UNMAPPED, Code
from cudainfo.sass.accesses import Access
from cudainfo.sass.opcodes import Space
from cudainfo.sass.values import FROM_SHARED, FROM_STACK


class CauseKind(Enum):
    """The values are those of a summary's JSON."""

    OUT_OF_BOUNDS = "out_of_bounds"
    FREED = "freed"
    HOST_POINTER = "host_pointer"
    NULL_POINTER = "null_pointer"
    WILD_POINTER = "wild_pointer"
    OFFSET_OVERFLOW = "offset_overflow"
    MISALIGNED = "misaligned"
    SHARED_OVERFLOW = "shared_overflow"
    LOCAL_OVERFLOW = "local_overflow"
    STACK_OVERFLOW = "stack_overflow"
    WRONG_ADDRESS_SPACE = "wrong_address_space"
    UNINITIALISED_BARRIER = "uninitialised_barrier"
    BAD_CALL = "bad_call"
    FAILED_ASSERTION = "failed_assertion"


class SharedMemory(NamedTuple):
    size: int
    static: int
    reserved: int
    needed: int | None


class Cause(NamedTuple):
    kind: CauseKind
    address: int | None = None
    """For shared and local memory, the offset there."""
    argument: Argument | None = None
    allocation: MemoryRange | None = None
    size: int | None = None
    """The size of the access, or for an offset that overflowed, of an element."""
    place: str | None = None
    """The memory that the address is really in."""
    shared: SharedMemory | None = None
    assumption: Assumption | None = None


def of_address(gpu: Snapshot, code: int, access: Access | None, culprit: Culprit | None) -> Cause | None:
    address = address_of(culprit.bad[0]) if culprit and culprit.bad else None
    base, origins = (culprit.base, culprit.origins) if culprit else (None, 0)
    space, offset = access.space if access else None, address
    if address is not None and culprit and culprit.validity:
        space, offset = culprit.validity.resolved(address)
    if code in MISALIGNED:
        return Cause(CauseKind.MISALIGNED, address, base, size=access.size if access else None)
    if code not in (*UNMAPPED, Code.ILLEGAL_INSTRUCTION, Code.OUT_OF_RANGE, Code.WRONG_SPACE) or (
        code == Code.ILLEGAL_INSTRUCTION and address is None
    ):
        return None
    is_global = access is not None and access.space is Space.GLOBAL
    # An offset of some gigabytes from a global pointer can land in the window of shared memory.
    is_from_argument = base is not None and not origins & (FROM_SHARED | FROM_STACK)
    if (
        base
        and is_from_argument
        and (address is not None or code in UNMAPPED)
        and (cause := _of_base(gpu, base, address))
    ):
        return cause
    if code == Code.WRONG_SPACE:
        return Cause(CauseKind.WRONG_ADDRESS_SPACE, address, place=space.value if space and address else None)
    validity = culprit.validity if culprit else None
    if validity and validity.is_mbarrier and offset is not None and offset < (validity.shared_size or 0):
        return Cause(CauseKind.UNINITIALISED_BARRIER, offset)
    if space is Space.SHARED and not is_global:
        return Cause(CauseKind.SHARED_OVERFLOW, offset)
    if space is Space.LOCAL or (origins & FROM_STACK and not origins & FROM_SHARED and not base):
        return Cause(CauseKind.LOCAL_OVERFLOW, offset if space is Space.LOCAL else None)
    if address is None:
        return None
    if cause := of_pointer(gpu, address, None):
        return cause
    near = gpu.addresses.first_placed(address)
    if near and near.placement in (Placement.PAST_THE_END, Placement.BEFORE_THE_START):
        return Cause(CauseKind.OUT_OF_BOUNDS, address, None, near.allocation, assumption=Assumption.NEAREST_ALLOCATION)
    return None if address in USER_ADDRESSES else Cause(CauseKind.WILD_POINTER, address)


def of_pointer(gpu: Snapshot, pointer: int, argument: Argument | None) -> Cause | None:
    """For a pointer that is bad in itself."""
    if pointer < SMALLEST_PAGE:
        return Cause(CauseKind.NULL_POINTER, pointer, argument)
    if (answer := gpu.addresses.first_placed(pointer)) and answer.placement is Placement.FREED:
        return Cause(CauseKind.FREED, pointer, argument, answer.allocation)
    if not gpu.addresses.holder(pointer) and (host := gpu.addresses.on_host(pointer)):
        assumption = None if host.is_proved else Assumption.USUAL_HOST_LAYOUT
        return Cause(CauseKind.HOST_POINTER, pointer, argument, place=host.name, assumption=assumption)
    return None


def _of_base(gpu: Snapshot, base: Argument, address: int | None) -> Cause | None:
    pointer = int(base.value)
    holder = gpu.addresses.holder(pointer)
    if holder is None and (cause := of_pointer(gpu, pointer, base)):
        return cause
    # A pointer to the end of an array is a valid argument.
    holder = holder or gpu.addresses.holder(pointer - 1)
    if holder and isinstance(holder.status, Unavailable) and (address is None or holder.offset_of(address) is not None):
        return Cause(CauseKind.FREED, pointer, base, holder, assumption=Assumption.FREED_FIRST)
    if holder and address is not None:
        for size in (1, 2, 4, 8, 16):
            if 0 < pointer - address <= size << 31 and holder.offset_of(address + (size << 32)) is not None:
                return Cause(CauseKind.OFFSET_OVERFLOW, address, base, holder, size)
    if holder or gpu.source.global_memory(pointer, 1):
        is_inside = holder and address is not None and holder.offset_of(address) is not None
        return None if is_inside else Cause(CauseKind.OUT_OF_BOUNDS, address, base, holder)
    if pointer not in USER_ADDRESSES:
        return Cause(CauseKind.WILD_POINTER, pointer, base)
    if not isinstance(gpu.recorded, Unavailable):
        return Cause(CauseKind.WILD_POINTER, pointer, base, assumption=Assumption.COMPLETE_RECORD)
    is_far = address is not None and abs(address - pointer) >= 1 << 21
    return Cause(CauseKind.OUT_OF_BOUNDS, address, base, assumption=Assumption.VALID_ARGUMENT) if is_far else None
