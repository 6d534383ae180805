"""Which registers an instruction may change. One that is not listed here may change them all.

tests/compiler/test_accesses.py checks that nothing is missed of what nvdisasm's own analysis has an instruction define.
"""

from __future__ import annotations

from typing import NamedTuple

from cudainfo.cubin.operands import register_mask
from cudainfo.sass.instruction import Instruction


class Registers(NamedTuple):
    """A bit mask for each bank."""

    general: int = 0
    uniform: int = 0
    predicates: int = 0

    def __and__(self, other: Registers) -> Registers:
        return Registers(self[0] & other[0], self[1] & other[1], self[2] & other[2])

    def __or__(self, other: Registers) -> Registers:
        return Registers(self[0] | other[0], self[1] | other[1], self[2] | other[2])


EVERYTHING = Registers(-1, -1, -1)


def _codes(text: str) -> frozenset[int]:
    return frozenset(int(word.partition("=")[2], 16) for word in text.split())


_NOTHING = _codes(
    "NOP=118 DEPBAR=11a ENDCOLLECTIVE=11b BAR=11d BSYNC=141 BREAK=142 BSSY=145 YIELD=146 BRA=147 WARPSYNC=148 BRX=149 "
    "EXIT=14d RET=150 BMOV=156 BPT=15c NANOSLEEP=15d STG=17f ST=185 STG=186 STL=187 STS=188 RED=18e CCTL=18f "
    "MEMBAR=192 REDG=1a6 ERRBAR=1ab LDGSTS=1ae LDGDEPBAR=1af UISETP=08c UPLOP3=09c"
)
_PREDICATES_ONLY = _codes("FSETP=00b ISETP=00c PLOP3=01c DSETP=02a FCHK=102")
_ONE = _codes(
    "P2R=003 FSEL=008 FMNMX=009 IABS=013 PRMT=016 SHF=019 SGXT=01a FMUL=020 FADD=021 FFMA=023 IMAD=024 IDP=026 "
    "HADD2=030 HFMA2=031 HMUL2=032 HSET2=033 VIADD=036 F2FP=03e I2FP=045 BREV=101 F2F=104 F2I=105 I2F=106 FRND=107 "
    "MUFU=108 POPC=109 S2R=119"
)
_ONE_AND_PREDICATES = _codes(
    "VOTE=006 IADD3=010 LEA=011 LOP3=012 IMAD=027 VIADDMNMX=046 VIMNMX=048 FLO=100 B2R=11c BMOV=155 SHFL=189 MATCH=1a1 "
    "QSPC=1aa"
)
_PAIR = _codes("CS2R=005 DMUL=028 DADD=029 DFMA=02b F2F=110 F2I=111 I2F=112 FRND=113 LDC=182")
_PAIR_AND_PREDICATES = _codes("IMNMX=017 IMAD=025 IADD=035 SYNCS=1a7")
_PAIR_FROM_SM_100 = _codes("MOV=002 SEL=007")
_LOADS = _codes("LD=180 LDG=181 LDL=183 LDS=184")
_FOUR_AND_PREDICATES = _codes(
    "IMMA=037 LDSM=03b HMMA=03c ATOM=18a ATOM=18b ATOMS=18c ATOMS=18d ATOM=1a2 ATOMG=1a3 ATOMG=1a8 ATOMG=1a9"
)
_UNIFORM_PAIR = _codes(
    "UVIMNMX=04a UI2F=05a UMOV=082 VOTEU=086 USEL=087 UIADD3=090 ULEA=091 ULOP3=092 UPRMT=096 UIADD3=097 USHF=099 "
    "UIMAD=0a4 UIMAD=0a5 ULDC=0b9 UFLO=0bd CS2UR=0cb S2UR=1c3 REDUX=1c4"
)
_UNIFORM_AND_PREDICATES = _codes("R2UR=0ca R2UR=1c2")
_UNIFORM_LOAD, _TO_PREDICATES, _GLOBAL_LOAD = 0x1AC, 0x004, 0x181
_TWO_CARRIES = _codes("IADD3=010 VIADDMNMX=046 VIMNMX=048")
_ONE_CARRY = _codes("IMAD=025 SYNCS=1a7")
_ALL_PREDICATES = 0x7F


def may_write(instruction: Instruction) -> Registers:
    """Uniform predicates are left out."""
    code, first = instruction.bits(0, 9), instruction.bits(16, 8)
    predicates = (1 << instruction.bits(81, 3) | 1 << instruction.bits(84, 3)) & _ALL_PREDICATES

    if code in _NOTHING:
        return Registers()
    if code in _PREDICATES_ONLY:
        return Registers(predicates=predicates)
    if code == _TO_PREDICATES:
        return Registers(predicates=_ALL_PREDICATES)
    if code in _ONE or code in _PAIR:
        return Registers(register_mask(first, 1 if code in _ONE else 2))
    if code in _PAIR_FROM_SM_100:
        return Registers(register_mask(first, 2 if instruction.sm_version >= 100 else 1))
    if code in _ONE_AND_PREDICATES:
        return Registers(
            register_mask(first, 1), predicates=predicates if code in _TWO_CARRIES else _first_predicate(instruction)
        )
    if code in _PAIR_AND_PREDICATES:
        return Registers(
            register_mask(first, 2), predicates=_first_predicate(instruction) if code in _ONE_CARRY else predicates
        )
    if code in _LOADS:
        size = instruction.bits(73, 3)
        loaded = register_mask(first, 1 if size < 5 else 2 if size == 5 else 4)
        return Registers(loaded, predicates=_first_predicate(instruction) if code == _GLOBAL_LOAD else 0)
    if code in _FOUR_AND_PREDICATES:
        return Registers(register_mask(first, 4), predicates=predicates)
    if code in _UNIFORM_PAIR or code == _UNIFORM_LOAD:
        return Registers(uniform=register_mask(first, 8 if code == _UNIFORM_LOAD else 2))
    if code in _UNIFORM_AND_PREDICATES:
        return Registers(uniform=register_mask(first, 1), predicates=_first_predicate(instruction))
    return EVERYTHING


def _first_predicate(instruction: Instruction) -> int:
    return 1 << instruction.bits(81, 3) & _ALL_PREDICATES
