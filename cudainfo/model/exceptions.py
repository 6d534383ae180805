"""The driver's exceptions, by the codes of CUDBGException_t."""

from __future__ import annotations

from enum import IntEnum

UNKNOWN_EXCEPTION = "Device Unknown Exception"


class Code(IntEnum):
    """The labels are cuda-gdb's, and signatures hash them. Driver 580 still sends 2, which cuda-gdb no longer names."""

    label: str

    def __new__(cls, code: int, label: str) -> Code:
        member = int.__new__(cls, code)
        member._value_, member.label = code, label
        return member

    TRAP = -1, "Trap"  # Not the driver's, which reports a trap as if it were a breakpoint.
    LANE_ILLEGAL_ADDRESS = 1, "Lane Illegal Address"
    LANE_STACK_OVERFLOW = 2, "Lane User Stack Overflow"
    DEVICE_STACK_OVERFLOW = 3, "Device Hardware Stack Overflow"
    ILLEGAL_INSTRUCTION = 4, "Warp Illegal Instruction"
    OUT_OF_RANGE = 5, "Warp Out of range Address"
    MISALIGNED_ADDRESS = 6, "Warp Misaligned Address"
    WRONG_SPACE = 7, "Warp Invalid Address Space"
    INVALID_PC = 8, "Warp Invalid PC"
    HARDWARE_STACK_OVERFLOW = 9, "Warp Hardware Stack Overflow"
    DEVICE_ILLEGAL_ADDRESS = 10, "Device Illegal Address"
    LANE_MISALIGNED_ADDRESS = 11, "Lane Misaligned Address"
    ASSERT = 12, "Warp Assert"
    SYSCALL_ERROR = 13, "Lane Syscall Error"
    ILLEGAL_ADDRESS = 14, "Warp Illegal Address"
    NONMIGRATABLE_ATOMIC = 15, "Lane Nonmigratable Atomsys"
    INVALID_ATOMIC = 16, "Lane Invalid Atomsys"
    CLUSTER_OUT_OF_RANGE = 17, "Cluster out of range address"
    CLUSTER_BLOCK_NOT_PRESENT = 18, "Cluster target block not present"
    STACK_CANARY = 19, "Warp Stack Canary"
    TENSOR_MEMORY_ACCESS = 20, "Warp Tensor Memory Access Check"
    TENSOR_MEMORY_LEAK = 21, "Warp Tensor Memory Leak"
    NEEDS_NEWER_DRIVER = 22, "Warp Call Requires Newer Driver"
    MISALIGNED_PC = 23, "Warp Misaligned PC"
    PC_OVERFLOW = 24, "Warp PC Overflow"
    MISALIGNED_REGISTER = 25, "Warp Misaligned Register"
    ILLEGAL_ENCODING = 26, "Warp Illegal Instruction Encoding"
    ILLEGAL_PARAMETER = 27, "Warp Illegal Instruction Parameter"
    REGISTER_OUT_OF_RANGE = 28, "Warp Out of Range Register"
    ILLEGAL_CONSTANT_ADDRESS = 29, "Warp Illegal Constant Address Access"
    MMU_FAULT = 30, "Warp MMU Fault"
    ARRIVAL_MISMATCH = 31, "Warp Barrier Arrival Mismatch"
    SHARED_MEMORY_ISSUE = 32, "Warp Shared Memory Issue"
    API_STACK_ERROR = 33, "Warp API Stack Error"
    BLOCK_NOT_PRESENT = 34, "Warp Block Not Present"
    STACK_OVERFLOW = 35, "Warp User Stack Overflow"
    TMA_SYSCALL_ERROR = 36, "Warp TMA Syscall Error"


UNMAPPED = (Code.LANE_ILLEGAL_ADDRESS, Code.DEVICE_ILLEGAL_ADDRESS, Code.ILLEGAL_ADDRESS, Code.MMU_FAULT)
MISALIGNED = (Code.MISALIGNED_ADDRESS, Code.LANE_MISALIGNED_ADDRESS)
CLUSTER_FAULTS = (Code.CLUSTER_OUT_OF_RANGE, Code.CLUSTER_BLOCK_NOT_PRESENT)
ADDRESS_FAULTS = (*UNMAPPED, *MISALIGNED, *CLUSTER_FAULTS, Code.OUT_OF_RANGE, Code.WRONG_SPACE)
STACK_OVERFLOWS = (
    Code.LANE_STACK_OVERFLOW,
    Code.DEVICE_STACK_OVERFLOW,
    Code.HARDWARE_STACK_OVERFLOW,
    Code.STACK_OVERFLOW,
)
OUTSIDE_CODE = (Code.ILLEGAL_INSTRUCTION, Code.INVALID_PC, Code.MISALIGNED_PC, Code.PC_OVERFLOW, Code.ILLEGAL_ENCODING)
"""What a jump to something other than code can raise."""
LANE_PRECISE = (
    Code.TRAP,
    Code.ASSERT,
    Code.LANE_ILLEGAL_ADDRESS,
    Code.LANE_STACK_OVERFLOW,
    Code.LANE_MISALIGNED_ADDRESS,
    Code.SYSCALL_ERROR,
    Code.NONMIGRATABLE_ATOMIC,
    Code.INVALID_ATOMIC,
)
"""These mark only the lanes that raised them. The others mark the whole warp."""
_LABELS = {int(code): code.label for code in Code}
EXCEPTION_NAMES = (*_LABELS.values(), UNKNOWN_EXCEPTION)


def exception_name(code: int) -> str:
    return _LABELS.get(code, UNKNOWN_EXCEPTION)
