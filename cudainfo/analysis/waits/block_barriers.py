"""Decides which of a block's warps wait at a block barrier.

Drivers before 590 have no flag for this. A warp that waits and one that was just let through stand at the same
PC, so the answer comes from where the rest of the block is, and from which warps are known to be through.
"""

from collections.abc import Set
from enum import Enum, auto
from functools import cache, partial
from typing import NamedTuple

from cudainfo.analysis.code import CodeMap
from cudainfo.analysis.hierarchy import ResidentBlock, ResidentWarp
from cudainfo.analysis.waits import barrier_sites
from cudainfo.analysis.waits.barrier_sites import BarrierSite, BarrierValues, guard_held, site_at
from cudainfo.analysis.waits.phases import Phases, Side, phase_starts
from cudainfo.model import WARP_SIZE, Source, Unavailable, WarpKey
from cudainfo.sass.cfg import Cfg
from cudainfo.sass.instruction import INSTRUCTION_SIZE, Op
from cudainfo.support.caching import cached_on_self
from cudainfo.support.grouping import grouped


class BarrierState(Enum):
    WAITING = auto()
    PROBABLY_WAITING = auto()
    UNDECIDED = auto()
    RELEASED = auto()


class _Group(NamedTuple):
    """A block's warps that stand at one PC with the same barrier operands, if any."""

    warps: list[ResidentWarp]
    site: BarrierSite | None
    operands: BarrierValues
    surely_arrived: bool


_SIDES = tuple(Side)
_NO_OPERANDS = BarrierValues(None, None)
_ENDS_BASIC_BLOCK = (Op.BRANCH, Op.INDIRECT_BRANCH, Op.CALL, Op.LEAVE, Op.BARRIER)


