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
    __hash__ = object.__hash__

    PLAIN = auto()
    UNKNOWN = auto()
    """Plain or volatile. In shared memory the two are one instruction, and only the PTX tells them apart."""
    VOLATILE = auto()
    ATOMIC = auto()
    WAITING = auto()
    """Part of a lock, a polling loop or a compare-and-swap loop."""


_ATOMIC_KINDS = (Strength.ATOMIC, Strength.WAITING)


class Conflict(Enum):
    """What two overlapping accesses of different threads amount to, the gravest first."""

    __hash__ = object.__hash__

    RACE = 0
    VOLATILE = 1
    """A volatile write, and a volatile read that does not wait for it. It counts only if their order matters."""
    SAME_VALUE = 2
    UNUSED = 3
    """The thread discards what it reads there, or its atomic leaves those bytes as they are."""

    @property
    def may_count(self) -> bool:
        """Whether it can be reported as a race."""
        return self in (Conflict.RACE, Conflict.VOLATILE)


class Unjudged(Enum):
    ASYNCHRONOUS = auto()
    TEXTURE = auto()
    UNDECODED = auto()
    SWAP_SEED = auto()
    """A plain load whose value a compare-and-swap checks. It is not judged against atomics."""


_UNJUDGED = {
    Unjudged.ASYNCHRONOUS: re.compile(r"LDGSTS|UBLK(CP|RED)|UTMA(LDG|STG|REDG)|STAS|REDAS|[HIQB]GMMA|UTC\w*MMA|UTCCP"),
    Unjudged.TEXTURE: re.compile(r"TEX|TLD4?|TXD|SULD|SUST|SUATOM|SURED"),
    Unjudged.UNDECODED: re.compile(r"LD[GS]?|ST[GS]?|ATOM[GS]?|REDG?|LDSM|STSM|LDGMC"),
}


class Site(NamedTuple):
    pc: int
    point: CodePoint
    access: Access
    statement: Statement
    writes: bool
    strength: Strength

    @property
    def is_plain_store(self) -> bool:
        return self.access.verb == "store"

    @property
    def is_update(self) -> bool:
        return self.access.verb == "atomic"

    @property
    def may_receive_signal(self) -> bool:
        drops_result = self.statement.name.startswith("RED") or "RZ" in self.statement.operands[:2]
        return self.strength is not Strength.PLAIN and (not self.writes or (self.is_update and not drops_result))


def conflict(one: Site, other: Site) -> Conflict | None:
    strengths = {one.strength, other.strength}
    if not (one.writes or other.writes):
        return None
    narrow, wide = (one, other) if one.access.size <= other.access.size else (other, one)
    if narrow.access.size < wide.access.size == 4 and not wide.writes and wide.strength in _ATOMIC_KINDS:
        # An atomic on one or two bytes starts by reading their whole word.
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
    """Finds the accesses that can be judged and those that cannot, both by PC."""
    sites, unjudged, waiting = {}, {}, set(_in_waiting_loops(program))
    has_fences = any(program.statement(pc).name in ("MEMBAR", "CCTL") for pc in program.text)
    for pc in program.text:
        statement, found = program.statement(pc), access(program.cfg(pc).at(pc))
        if statement.guard == 0 or (found and found.space is Space.LOCAL):
            continue
        if found and statement.name != "LDGSTS":
            strength = _strength(program, pc, found, has_fences)
            strength = Strength.WAITING if strength is Strength.UNKNOWN and pc in waiting else strength
            writes = found.verb in ("store", "atomic")
            sites[pc] = Site(pc, point_at(program, pc), found, statement, writes, strength)
        elif kind := next((kind for kind, names in _UNJUDGED.items() if names.fullmatch(statement.name)), None):
            unjudged[pc] = kind
    return sites, unjudged


def _strength(program: Program, pc: int, found: Access, has_fences: bool) -> Strength:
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
        # A volatile access is a relaxed atomic of system scope. Acquiring and releasing add fences.
        return Strength.VOLATILE if "SYS" in modifiers and not (ptx or has_fences) else Strength.ATOMIC
    return Strength.UNKNOWN if found.space is Space.SHARED and not ptx else Strength.PLAIN


def _in_waiting_loops(program: Program) -> Iterator[int]:
    """Yields the shared loads in loops that may wait for another warp."""
    loops = WaitingLoops(program.cubin)
    for cfg in {program.cfg(pc) for pc in program.text if program.statement(pc).name == "LDS"}:
        for pc, body in LoopForest(cfg).back_edges():
            if (function := program.cubin.function_at(pc)) and loops.may_wait(function, cfg, body):
                yield from (other for other in body if cfg.at(other).opcode.name == "LDS")


def lane_ordering(program: Program, sites: Mapping[int, Site]) -> frozenset[int]:
    """The instructions that may order one lane's accesses before another's."""
    signals = (pc for pc, site in sites.items() if site.may_receive_signal)
    return frozenset(signals).union(pc for pc in program.text if _orders_lanes(program, pc))


def _orders_lanes(program: Program, pc: int) -> bool:
    """Whether it may order lanes. A debug build's fences and the votes that merge atomics do not count."""
    name, modifiers = program.statement(pc).name, program.statement(pc).modifiers
    if name in ("VOTE", "VOTEU", "REDUX", "SHFL"):
        return not re.search(r"\b(atom|red)\.", ptx_at(program.cubin, pc) or "")
    return bool(ORDERS_LANES.fullmatch(name)) and "VC" not in modifiers
