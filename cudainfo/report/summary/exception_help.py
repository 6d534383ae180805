"""What each exception means, after the comments in the toolkit's cudadebugger.h."""

from __future__ import annotations

from cudainfo.analysis.faults.exceptions import ASSERT, TRAP

_MEANINGS = {
    (TRAP,): "the code called __trap() or __brkpt(), or ran into a check that the compiler added",
    (ASSERT,): "an assert failed",
    (1, 10, 14, 30): "an address is not valid on this GPU, as with an index out of bounds or a freed or host pointer",
    (2, 3, 9, 35): "a thread ran out of stack, by recursion or large local arrays",
    (4, 26, 27): "the GPU refused an instruction or its operands",
    (5,): "an address is outside the block's shared memory, the thread's local memory or the address space",
    (6, 11): "an address is not a multiple of the size of the access",
    (7,): "an address is in a kind of memory that the instruction cannot use",
    (8, 23, 24): "the warp jumped to where there is no code, as through a bad function pointer or a damaged stack",
    (13,): "a call into the driver, such as free(), failed",
    (15, 16): "a system-wide atomic is not possible on that memory",
    (17,): "an address is outside the shared memory of another block of the cluster",
    (18,): "the shared memory of another block of the cluster was used after that block had exited, or before it ran",
    (19,): "a function overwrote the guard of its stack frame",
    (20,): "tensor memory was used outside its allocation",
    (21,): "the block ended without freeing its tensor memory",
    (22,): "the code needs a newer driver",
    (25, 28): "an instruction names a register that the warp cannot use",
    (29,): "an address is outside constant memory",
    (31,): "the arrivals at a barrier do not match its count",
    (32,): "the block's shared memory could not be used",
    (33,): "the stack of calls into the driver is broken",
    (34,): "a block that the warp needs is not present",
    (36,): "a TMA copy that the driver carries out for the kernel failed",
}


def meaning(code: int) -> str:
    unknown = f"the driver reports code {code}, which cudainfo does not know"
    return next((text for codes, text in _MEANINGS.items() if code in codes), unknown)
