"""Decodes the few machine instructions that tell what a warp waits for.

NVIDIA does not publish the encoding. These fields were read off nvdisasm's output, and tests/compiler/test_sass.py
compares them with it for every architecture in KNOWN_ARCHITECTURES.
"""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

INSTRUCTION_SIZE = 16
ZERO_REGISTER = 255
TRUE_PREDICATE = 7
KNOWN_ARCHITECTURES = frozenset((75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121))


class Op(Enum):
    __hash__ = object.__hash__  # Enum's own is slow.

    ARITHMETIC = auto()
    """Works on registers alone, in fixed time."""
    MATRIX = auto()
    BARRIER = auto()
    """A block barrier that blocks: BAR.SYNC or BAR.RED."""
    BARRIER_ARRIVE = auto()
    CLUSTER_WAIT = auto()
    MBARRIER_TEST = auto()
    WARP_SYNC = auto()
    RECONVERGE = auto()
    """BSYNC, where the two sides of a branch meet again."""
    TRAP = auto()
    BRANCH = auto()
    INDIRECT_BRANCH = auto()
    CALL = auto()
    LEAVE = auto()
    IDLE = auto()
    """Neither computes nor touches the program's memory: sleeps, yields, reads clocks and constants."""
    OTHER = auto()


# The low nine bits name the operation; the next three say which kinds of operand it has.
_OPS = {
    **dict.fromkeys(range(0x100), Op.ARITHMETIC),
    **dict.fromkeys((0x037, 0x03C), Op.MATRIX),  # IMMA, HMMA
    0x086: Op.IDLE,  # VOTEU
    0x0B9: Op.IDLE,  # ULDC
    0x118: Op.ARITHMETIC,  # NOP
    0x119: Op.IDLE,  # S2R
    0x11B: Op.IDLE,  # ENDCOLLECTIVE
    0x11D: Op.BARRIER,
    0x141: Op.RECONVERGE,
    0x142: Op.IDLE,  # BREAK
    0x143: Op.CALL,
    0x144: Op.CALL,
    0x145: Op.IDLE,  # BSSY
    0x146: Op.IDLE,  # YIELD
    0x147: Op.BRANCH,
    0x148: Op.WARP_SYNC,
    0x149: Op.INDIRECT_BRANCH,  # BRX
    0x14A: Op.INDIRECT_BRANCH,  # JMP
    0x14C: Op.INDIRECT_BRANCH,  # JMX
    0x14D: Op.LEAVE,  # EXIT
    0x150: Op.LEAVE,  # RET
    0x158: Op.INDIRECT_BRANCH,  # BRXU
    0x159: Op.INDIRECT_BRANCH,  # JMXU
    0x15C: Op.TRAP,
    0x15D: Op.IDLE,  # NANOSLEEP
    0x182: Op.IDLE,  # LDC
    0x1AC: Op.IDLE,  # LDCU
    0x1C3: Op.IDLE,  # S2UR
}
_OPS_FROM_SM_90 = {0xDC7: Op.CLUSTER_WAIT, 0x5A7: Op.MBARRIER_TEST}


class BarrierOperands(NamedTuple):
    """Each is None where the register holds it; with both None it holds threads << 16 | number."""

    number: int | None
    threads: int | None
    """0 for the whole block."""
    register: int


class Instruction(NamedTuple):
    op: Op
    word: int
    sm_version: int

    def bits(self, first: int, count: int) -> int:
        return self.word >> first & (1 << count) - 1

    @property
    def guard(self) -> tuple[int, bool] | None:
        """The predicate that decides whether it runs, and the value that lets it."""
        return None if self.bits(12, 4) == TRUE_PREDICATE else (self.bits(12, 3), not self.bits(15, 1))

    @property
    def is_conditional(self) -> bool:
        """For a branch, exit or return: whether the next instruction can follow it."""
        return self.guard is not None or self.has_second_condition

    @property
    def has_second_condition(self) -> bool:
        """For the same: whether another predicate, or the warp's divergence, has a say besides the guard."""
        is_special_branch = self.op is Op.BRANCH and (self.bits(32, 2) != 0 or self.bits(91, 1) != 0)
        return is_special_branch or self.bits(87, 4) != TRUE_PREDICATE

    @property
    def is_exit(self) -> bool:
        """For a LEAVE: whether it ends the thread, not just the function."""
        return self.bits(0, 9) == 0x14D

    @property
    def defers_blocking(self) -> bool:
        """For a barrier: whether the warp runs on through arithmetic before it stops."""
        return bool(self.bits(80, 1))

    @property
    def barrier(self) -> BarrierOperands:
        operands = self.bits(9, 3)
        number = self.bits(54, 4) if operands in (4, 5) else None
        threads = self.bits(42, 12) if operands in (2, 5) else None
        return BarrierOperands(number, threads, self.bits(32, 8))

    @property
    def branch_distance(self) -> int:
        """For a branch: bytes from the next instruction to its target."""
        words, width = self.bits(34, 48), 48
        if self.sm_version >= 90:
            words, width = words << 8 | self.bits(16, 8), 56
        return 4 * (words - (1 << width) if words >> (width - 1) else words)

    @property
    def sync_mask(self) -> tuple[int | None, int]:
        """For a WARPSYNC: the lanes that it waits for, or None and the register that names them."""
        if self.bits(9, 3) == 1:
            return None, self.bits(24 if self.sm_version >= 90 else 32, 8)
        return 0xFFFFFFFF if self.sm_version >= 90 else self.bits(32, 32), 0

    def may_write_register(self, number: int) -> bool:
        """For arithmetic, whose results mostly take one register or a pair. Errs towards yes."""
        first = self.bits(16, 8)
        if self.op is Op.MATRIX:
            return first <= number < first + 8
        is_narrow = self.bits(0, 9) in (0x002, 0x010, 0x012, 0x019, 0x024)  # MOV, IADD3, LOP3, SHF, IMAD
        return number == first or (number == first + 1 and first % 2 == 0 and not is_narrow)

    def may_write_predicate(self, number: int) -> bool:
        """For arithmetic. Errs towards yes."""
        return self.bits(0, 9) != 0x002 and number in (self.bits(81, 3), self.bits(84, 3))

    def packs_barrier_number(self, packed: int) -> int | None:
        """If this is `LOP3 packed, packed, 0xf, source`, which sm_90 and later put before a barrier: the source."""
        is_pack = self.bits(0, 16) == 0x7812 and self.bits(32, 32) == 0xF and self.bits(72, 8) == 0xF8
        return self.bits(64, 8) if is_pack and self.bits(16, 8) == self.bits(24, 8) == packed else None

    def unpacks_barrier_threads(self, packed: int) -> bool:
        """Whether this is `SHF.R.U32 packed, packed, 16`, which sm_90 and later put after a barrier."""
        is_shift = self.bits(0, 16) == 0x7819 and self.bits(32, 32) == 16 and self.bits(64, 16) == 0x16FF
        return is_shift and self.bits(16, 8) == self.bits(24, 8) == packed


def decode(word: int, sm_version: int) -> Instruction:
    op = (_OPS_FROM_SM_90.get(word & 0xFFF) if sm_version >= 90 else None) or _OPS.get(word & 0x1FF, Op.OTHER)
    if op is Op.BARRIER and word >> 77 & 1:
        op = Op.BARRIER_ARRIVE
    return Instruction(op, word, sm_version)
