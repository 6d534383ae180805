"""Which registers an instruction reads and writes, as far as following a loaded value needs.

Sets of registers are bit masks. Where an instruction is not known, it is taken to read more and to replace nothing.
"""

from __future__ import annotations

from cudainfo.sass.instruction import TRUE_PREDICATE, ZERO_REGISTER, Instruction, Op

_WIDE_SELECT = 0x607
_MOV, _SHARED_LOAD, _SLEEP = 0x002, 0x184, 0x15D
_GLOBAL_LOADS = frozenset((0x180, 0x181))  # LD, LDG
_LOADS = _GLOBAL_LOADS | {0x183, _SHARED_LOAD}  # LDL, LDS
_COMPARE_AND_SWAP = frozenset((0x18B, 0x18D, 0x1A9))
_ATOMICS = _COMPARE_AND_SWAP | {0x18A, 0x18C, 0x1A2, 0x1A3, 0x1A8}
_GENERIC_STORE = 0x185
_GLOBAL_WRITES = frozenset((0x186, 0x18E, 0x1A6))  # STG, RED
_WITH_PREDICATE_OUTPUT = frozenset((0x010, 0x011, 0x012))  # IADD3, LEA, LOP3
# MOV, SEL, SHF, FMUL, FADD, FFMA, IMAD, VIADD
_NARROW = _WITH_PREDICATE_OUTPUT | {_MOV, 0x007, 0x019, 0x020, 0x021, 0x023, 0x024, 0x036}
_COMPARISONS = frozenset((0x00B, 0x00C))  # FSETP, ISETP
_TWO_INPUTS = _COMPARISONS | {0x007, 0x020, 0x021, 0x036}
_ON_PREDICATES = frozenset((0x006, 0x01C))  # VOTE, PLOP3
_WIDE = frozenset((0x025, 0x035))  # IMAD.WIDE, and IADD from sm_120 on
_FRESH_VALUES = frozenset((0x006, 0x119, 0x182))  # VOTE, S2R, LDC
_TO_UNIFORM = frozenset((0x0CA, 0x1C2))  # R2UR
_CLOCK_READS = frozenset((0x005, 0x0CB))  # CS2R, CS2UR
_CLOCKS = range(0x50, 0x54)
_CONTROL = (Op.BRANCH, Op.BARRIER, Op.BARRIER_ARRIVE, Op.RECONVERGE, Op.WARP_SYNC, Op.IDLE, Op.LEAVE, Op.CALL)


def _code(instruction: Instruction) -> int:
    return instruction.bits(0, 9)


def register_mask(first: int, most: int) -> int:
    """Operands of two and four registers are aligned."""
    count = min(most, first & -first or most)
    return 0 if first == ZERO_REGISTER else (1 << count) - 1 << first


def _is_uniform(instruction: Instruction) -> bool:
    return 0x080 <= _code(instruction) < 0x100 and _code(instruction) not in _TO_UNIFORM


def _memory_width(instruction: Instruction) -> int:
    size = instruction.bits(73, 3)
    if _code(instruction) in _ATOMICS:
        return 1 if size in (0, 1, 3) else 4  # U32, S32, F32
    return {5: 2, 6: 4, 7: 4}.get(size, 1)


def _arithmetic_width(instruction: Instruction) -> int:
    code = _code(instruction)
    # From sm_120 on, MOV, SEL and ISETP have 64-bit forms.
    if instruction.sm_version >= 120 and (code == 0x007 or (code in (_MOV, 0x00C) and instruction.bits(80, 1))):
        return 2
    return 1 if code in _NARROW or code in _COMPARISONS else 2


def reads(instruction: Instruction) -> int:
    code = _code(instruction)
    first, second, third = (instruction.bits(at, 8) for at in (24, 32, 64))
    if instruction.op in _CONTROL or _is_uniform(instruction) or code in _ON_PREDICATES:
        return 0
    if code in _TO_UNIFORM:
        return register_mask(first, 1)
    if code in _LOADS:
        return register_mask(first, 2)
    if code == _GENERIC_STORE and instruction.sm_version < 80:
        second = third
    if code in _ATOMICS or code in _GLOBAL_WRITES or code == _GENERIC_STORE:
        compared = register_mask(third, 2) if code in _COMPARE_AND_SWAP else 0
        return register_mask(first, 2) | register_mask(second, _memory_width(instruction)) | compared
    if instruction.op is not Op.ARITHMETIC:
        return register_mask(first, 4) | register_mask(second, 4) | register_mask(third, 4)
    width = _arithmetic_width(instruction)
    second_is_register = instruction.bits(9, 3) == 1 or instruction.bits(0, 12) == _WIDE_SELECT
    found = register_mask(second, width) if second_is_register else 0
    if code != _MOV:
        found |= register_mask(first, width)
    return found if code == _MOV or code in _TWO_INPUTS else found | register_mask(third, width)


def results(instruction: Instruction) -> int:
    """For a load, an atomic or what `only_carries`: the registers that it may write."""
    code = _code(instruction)
    if code in _LOADS or code in _ATOMICS:
        return register_mask(instruction.bits(16, 8), _memory_width(instruction))
    return register_mask(instruction.bits(16, 8), _arithmetic_width(instruction)) if code < 0x100 else 0


def replaces(instruction: Instruction) -> int:
    """The registers whose old values are surely gone afterwards."""
    code = _code(instruction)
    if instruction.guard or code in _COMPARE_AND_SWAP:
        return 0
    if code in _LOADS:
        return results(instruction)
    return register_mask(instruction.bits(16, 8), 1) if code in _NARROW | _WIDE | _FRESH_VALUES | _ATOMICS else 0


def only_carries(instruction: Instruction) -> bool:
    """Whether what it reads goes only into its `results`, or out to memory that plain loads do not follow."""
    code = _code(instruction)
    if code in _WITH_PREDICATE_OUTPUT or code in _WIDE:
        return instruction.bits(81, 3) == TRUE_PREDICATE
    if code == _GENERIC_STORE:
        return _is_strong(instruction)
    return code in _NARROW or code in _LOADS or code in _ATOMICS or code in _GLOBAL_WRITES


def _is_strong(instruction: Instruction) -> bool:
    if instruction.sm_version < 80:
        return bool(instruction.bits(80, 1))
    return instruction.bits(77, 4) not in (0, 4)  # Plain, CONSTANT


def reads_others_writes(instruction: Instruction) -> bool:
    """Whether it is an atomic, or a volatile or atomic load. Of shared memory's loads that cannot be told."""
    code = _code(instruction)
    return code in _ATOMICS or (code in _GLOBAL_LOADS and _is_strong(instruction))


def is_made_for_waiting(instruction: Instruction) -> bool:
    return instruction.op is Op.MBARRIER_TEST or _code(instruction) in (_SLEEP, *_COMPARE_AND_SWAP)


def rereads_shared_memory(instruction: Instruction, loop: list[Instruction]) -> bool:
    """Whether it loads the same shared address in every round, which the compiler does only if it is volatile."""
    if _code(instruction) != _SHARED_LOAD:
        return False
    address = register_mask(instruction.bits(24, 8), 1)
    uniform_address = instruction.bits(32, 6) if instruction.bits(91, 1) else None
    return not any(
        other.op is Op.BARRIER
        or (other.bits(16, 6) == uniform_address if _is_uniform(other) else results(other) & address)
        for other in loop
    )


def passes_time(instruction: Instruction) -> bool:
    """Whether it sleeps or reads a clock."""
    return _code(instruction) == _SLEEP or (_code(instruction) in _CLOCK_READS and instruction.bits(72, 8) in _CLOCKS)
