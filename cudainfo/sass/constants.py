"""Which words of a constant bank a function reads."""

from cudainfo.sass.accesses import data_size
from cudainfo.sass.cfg import Cfg
from cudainfo.sass.instruction import Instruction, Op

_THIRD_SOURCE, _SECOND_SOURCE = 3, 5
"""The forms of arithmetic that have a constant as an operand."""
_LOADS = ("LDC", "ULDC", "LDCU")
_PAIRS = ("DADD", "DMUL", "DFMA", "DSETP", "F2F.64", "F2I.64", "I2F.64", "FRND.64")
_PAIR_AS_THIRD = ("IMAD.WIDE", "IMAD.HI")
_SLOW = (*_PAIRS, "FLO", "BREV", "F2F", "F2I", "I2F", "FRND", "MUFU", "POPC", "FCHK")
"""Arithmetic of variable latency."""


def grid_dim_offset(sm_version: int) -> int:
    """In bank 0."""
    return 0x370 if sm_version >= 100 else 12


def words_read(cfg: Cfg, bank: int) -> set[int]:
    """Returns the offsets of the words that instructions name. A load with an index may read later ones too."""
    reads = filter(None, (_read(cfg.at(pc)) for pc in cfg.pcs))
    return {at for own, offset, size in reads if own == bank for at in range(offset & ~3, offset + size, 4)}


def _read(instruction: Instruction) -> tuple[int, int, int] | None:
    """The bank, the offset and the size."""
    name, form, (bank, offset) = instruction.opcode.name, instruction.form, instruction.constant
    if name in _LOADS:
        return bank, instruction.bits(37, 17) if name == "LDCU" else offset, data_size(instruction) or 4
    if form not in (_THIRD_SOURCE, _SECOND_SOURCE) or (instruction.op is not Op.ARITHMETIC and name not in _SLOW):
        return None
    return bank, offset, 8 if name in _PAIRS or (name in _PAIR_AS_THIRD and form == _THIRD_SOURCE) else 4
