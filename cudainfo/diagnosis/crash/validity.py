"""Picks the bad addresses from those that a faulting instruction used."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from cudainfo.analysis.hierarchy import ResidentGrid
from cudainfo.analysis.launch_constants import LOCAL_SIZE
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.waits.mbarrier_states import has_count
from cudainfo.emulator.replay import Use
from cudainfo.model import SHARED_OFFSET_MASK, Unavailable, Warp, known
from cudainfo.model.assumptions import Assumption
from cudainfo.model.exceptions import ADDRESS_FAULTS, MISALIGNED, UNMAPPED, Code
from cudainfo.model.summary.faults import Flaw, FlawKind
from cudainfo.sass.opcodes import Space

SMALLEST_PAGE, _LARGE_PAGE = 4096, 2 << 20
USER_ADDRESSES = range(SMALLEST_PAGE, 1 << 48)
"""The GPU shares the process's addresses, which Linux keeps within these."""
_LARGEST_STACK = 512 << 10
_FAR = 16
"""How many times the spread of the other addresses an outlier is away from them."""
_NONE_MISALIGNED = Unavailable("none of these is misaligned")
_MATRICES_FIT = Unavailable("the parts of its matrices that cudainfo can place are in the block's shared memory")
_NO_EVIDENCE = Unavailable("nothing here says which of them are valid")


class Blame(NamedTuple):
    used: Sequence[Use]
    """Those whose address is known."""
    bad: Sequence[Use]
    why: Flaw | Unavailable
    """Why those addresses are bad or, if there are none, why the bad ones cannot be identified."""
    unjudged: int
    """How many more lanes may have used a bad address."""
    assumptions: frozenset[Assumption] = frozenset()

    @property
    def is_proved(self) -> bool:
        return bool(self.bad) and not self.assumptions


class _Verdict(NamedTuple):
    bad: Sequence[Use]
    flaw: FlawKind
    assumptions: Sequence[Assumption] = ()


def address_of(use: Use) -> int:
    return use.numbers[0] or 0


def may_use_pageable_memory(gpu: Snapshot, device: int) -> bool | None:
    return None if isinstance(gpu.recorded, Unavailable) else gpu.recorded.may_use_pageable_memory(device)


def is_on_host(gpu: Snapshot, address: int) -> bool:
    """Whether the host is proved to have memory mapped there."""
    return (host := gpu.addresses.on_host(address)) is not None and host.is_proved


