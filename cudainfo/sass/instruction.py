"""One machine instruction, with named accessors for its fields. Only this package reads raw bits."""

from typing import NamedTuple

from cudainfo.sass.opcodes import Op as Op
from cudainfo.sass.opcodes import Opcode, opcode_of

INSTRUCTION_SIZE = 16
ZERO_REGISTER = 255
TRUE_PREDICATE = 7
KNOWN_ARCHITECTURES = frozenset((75, 80, 86, 87, 88, 89, 90, 100, 103, 107, 110, 120, 121))
_EXCHANGE = 8
_CLOCKS = range(0x50, 0x54)
"""The special registers SR_CLOCKLO to SR_GLOBALTIMERHI."""


class BarrierOperands(NamedTuple):
    """`number` or `threads` is None if `register` holds it. If both are, it holds threads << 16 | number."""

    number: int | None
    threads: int | None
    """0 for the whole block."""
    register: int


class Register(NamedTuple):
    bank: str
    """R or UR."""
    number: int


class Constant(NamedTuple):
    bank: int
    offset: int


Operand = Register | Constant | int


class Instruction(NamedTuple):
    op: Op
    word: int
    sm_version: int
    opcode: Opcode

    def bits(self, first: int, count: int) -> int:
        return self.word >> first & (1 << count) - 1

    def signed_bits(self, first: int, count: int) -> int:
        value = self.bits(first, count)
        return value - (value >> (count - 1) << count)

    @property
    def form(self) -> int:
        """Which kinds of operand it has. For arithmetic, the second source is a register in 1, an immediate in 4."""
        return self.bits(9, 3)

    @property
    def destination(self) -> int:
        return self.bits(16, 8)

    @property
    def source(self) -> int:
        """The first source register, or the register of an address."""
        return self.bits(24, 8)

    @property
    def immediate(self) -> int | None:
        """For arithmetic: the second source, if it is a 32-bit immediate."""
        return self.bits(32, 32) if self.form == 4 else None

    @property
    def second_source(self) -> Operand | None:
        """For arithmetic, without any negation. None in the forms that keep the third source in its field."""
        return self.operand(self.form)

    def operand(self, form: int) -> Operand | None:
        """The field at bit 32, as a second source of that form."""
        if form == 1:
            return Register("R", self.bits(32, 8))
        if form == 6:
            return Register("UR", self.bits(32, 8))
        return self.bits(32, 32) if form == 4 else Constant(*self.constant) if form == 5 else None

    @property
    def constant(self) -> tuple[int, int]:
        """For LDC: the bank, and the offset that is added to `source`."""
        return self.bits(54, 5), self.bits(38, 16)

    @property
    def guard(self) -> tuple[int, bool] | None:
        """The guard predicate's number, and the value with which the instruction executes."""
        return None if self.bits(12, 4) == TRUE_PREDICATE else (self.bits(12, 3), not self.bits(15, 1))

    @property
    def is_conditional(self) -> bool:
        """For a branch, exit or return: whether the next instruction can follow it."""
        return self.guard is not None or self.has_second_condition

    @property
    def has_second_condition(self) -> bool:
        """For a branch, exit or return: whether it also depends on a second predicate or on divergence."""
        is_special_branch = self.op is Op.BRANCH and (self.bits(32, 2) != 0 or self.bits(91, 1) != 0)
        return is_special_branch or self.bits(87, 4) != TRUE_PREDICATE

    @property
    def is_exit(self) -> bool:
        """For a LEAVE: whether it ends the thread, not just the function."""
        return self.opcode.name == "EXIT"

    @property
    def defers_blocking(self) -> bool:
        """For a barrier: whether the warp runs on through arithmetic before it stops."""
        return bool(self.bits(80, 1))

    @property
    def barrier(self) -> BarrierOperands:
        number = self.bits(54, 4) if self.form in (4, 5) else None
        threads = self.bits(42, 12) if self.form in (2, 5) else None
        return BarrierOperands(number, threads, self.bits(32, 8))

    @property
    def branch_distance(self) -> int:
        """For a branch: bytes from the next instruction to its target."""
        words = self.signed_bits(34, 48)
        return 4 * (words << 8 | self.bits(16, 8) if self.sm_version >= 90 else words)

    @property
    def sync_mask(self) -> Operand | None:
        """For a WARPSYNC: the lanes that it waits for."""
        if self.sm_version < 90:
            return self.second_source
        return Register("R", self.source) if self.form == 1 else 0xFFFFFFFF if self.form == 4 else None

    @property
    def is_collective(self) -> bool:
        """For a WARPSYNC: whether lanes at any other collective one can join it. Else all must come to the same PC."""
        return self.sm_version >= 90 and bool(self.bits(86, 1))

    @property
    def requested_registers(self) -> int | None:
        """For `setmaxnreg.inc`: the registers that each thread is to have."""
        return self.bits(32, 10) if self.op is Op.ALLOCATION and self.opcode.name == "USETMAXREG" else None

    @property
    def may_arrive_remotely(self) -> bool:
        """Whether it is the form of an mbarrier's arrival that can reach another block of the cluster."""
        return self.opcode.name == "SYNCS" and bool(self.bits(74, 1))

    @property
    def arrives_later(self) -> bool:
        """Whether it has the hardware arrive on an mbarrier once earlier copies or matrix operations are done."""
        return self.opcode.name in ("ARRIVES", "UTCBAR")

    @property
    def waits_for_grid(self) -> bool:
        """Whether it is `griddepcontrol.wait`."""
        return self.opcode.name == "ACQBULK"

    @property
    def reads_time(self) -> bool:
        """Whether it reads a clock or sleeps."""
        name = self.opcode.name
        return name == "NANOSLEEP" or (name in ("CS2R", "CS2UR") and self.bits(72, 8) in _CLOCKS)

    @property
    def is_strong(self) -> bool:
        """For a global or generic load or store: whether it is volatile or atomic, not plain or CONSTANT."""
        return bool(self.bits(80, 1)) if self.sm_version < 80 else self.bits(77, 4) not in (0, 4)

    @property
    def may_take_lock(self) -> bool:
        """Whether it is a compare-and-swap, or an exchange whose result is kept."""
        is_exchange = self.bits(87, 4) == _EXCHANGE and not self.opcode.name.endswith(".FLOAT")
        is_swap = self.opcode.memory == "atomic" and (self.opcode.name.endswith(".CAS") or is_exchange)
        return is_swap and self.destination != ZERO_REGISTER

    @property
    def is_plain_comparison(self) -> bool:
        """Whether it is an ISETP that depends on no predicate: unguarded, not combined with one, and not .EX."""
        return self.opcode.name == "ISETP" and not (self.is_conditional or self.bits(72, 1))

    @property
    def is_increment(self) -> bool:
        """Whether it always adds an immediate to a register, in place."""
        is_sum = self.opcode.name == "VIADD" or (self.opcode.name == "IADD3" and self.bits(64, 8) == ZERO_REGISTER)
        return is_sum and self.immediate is not None and not self.guard and self.destination == self.source

    def packs_barrier_number(self, packed: int) -> int | None:
        """If this is `LOP3 packed, packed, 0xf, source`, which sm_90 and later put before a barrier: the source."""
        is_pack = self.opcode.name == "LOP3" and self.immediate == 0xF and self.bits(72, 8) == 0xF8
        return self.bits(64, 8) if is_pack and not self.guard and self.destination == self.source == packed else None

    def unpacks_barrier_threads(self, packed: int) -> bool:
        """Whether this is `SHF.R.U32 packed, packed, 16`, which sm_90 and later put after a barrier."""
        is_shift = self.opcode.name == "SHF" and self.immediate == 16 and self.bits(64, 16) == 0x16FF
        return is_shift and not self.guard and self.destination == self.source == packed


def decode(word: int, sm_version: int) -> Instruction:
    opcode = opcode_of(word, sm_version)
    op = opcode.op
    if op is Op.BARRIER and word >> 77 & 1:
        op = Op.BARRIER_ARRIVE
    elif opcode.name == "USETMAXREG" and word >> 73 & 1:
        op = Op.ALLOCATION
    return Instruction(op, word, sm_version, opcode)


def opcode_names(code: memoryview, sm_version: int) -> set[str]:
    """The opcodes that occur in the code. Much faster than decoding it."""
    first_bytes = set(zip(code[::INSTRUCTION_SIZE], code[1::INSTRUCTION_SIZE], strict=False))
    return {opcode_of(high << 8 | low, sm_version).name for low, high in first_bytes}
