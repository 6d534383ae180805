"""The instructions of a kernel that access shared or global memory, and which pairs of them would be a race."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from typing import NamedTuple

from cudainfo.cubin.program import Program
from cudainfo.cubin.ptx import ptx_at
from cudainfo.cubin.waiting_loops import WaitingLoops
from cudainfo.sass.accesses import Access, access, is_atomic
from cudainfo.sass.cfg import Cfg, reachable
from cudainfo.sass.defuse import Bank, must_write, reads
from cudainfo.sass.instruction import Op
from cudainfo.sass.loops import LoopForest
from cudainfo.sass.opcodes import Space
from cudainfo.sass.statements import Statement

_PTX_ACCESS = re.compile(r"\b(?:ld|st|atom|red|ldmatrix)\.\S+")
_PTX_ATOMIC = re.compile(r"^(atom|red)\.|\.(relaxed|acquire|release)\b")
ORDERS_LANES = re.compile(r"NOP|WARPSYNC|BAR|SHFL|VOTEU?|MATCH|C?REDUX|ELECT|MEMBAR|FENCE|SYNCS|UCGABAR_\w+|WARPGROUP")
"""ptxas turns a `__syncwarp` into a NOP where it knows that the warp is converged."""


class CodePoint(NamedTuple):
    """An instruction, wherever its module is loaded."""

    function: str
    offset: int


class Strength(Enum):
    PLAIN = auto()
    UNKNOWN = auto()
    """Plain or volatile. In shared memory the two are one instruction, and only the PTX tells them apart."""
    VOLATILE = auto()
    ATOMIC = auto()
    WAITING = auto()
    """Part of a lock, a polling loop or a compare-and-swap loop."""


class Conflict(Enum):
    """What two overlapping accesses of different threads amount to, the gravest first."""

    RACE = 0
    VOLATILE = 1
    """A volatile write, and a volatile read that does not wait for it. It counts only if their order matters."""
    SAME_VALUE = 2


class Unjudged(Enum):
    ASYNCHRONOUS = re.compile(r"LDGSTS|UBLK(CP|RED)|UTMA(LDG|STG|REDG)|STAS|REDAS|[HIQB]GMMA|UTC\w*MMA|UTCCP")
    TEXTURE = re.compile(r"TEX|TLD4?|TXD|SULD|SUST|SUATOM|SURED")
    UNDECODED = re.compile(r"LD[GS]?|ST[GS]?|ATOM[GS]?|REDG?|LDSM|STSM|LDGMC")


class Site(NamedTuple):
    pc: int
    point: CodePoint
    access: Access
    statement: Statement
    writes: bool
    strength: Strength
    offsets: tuple[int, ...]
    """The bytes that count. ptxas may widen a load over words that the program never asked for."""

    @property
    def is_plain_store(self) -> bool:
        return self.access.verb == "store"

    @property
    def is_update(self) -> bool:
        return self.access.verb == "atomic"


def conflict(one: Site, other: Site) -> Conflict | None:
    strengths = {one.strength, other.strength}
    if not (one.writes or other.writes):
        return None
    if Strength.PLAIN in strengths:
        return Conflict.RACE
    if Strength.UNKNOWN in strengths:
        # Whatever meets a lock or a polling loop is most likely volatile.
        return None if strengths & {Strength.WAITING, Strength.VOLATILE} else Conflict.RACE
    return Conflict.VOLATILE if strengths == {Strength.VOLATILE} and one.writes != other.writes else None


def point_at(program: Program, pc: int) -> CodePoint:
    function = program.cubin.function_at(pc)
    return CodePoint(function.name, pc - function.address) if function else CodePoint("", pc)


def find_sites(program: Program) -> tuple[dict[int, Site], dict[int, Unjudged]]:
    """Both by PC."""
    sites, unjudged, waiting = {}, {}, set(_in_waiting_loops(program))
    for pc in program.text:
        statement, found = program.statement(pc), access(program.cfg(pc).at(pc))
        if statement.guard == 0 or program.text[pc].startswith("@!PT") or (found and found.space is Space.LOCAL):
            continue
        if found and statement.name != "LDGSTS":
            strength = _strength(program, pc, found)
            strength = Strength.WAITING if strength is Strength.UNKNOWN and pc in waiting else strength
            writes, offsets = found.verb in ("store", "atomic"), _offsets(program.cfg(pc), pc, found)
            sites[pc] = Site(pc, point_at(program, pc), found, statement, writes, strength, offsets)
        elif kind := next((kind for kind in Unjudged if kind.value.fullmatch(statement.name)), None):
            unjudged[pc] = kind
    return sites, unjudged


def _strength(program: Program, pc: int, found: Access) -> Strength:
    instruction, modifiers = program.cfg(pc).at(pc), program.statement(pc).modifiers
    if is_atomic(instruction):
        # These two make locks. CAST is only how ptxas emulates other atomics.
        return Strength.WAITING if {"CAS", "EXCH"}.intersection(modifiers) else Strength.ATOMIC
    ptx = _PTX_ACCESS.search(ptx_at(program.cubin, pc) or "")
    if ptx and ".volatile" in ptx[0]:
        return Strength.VOLATILE
    if ptx and _PTX_ATOMIC.search(ptx[0]):
        return Strength.ATOMIC
    if "STRONG" in modifiers:
        return Strength.VOLATILE if "SYS" in modifiers and not ptx else Strength.ATOMIC
    return Strength.UNKNOWN if found.space is Space.SHARED and not ptx else Strength.PLAIN


def _in_waiting_loops(program: Program) -> Iterator[int]:
    """The shared loads there."""
    loops = WaitingLoops(program.cubin)
    for cfg in {program.cfg(pc) for pc in program.text if program.statement(pc).name == "LDS"}:
        for pc, body in LoopForest(cfg).back_edges():
            if (function := program.cubin.function_at(pc)) and loops.may_wait(function, cfg, body):
                yield from (other for other in body if cfg.at(other).opcode.name == "LDS")


def _offsets(cfg: Cfg, pc: int, found: Access) -> tuple[int, ...]:
    if found.verb != "load" or found.size not in (8, 16) or found.space is not Space.SHARED:
        return tuple(range(found.size))
    first = cfg.at(pc).destination
    used = [word for word in range(found.size // 4) if first + word < 255 and _is_read_after(cfg, pc, first + word)]
    return tuple(4 * word + byte for word in used for byte in range(4))


def _is_read_after(cfg: Cfg, pc: int, number: int) -> bool:
    register = Bank.R.of(number)
    later = map(cfg.at, reachable(pc, cfg.successors, lambda other: not must_write(cfg.at(other)) & register))
    return any(reads(each) & register or each.op is Op.CALL or each.opcode.name == "RET" for each in later)


def lane_ordering(program: Program, sites: Mapping[int, Site]) -> frozenset[int]:
    """The instructions that may order one lane's accesses before another's."""
    strong = (pc for pc, site in sites.items() if site.strength is not Strength.PLAIN)
    return frozenset(strong).union(pc for pc in program.text if ORDERS_LANES.fullmatch(program.statement(pc).name))
