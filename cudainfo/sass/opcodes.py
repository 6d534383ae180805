"""The opcode table. NVIDIA does not publish the encoding: it was read off nvdisasm, which tests/compiler checks.

Each row lists the operands that its opcodes write (defs) and read (uses), which sass/defuse.py interprets:

    Rd Ra Rb Rc Re    the register fields; with a U in front, as in URb, a uniform register
    B                 the second source, which the form makes a register, a uniform register or neither
    Pu Pv Pp Pq Pr    the predicate fields; Pg is the guard, and PR is all predicates
    Rd:2, Rd:n        a group of registers, where n is the data width that the instruction encodes
    Rd:2?             only some variants of the opcode have this operand, or all of it

For an opcode of the uniform datapath, R and P stand for the uniform banks.
"""

from enum import Enum, auto
from typing import NamedTuple


class Op(Enum):
    """The class of an instruction, as far as control flow and waiting are concerned."""

    __hash__ = object.__hash__  # Enum's own is slow.

    ARITHMETIC = auto()
    """Works on registers alone, with fixed latency."""
    MATRIX = auto()
    BARRIER = auto()
    """A block barrier that blocks: BAR.SYNC or BAR.RED."""
    BARRIER_ARRIVE = auto()
    CLUSTER_WAIT = auto()
    MBARRIER_TEST = auto()
    ALLOCATION = auto()
    """Tries to get registers or tensor memory. The compiler puts it in a loop that repeats it until it succeeds."""
    WARP_SYNC = auto()
    RECONVERGE = auto()
    TRAP = auto()
    BRANCH = auto()
    INDIRECT_BRANCH = auto()
    CALL = auto()
    LEAVE = auto()
    IDLE = auto()
    """Neither computes nor touches the program's memory: sleeps, yields, reads special registers and constants."""
    OTHER = auto()


class Space(Enum):
    __hash__ = object.__hash__

    GLOBAL = "global"
    GENERIC = "generic"
    SHARED = "shared"
    LOCAL = "local"


class Opcode(NamedTuple):
    name: str
    """nvdisasm's mnemonic. A suffix tells apart opcodes that share one."""
    op: Op
    defs: str | None = None
    """None if it may write any register."""
    uses: str = "Ra:4 Rb:4 Rc:4 URa:4 URb:4 URc:4 URe:4 PR"
    """By default, whatever the usual operand fields could name."""
    memory: str | None = None
    """For a plain memory access: "load", "store", "atomic", or "reduction", an atomic without a result."""
    space: Space = Space.GENERIC