class BlockBarriers:
    def __init__(self, source: Source, code: CodeMap) -> None:
        self._source = source
        self._code = code
        self._phases = Phases(code)
        self._sites: dict[tuple[int, int], BarrierSite | None] = {}
        self._fixed_operands = cache(barrier_sites.fixed_operands)
        self.seen_through: Set[WarpKey] = frozenset()
        """Warps that were through their barrier at an earlier stop, and have not run since."""

    def is_through(self, warp: ResidentWarp) -> bool:
        """Whether it is known to be through its barrier. No warp hits a breakpoint while a barrier holds it."""
        return warp.raw.broken or (bool(self.seen_through) and warp.key in self.seen_through)

    def site(self, warp: ResidentWarp) -> BarrierSite | None:
        key = (warp.raw.device, warp.raw.pc)
        if key not in self._sites:
            cfg = self._code.cfg(*key)
            self._sites[key] = None if isinstance(cfg, Unavailable) else site_at(cfg, warp.raw.pc)
        return self._sites[key]

    @cached_on_self
    def operands(self, warp: ResidentWarp, site: BarrierSite) -> BarrierValues:
        """Cached, because reading a live warp's registers is slow and each of its lanes needs them."""
        return self._fixed_operands(site) or barrier_sites.operands(self._source, warp.raw, site)

    def state(self, warp: ResidentWarp) -> BarrierState:
        judged = self._judged(warp.block).get(warp)
        if judged is None or (judged[0] is not BarrierState.WAITING and self.is_through(warp)):
            return BarrierState.RELEASED
        return judged[0]

    def judged_with(self, warp: ResidentWarp) -> list[ResidentWarp]:
        """For a warp at a barrier: the warps of its block with the same PC and barrier operands."""
        return self._judged(warp.block)[warp][1].warps

    @cached_on_self
    def _judged(self, block: ResidentBlock) -> dict[ResidentWarp, tuple[BarrierState, _Group]]:
        groups = self._groups(block)
        states = ((self._judge(group, group.site, groups), group) for group in groups if group.site)
        return {warp: state for state in states for warp in state[1].warps}

    def _groups(self, block: ResidentBlock) -> list[_Group]:
        # In a loop, other warps can come round to the PC of one that is through, and wait there for it.
        by_pc = grouped(((w.raw.pc, bool(self.seen_through) and w.key in self.seen_through), w) for w in block.warps)
        groups = []
        for (_, is_through), warps in by_pc.items():
            site = None if is_through else self.site(warps[0])
            if site is None:
                groups.append(_Group(warps, None, _NO_OPERANDS, False))
            else:
                groups += self._split_by_operands(warps, site, is_whole_block=len(by_pc) == 1)
        return groups

    def _split_by_operands(self, warps: list[ResidentWarp], site: BarrierSite, is_whole_block: bool) -> list[_Group]:
        barrier = site.cfg.at(site.barrier_pc)
        first = self.operands(warps[0], site)
        # Reading a live register is slow, and a barrier for the whole block holds all its warps or none.
        number, threads, _ = barrier.barrier
        alike = first == (number, threads) or (first.threads == 0 and not is_whole_block)
        if alike and not barrier.guard:
            return [_Group(warps, site, first, self._is_only_way_in(site))]
        split = grouped(((guard_held(self._source, w.raw, site), self.operands(w, site)), w) for w in warps)
        return [
            _Group(members, None if held is False else site, values, held is True and self._is_only_way_in(site))
            for (held, values), members in split.items()
        ]

    @cached_on_self
    def _is_only_way_in(self, site: BarrierSite) -> bool:
        """Whether no branch can have taken a warp to its PC without passing the barrier."""
        cfg, barrier_pc, stop_pc = site
        joined = any(cfg.is_jumped_to(pc) for pc in (*site.run_on, stop_pc))
        return not joined or phase_starts(cfg, stop_pc, barrier_pc, None) == {barrier_pc}

    def _judge(self, group: _Group, site: BarrierSite, groups: list[_Group]) -> BarrierState:
        if self._side_if_through(group, site, group) is Side.AFTER:
            return BarrierState.RELEASED
        grid = group.warps[0].block.grid
        count = dict.fromkeys(_SIDES, 0)
        arrived = len(group.warps)
        for other in groups:
            if other is not group:
                side = self._side(group, site, other)
                if side is None:
                    arrived += len(other.warps)
                else:
                    count[side] += len(other.warps)
        threads = group.operands.threads
        if threads is None:
            settled = BarrierState.WAITING if count[Side.BEFORE] == grid.warps_per_block - arrived > 0 else None
        elif threads == 0 or threads >= grid.threads_per_block:
            settled = _for_whole_block(count, must_all_come=threads > 0 and arrived < grid.warps_per_block)
        else:
            settled = _for_some_warps(count, arrived, -(-threads // WARP_SIZE), grid.warps_per_block, site)
        if settled is BarrierState.WAITING and (not group.surely_arrived or _has_arrive(site.cfg, group.operands)):
            return BarrierState.PROBABLY_WAITING
        if settled is not None:
            return settled
        just_left = any(o.site is None and _is_just_past(site, o.warps[0].raw.pc) for o in groups)
        return BarrierState.UNDECIDED if just_left else BarrierState.PROBABLY_WAITING

    def _side(self, group: _Group, site: BarrierSite, other: _Group) -> Side | None:
        """None for warps that have arrived at the same barrier, if by another instruction."""
        side_of = partial(self._side_at, group, site, other)
        if other.site is None:
            return side_of(other.warps[0].raw.pc)
        if other.operands.number != group.operands.number:
            return side_of(other.site.barrier_pc)
        if (side := self._side_if_through(group, site, other)) is not Side.EITHER:
            return side
        is_ahead = side_of(other.site.barrier_pc) is Side.AFTER
        is_behind = side_of(other.site.stop_pc) is Side.BEFORE
        if is_ahead == is_behind:
            return Side.EITHER if is_ahead or not other.surely_arrived else None
        return Side.AFTER if is_ahead else Side.BEFORE

    def _side_if_through(self, group: _Group, site: BarrierSite, other: _Group) -> Side:
        """A warp that is through a barrier of the whole block tells the block's phase, as one in plain code does."""
        if group.operands.threads == 0 == other.operands.threads and any(map(self.is_through, other.warps)):
            return self._side_at(group, site, other, other.warps[0].raw.pc)
        return Side.EITHER

    def _side_at(self, group: _Group, site: BarrierSite, other: _Group, pc: int) -> Side:
        """On which side of the group's barrier the other group would be at `pc`."""
        warp = group.warps[0]
        ours, theirs = self._callers(warp), self._callers(other.warps[0])
        if isinstance(ours, Unavailable) or isinstance(theirs, Unavailable):
            return Side.EITHER
        return self._phases.side(warp.raw.device, (*ours, site.barrier_pc), (*theirs, pc), group.operands.number)

    @cached_on_self
    def _callers(self, warp: ResidentWarp) -> tuple[int, ...] | Unavailable:
        calls = self._code.call_sites(warp.raw, warp.raw.lead_lane, warp.raw.pc)
        return calls if isinstance(calls, Unavailable) else tuple(reversed(calls))


def _for_whole_block(others: dict[Side, int], must_all_come: bool) -> BarrierState | None:
    """Warps that have exited count as arrived, unless the barrier names a number of threads."""
    if others[Side.AFTER] or not (any(others.values()) or must_all_come):
        return BarrierState.RELEASED
    return BarrierState.WAITING if others[Side.BEFORE] else None


def _for_some_warps(
    others: dict[Side, int], arrived: int, needed: int, launched: int, site: BarrierSite
) -> BarrierState | None:
    # Warps go through in full sets, so an incomplete set beyond the barrier means that its rest is on the way.
    has_one_number = site.cfg.at(site.barrier_pc).barrier.number is not None
    beyond = others[Side.AFTER] % needed if has_one_number else 0
    if arrived + beyond >= needed:
        return BarrierState.RELEASED
    return BarrierState.WAITING if launched - others[Side.BEFORE] < needed else None


def _has_arrive(cfg: Cfg, barrier: BarrierValues) -> bool:
    """Whether warps can count towards this barrier without stopping at it."""
    if barrier.threads == 0:
        return False
    arrives = (cfg.at(pc).barrier.number for pc in cfg.pcs_of(Op.BARRIER_ARRIVE))
    return any(number is None or barrier.number in (None, number) for number in arrives)


def _is_just_past(site: BarrierSite, pc: int) -> bool:
    """Whether `pc` is in the straight run of code behind the barrier, where no warp can spin."""
    cfg = site.cfg
    if pc not in cfg.pcs or pc <= site.stop_pc:
        return False
    run = range(site.stop_pc, pc, INSTRUCTION_SIZE)
    return not any(cfg.at(at).op in _ENDS_BASIC_BLOCK or cfg.is_jumped_to(at + INSTRUCTION_SIZE) for at in run)