class Validity:
    """For one instruction in one block. `resident` is any warp of it, or failing that of its grid."""

    def __init__(
        self, gpu: Snapshot, grid: ResidentGrid, resident: Warp | None, code: int, space: Space, size: int, name: str
    ) -> None:
        self._gpu, self._resident, self._code, self.space, self._size = gpu, resident, code, space, size
        self.is_mbarrier = name == "SYNCS" and code == Code.ILLEGAL_INSTRUCTION
        self._is_matrix = name.endswith("GMMA")
        self._may_use_host = may_use_pageable_memory(gpu, grid.raw.device)
        self._in_cluster = grid.raw.cluster_dim is not None
        self._regions, self._windows = gpu.source.address_map(grid.raw.device)
        self.shared_size = known(gpu.source.launch_resources(resident).shared_memory) if resident else None

    def resolved(self, address: int) -> tuple[Space, int]:
        """The memory that a generic or global address falls in, and its offset there."""
        if self.space in (Space.SHARED, Space.LOCAL):
            return self.space, address
        for at, window in enumerate(self._windows):
            if address in window:
                return Space.LOCAL if at % 2 else Space.SHARED, address - window.start
        return Space.GLOBAL, address

    def may_hold_variable(self, address: int) -> bool:
        """For an address in a window: whether the block or the thread may have memory there."""
        space, offset = self.resolved(address)
        if space is Space.LOCAL:
            return offset >= LOCAL_SIZE - _LARGEST_STACK
        offset = offset & SHARED_OFFSET_MASK if self._in_cluster else offset
        return self.shared_size is None or offset < self.shared_size

    def flaw(self, address: int) -> Flaw | None:
        """What is wrong with an address whatever the other lanes used, in a way that fits the exception."""
        if self._code in MISALIGNED:
            return Flaw(FlawKind.MISALIGNED, self._size) if address % self._size else None
        space, offset = self.resolved(address)
        if space is not Space.GLOBAL and self.space is Space.GLOBAL:
            return Flaw(FlawKind.IN_SHARED if space is Space.SHARED else FlawKind.IN_LOCAL)
        if space is Space.LOCAL:
            is_inside = LOCAL_SIZE - _LARGEST_STACK <= offset <= LOCAL_SIZE - self._size
            return None if is_inside else Flaw(FlawKind.OUTSIDE_LOCAL)
        if space is Space.SHARED:
            end = (offset & SHARED_OFFSET_MASK if self._in_cluster else offset) + self._size
            if self.shared_size is not None and end > self.shared_size:
                return Flaw(FlawKind.OUTSIDE_SHARED, self.shared_size)
            word = self.is_mbarrier and self._resident and self._gpu.source.shared_memory(self._resident, offset, 8)
            return Flaw(FlawKind.UNSET_MBARRIER) if word and not has_count(word) else None
        return None if address in USER_ADDRESSES else Flaw(FlawKind.IMPOSSIBLE)

    def _is_outside_record(self, address: int) -> bool:
        gpu = self._gpu
        if self._code not in UNMAPPED or isinstance(gpu.recorded, Unavailable):
            return False
        if self.resolved(address)[0] is not Space.GLOBAL or gpu.addresses.shares_page_with_live(address):
            return False
        return not gpu.source.global_memory(address, 1) and not self._is_usable_on_host(address)

    def _is_usable_on_host(self, address: int) -> bool:
        return bool(self._may_use_host) and is_on_host(self._gpu, address)

    def _is_outside_dump(self, address: int) -> bool:
        if self._code not in UNMAPPED or self._regions is None or self.resolved(address)[0] is not Space.GLOBAL:
            return False
        return not any(address in region for region in self._regions) and not self._is_usable_on_host(address)

    def is_bad(self, address: int) -> bool:
        return bool(self.flaw(address)) or self._is_outside_record(address) or self._is_outside_dump(address)

    def judge(self, used: Sequence[Use], unknowns: Sequence[Unavailable], is_derived: Callable[[Use], bool]) -> Blame:
        """`is_derived` says whether an address is an offset from an argument that points into a live allocation."""
        flawed = _where(used, self.flaw)
        is_global = self._code in UNMAPPED and not _where(used, lambda at: self.resolved(at)[0] is not Space.GLOBAL)
        if flawed and not is_global and (flaw := self.flaw(address_of(flawed[0]))):
            return _blame(used, flawed, flaw, len(unknowns))
        if self._is_matrix:
            return Blame(used, [], unknowns[0] if unknowns else _MATRICES_FIT, len(unknowns))
        if self._code in MISALIGNED:
            return Blame(used, [], unknowns[0] if unknowns else _NONE_MISALIGNED, len(unknowns))
        is_complete = not unknowns and not any(use.assumptions for use in used)
        if verdict := self._by_pages(used, bool(unknowns), is_complete, is_global):
            return _blame(used, verdict.bad, Flaw(verdict.flaw), len(unknowns))
        if flawed:
            return _blame(used, flawed, Flaw(FlawKind.IMPOSSIBLE), len(used) + len(unknowns) - len(flawed))
        if self._code in ADDRESS_FAULTS and not unknowns and len(set(map(address_of, used))) == 1:
            return _blame(used, used, Flaw(FlawKind.ONLY_ADDRESS), 0)
        verdict = self._by_known_memory(used, is_complete, is_derived)
        if verdict := verdict or (self._by_neighbours(used, bool(unknowns)) if is_global else None):
            return _blame(used, verdict.bad, Flaw(verdict.flaw), len(unknowns), *verdict.assumptions)
        return Blame(
            used, [], unknowns[0] if unknowns else _NO_EVIDENCE, len({use.lane for use in used}) + len(unknowns)
        )

    def _by_pages(self, used: Sequence[Use], has_unknowns: bool, is_complete: bool, is_global: bool) -> _Verdict | None:
        # A dump lacks the host's and other GPUs' memory, so of several pages outside it, all but one may be valid.
        outside = _where(used, self._is_outside_dump)
        if _pages(outside) == 1 and len(outside) < len(used) and (is_complete or used[-1].visit == 0):
            return _Verdict(outside, FlawKind.ALONE_OUTSIDE_DUMP)
        if is_global and not has_unknowns and _pages(used) == 1:
            return _Verdict(used, FlawKind.NEAR_NULL if address_of(used[0]) < SMALLEST_PAGE else FlawKind.INVALID_PAGE)
        return None

    def _by_known_memory(
        self, used: Sequence[Use], is_complete: bool, is_derived: Callable[[Use], bool]
    ) -> _Verdict | None:
        if outside := _where(used, self._is_outside_record):
            is_sure = all(map(is_derived, outside)) or (is_complete and _pages(outside, _LARGE_PAGE) == 1)
            assumptions = [] if is_sure else [Assumption.COMPLETE_RECORD]
            on_host = _where(outside, lambda at: is_on_host(self._gpu, at)) if self._may_use_host is None else []
            if 0 < len(on_host) < len(outside):
                assumptions.append(Assumption.NO_PAGEABLE_ACCESS)
            return _Verdict(outside, FlawKind.UNALLOCATED, assumptions)
        outside = _where(used, self._is_outside_dump)
        if outside and (len(outside) < len(used) or all(map(is_derived, used))):
            return _Verdict(outside, FlawKind.OUTSIDE_DUMP, [Assumption.COMPLETE_DUMP])
        return None

    def _by_neighbours(self, used: Sequence[Use], has_unknowns: bool) -> _Verdict | None:
        holder = self._gpu.addresses.segment
        if not has_unknowns and not isinstance(self._gpu.recorded, Unavailable):
            last = [use for use in used if use.visit == used[-1].visit and not holder(address_of(use))]
            if last := [use for use in last if not self._is_usable_on_host(address_of(use))]:
                return _Verdict(last, FlawKind.UNALLOCATED, [Assumption.UNMAPPED_SLACK])
        if (outlier := _outlier(used)) and not holder(address_of(outlier[0])):
            return _Verdict(outlier, FlawKind.OUTLIER, [Assumption.LONE_OUTLIER])
        return None


def _blame(used: Sequence[Use], bad: Sequence[Use], flaw: Flaw, unjudged: int, *assumed: Assumption) -> Blame:
    earliest = min(use.visit for use in bad)
    first = [use for use in bad if use.visit == earliest]
    # Lanes that need no assumption are not listed with those that do.
    first = [use for use in first if not use.assumptions] or first
    return Blame(used, first, flaw, unjudged, frozenset(assumed).union(*(use.assumptions for use in first)))


def _where(uses: Sequence[Use], test: Callable[[int], object]) -> list[Use]:
    return [use for use in uses if test(address_of(use))]


def _pages(uses: Sequence[Use], size: int = SMALLEST_PAGE) -> int:
    return len({address_of(use) // size for use in uses})


def _outlier(used: Sequence[Use]) -> list[Use]:
    ordered = sorted(used, key=address_of)
    gaps = [address_of(high) - address_of(low) for low, high in pairwise(ordered)]
    for at, use in ((0, ordered[0]), (-1, ordered[-1])) if len(ordered) > 3 else ():
        if gaps[at] > max(_FAR * _LARGE_PAGE, _FAR * (sum(gaps) - gaps[at])):
            return [use]
    return []