_ALU, _IDLE, _OTHER = Op.ARITHMETIC, Op.IDLE, Op.OTHER
_ATOMIC, _COMPARE_AND_SWAP = "Ra:2 Rb:n URc:2", "Ra:2 Rb:n Rc:n"
# Codes below 0x200 are the low nine bits. Longer ones include the form, and take precedence.
_TABLE = (
    Opcode("MOV=002 UMOV=082", _ALU, "Rd:n", "B:n"),
    Opcode("SEL=007 USEL=087", _ALU, "Rd:n", "Ra:n B:n Pp"),
    Opcode("SEL=607", _ALU, "Rd:2", "Ra:2 Rb:2 Pp"),
    Opcode("P2R=003 UP2UR=083", _ALU, "Rd", "Ra B PR"),
    Opcode("R2P=004", _ALU, "PR?", "Ra B"),
    Opcode("CS2R=005 CS2UR=0cb", _ALU, "Rd Rd:2?", ""),
    Opcode("VOTE=006", _ALU, "Rd Pu", "Pp"),
    Opcode("FSEL=008 FMNMX=009 FSET=00a HSET2=033 HMNMX2=040 UFSEL=051", _ALU, "Rd", "Ra B Pp"),
    Opcode("FSETP=00b HSETP2=034 UFSETP=053", _ALU, "Pu Pv", "Ra B Pp"),
    Opcode("ISETP=00c UISETP=08c", _ALU, "Pu Pv", "Ra:n B:n Pp Pr"),
    Opcode("DSETP=02a", _ALU, "Pu Pv", "Ra:2 B:2 Pp"),
    Opcode("PLOP3=01c UPLOP3=09c", _ALU, "Pu Pv", "Pp Pq Pr UPr"),
    Opcode("IADD3=010 UIADD3=090", _ALU, "Rd Pu Pv", "Ra B Rc Pp Pq"),
    Opcode("UIADD3.64=097", _ALU, "Rd:2 Pu Pv", "Ra:2 B:2 Rc:2 Pp Pq"),
    Opcode("IADD=035", _ALU, "Rd:n Pu", "Ra:n B:n Pp"),
    Opcode("LEA=011 LOP3=012 ULEA=091 ULOP3=092", _ALU, "Rd Pu", "Ra B Rc Pp"),
    Opcode("IMAD=024 UIMAD=0a4 VHMNMX=047", _ALU, "Rd", "Ra B Rc Pp"),
    Opcode("IMAD.WIDE=025 UIMAD.WIDE=0a5", _ALU, "Rd:2 Pu", "Ra B:2 Rc:2 Pp"),
    Opcode("IMAD.HI=027", _ALU, "Rd Pu", "Ra B:2 Rc:2 Pp"),
    Opcode("IMNMX=017 UIMNMX=085", _ALU, "Rd Rd:2? Pu? Pv?", "Ra:2 B:2 Pp Pq"),
    Opcode("VIMNMX=048 UVIMNMX=04a", _ALU, "Rd Pu? Pv?", "Ra B Pp"),
    Opcode("VIMNMX3=00f VIADDMNMX=046", _ALU, "Rd Pu? Pv?", "Ra B Rc Pp"),
    Opcode("IABS=013 I2FP=045 UPOPC=0bf", _ALU, "Rd", "B"),
    Opcode("UI2F=05a UFLO=0bd", _ALU, "Rd Pu?", "B"),
    Opcode("SGXT=01a FMUL=020 FADD=021 HADD2=030 HMUL2=032 VIADD=036 UFADD=054", _ALU, "Rd", "Ra B"),
    Opcode("PRMT=016 SHF=019 FFMA=023 IDP=026 HFMA2=031 UFFMA=055 UPRMT=096 USHF=099", _ALU, "Rd", "Ra B Rc"),
    Opcode("I2IP=039 F2FP=03e F2IP=043", _ALU, "Rd", "Ra B Rc"),
    Opcode("DMUL=028", _ALU, "Rd:2", "Ra:2 B:2"),
    Opcode("DADD=029 DFMA=02b", _ALU, "Rd:2", "Ra:2 B:2 Rc:2"),
    Opcode("R2UR=0ca", _ALU, "URd Pu?", "Ra"),
    Opcode("CREDUX=0cc", _ALU, "URd", "Ra"),
    Opcode("NOP=118 PREEXIT=02d ACQBULK=02e", _ALU, "", ""),
    Opcode("ELECT=02f", _ALU, "URd Pu", "Pp"),
    Opcode("ULDC=0bb", _ALU, "Rd Rd:2?", "Ra"),
    Opcode("STSM=044", _ALU, "", "Ra Rb:4 URc"),
    Opcode("LDSM=03b", _ALU, "Rd Rd:4?", "Ra URb"),
    Opcode("DMMA=03f QMMA=07a", _ALU, "Rd:8?", "Ra:8 Rb:8 Rc:8 Re"),
    Opcode("IMMA=037 HMMA=03c", Op.MATRIX, "Rd Rd:4?", "Ra:4 Rb:4 Rc:4"),
    Opcode("FLO=100", _OTHER, "Rd Pu", "B"),
    Opcode("BREV=101 F2F=104 F2I=105 I2F=106 FRND=107 MUFU=108 POPC=109", _OTHER, "Rd", "B"),
    Opcode("F2F.64=110 F2I.64=111 I2F.64=112 FRND.64=113", _OTHER, "Rd Rd:2?", "B:2"),
    Opcode("FCHK=102", _OTHER, "Pu", "Ra B"),
    Opcode("R2UR=1c2", _OTHER, "URd Pu?", "Ra"),
    Opcode("REDUX=1c4", _OTHER, "URd", "Ra"),
    Opcode("B2R=11c BMOV=155 SHFL=189 MATCH=1a1 QSPC=1aa", _OTHER, "Rd? Pu?"),
    Opcode("VOTEU=086", _IDLE, "URd UPu", "Pp"),
    Opcode("S2R=119 S2UR=1c3", _IDLE, "Rd", ""),
    Opcode("LDC=182", _IDLE, "Rd:n", "Ra URa:2"),
    Opcode("ULDC=0b9 LDCU=1ac", _IDLE, "Rd:n", "URa:2"),
    Opcode("LD=180", _OTHER, "Rd:n", "Ra:2 URb:2 PR", "load"),
    Opcode("LDG=181", _OTHER, "Rd:n Pu", "Ra:2 URb:2 PR", "load", Space.GLOBAL),
    Opcode("LDL=183", _OTHER, "Rd:n", "Ra URb:2", "load", Space.LOCAL),
    Opcode("LDS=184", _OTHER, "Rd:n", "Ra URb", "load", Space.SHARED),
    Opcode("ST=185", _OTHER, "", "Ra:2 Rb:n URc:2", "store"),
    Opcode("ST=385", _OTHER, "", "Ra:2 Rc:n", "store"),
    Opcode("STG=186", _OTHER, "", "Ra:2 Rb:n URc:2", "store", Space.GLOBAL),
    Opcode("STL=187", _OTHER, "", "Ra Rb:n URc:2", "store", Space.LOCAL),
    Opcode("STS=188", _OTHER, "", "Ra Rb:n URc", "store", Space.SHARED),
    Opcode("ATOM=18a ATOM.FLOAT=1a2", _OTHER, "Rd:n Pu", _ATOMIC, "atomic"),
    Opcode("ATOMG=1a8 ATOMG.FLOAT=1a3", _OTHER, "Rd:n Pu", _ATOMIC, "atomic", Space.GLOBAL),
    Opcode("ATOMS=18c", _OTHER, "Rd:n", _ATOMIC, "atomic", Space.SHARED),
    Opcode("ATOM.CAS=18b", _OTHER, "Rd:n? Pu", _COMPARE_AND_SWAP, "atomic"),
    Opcode("ATOMG.CAS=1a9", _OTHER, "Rd:n? Pu", _COMPARE_AND_SWAP, "atomic", Space.GLOBAL),
    Opcode("ATOMS.CAS=18d", _OTHER, "Rd:n? Pu?", _COMPARE_AND_SWAP, "atomic", Space.SHARED),
    Opcode("RED=18e REDG.FLOAT=1a6", _OTHER, "", _ATOMIC, "reduction", Space.GLOBAL),
    Opcode("STG.256=17f", _OTHER, "", "Ra:2 Rb:4 Rd:4 URc:2"),
    Opcode("LDGMC=9a4", _OTHER, "Rd Rd:2?"),
    Opcode("LDGSTS=1ae", _OTHER, "", "Rd Ra:2 URc:2 Pp"),
    Opcode("CCTL=18f BMOV=156", _OTHER, ""),
    Opcode("DEPBAR=11a MEMBAR=192 ERRBAR=1ab LDGDEPBAR=1af", _OTHER, "", ""),
    Opcode("LDG.256=17e STAS=1bd REDAS=1be USETMAXREG=9c8", _OTHER),
    Opcode("SYNCS=1a7", _OTHER, "Rd:2? Pu?"),
    Opcode("SYNCS.PHASECHK=5a7", Op.MBARRIER_TEST, "Pu", "Ra Rb URc"),
    Opcode("UCGABAR_ARV=9c7 ARRIVES=1b0 UTCBAR=1e9", _OTHER),
    Opcode("UCGABAR_WAIT=dc7", Op.CLUSTER_WAIT),
    Opcode("UTCATOMSWS=5e3", Op.ALLOCATION),
    Opcode("BAR=11d", Op.BARRIER, "", "Pp"),
    Opcode("WARPSYNC=148", Op.WARP_SYNC, "", "Pp"),
    Opcode("BSYNC=141", Op.RECONVERGE, "", "Pp"),
    Opcode("ENDCOLLECTIVE=11b BREAK=142 BSSY=145 YIELD=146 NANOSLEEP=15d", _IDLE, "", "B Pp"),
    Opcode("BPT=15c", Op.TRAP, "", ""),
    Opcode("BRA=147", Op.BRANCH, "", "Pp URa UPa"),
    Opcode("BRX=149", Op.INDIRECT_BRANCH, "", "Ra:2 Pp"),
    Opcode("JMP=14a JMX=14c BRXU=158 JMXU=159", Op.INDIRECT_BRANCH),
    Opcode("CALL.ABS=143 CALL.REL=144", Op.CALL, None, "Pp URa:2"),
    Opcode("CALL.ABS=343 CALL.REL=344", Op.CALL, None, "Ra:2 Pp"),
    Opcode("EXIT=14d", Op.LEAVE, "", "Pp"),
    Opcode("RET=150", Op.LEAVE, "", "Ra:2 Pp"),
)
_BY_CODE = {int(entry[-3:], 16): row._replace(name=entry[:-4]) for row in _TABLE for entry in row.name.split()}
_HALF_FMA = Opcode("HFMA2.MMA", _ALU, "Rd", "Ra B Rc")
"""What IADD's code meant before sm_100."""
_UNKNOWN, _UNKNOWN_ARITHMETIC = Opcode("", _OTHER), Opcode("", _ALU)


def opcode_of(word: int, sm_version: int) -> Opcode:
    code = word & 0x1FF
    if code == 0x035 and sm_version < 100:
        return _HALF_FMA
    return _BY_CODE.get(word & 0xFFF) or _BY_CODE.get(code) or (_UNKNOWN_ARITHMETIC if code < 0x100 else _UNKNOWN)
