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
from cudainfo.sass.opcodes import Space

SMALLEST_PAGE, _LARGE_PAGE = 4096, 2 << 20
USER_ADDRESSES = range(SMALLEST_PAGE, 1 << 48)
"""The GPU shares the process's addresses, which Linux keeps within these."""
_LARGEST_STACK = 512 << 10
_FAR = 16
"""How many times the spread of the other addresses an outlier is away from them."""


class Blame(NamedTuple):
    used: Sequence[Use]
    """Those whose address is known."""
    bad: Sequence[Use]
    why: str
    """Why those addresses are bad or, if there are none, why the bad ones cannot be identified."""
    unjudged: int
    """How many more lanes may have used a bad address."""
    assumptions: frozenset[Assumption] = frozenset()

    @property
    def is_proved(self) -> bool:
        return bool(self.bad) and not self.assumptions


def address_of(use: Use) -> int:
    return use.numbers[0] or 0


class Validity:
    """For one instruction in one block. `resident` is any warp of it, or failing that of its grid."""

    def __init__(
        self, gpu: Snapshot, grid: ResidentGrid, resident: Warp | None, code: int, space: Space, size: int, name: str
    ) -> None:
        self._gpu, self._resident, self._code, self._space, self._size = gpu, resident, code, space, size
        self.is_mbarrier = name == "SYNCS" and code == Code.ILLEGAL_INSTRUCTION
        self._in_cluster = grid.raw.cluster_dim is not None
        self._regions, self._windows = gpu.source.address_map(grid.raw.device)
        self.shared_size = known(gpu.source.launch_resources(resident).shared_memory) if resident else None

    def resolved(self, address: int) -> tuple[Space, int]:
        """The memory that a generic or global address falls in, and its offset there."""
        if self._space in (Space.SHARED, Space.LOCAL):
            return self._space, address
        for at, window in enumerate(self._windows):
            if address in window:
                return Space.LOCAL if at % 2 else Space.SHARED, address - window.start
        return Space.GLOBAL, address

    def flaw(self, address: int) -> str | None:
        """What is wrong with an address whatever the other lanes used, in a way that fits the exception."""
        if self._code in MISALIGNED:
            return f"not a multiple of {self._size}" if address % self._size else None
        space, offset = self.resolved(address)
        if space is not Space.GLOBAL and self._space is Space.GLOBAL:
            return f"in {space.value} memory, which the instruction cannot use"
        if space is Space.LOCAL:
            is_inside = LOCAL_SIZE - _LARGEST_STACK <= offset <= LOCAL_SIZE - self._size
            return None if is_inside else "outside the thread's local memory"
        if space is Space.SHARED:
            end = (offset & SHARED_OFFSET_MASK if self._in_cluster else offset) + self._size
            if self.shared_size is not None and end > self.shared_size:
                return f"outside the block's {self.shared_size:,} bytes of shared memory"
            word = self.is_mbarrier and self._resident and self._gpu.source.shared_memory(self._resident, offset, 8)
            return "an mbarrier without a count" if word and not has_count(word) else None
        return None if address in USER_ADDRESSES else "where no memory can be"

    def _is_outside_record(self, address: int) -> bool:
        gpu = self._gpu
        if self._code not in UNMAPPED or isinstance(gpu.recorded, Unavailable):
            return False
        if self.resolved(address)[0] is not Space.GLOBAL or gpu.addresses.shares_page_with_live(address):
            return False
        return not gpu.source.global_memory(address, 1)

    def _is_outside_dump(self, address: int) -> bool:
        if self._code not in UNMAPPED or self._regions is None or self.resolved(address)[0] is not Space.GLOBAL:
            return False
        return not any(address in region for region in self._regions)

    def is_bad(self, address: int) -> bool:
        return bool(self.flaw(address)) or self._is_outside_record(address) or self._is_outside_dump(address)

    def judge(self, used: Sequence[Use], unknowns: Sequence[Unavailable], is_derived: Callable[[Use], bool]) -> Blame:
        """`is_derived` says whether an address is an offset from an argument that points into a live allocation."""
        is_complete = not unknowns and not any(use.assumptions for use in used)

        def blame(bad: Sequence[Use], why: str, *assumed: Assumption, unjudged: int = len(unknowns)) -> Blame:
            earliest = min(use.visit for use in bad)
            first = [use for use in bad if use.visit == earliest]
            # Lanes that need no assumption are not listed with those that do.
            first = [use for use in first if not use.assumptions] or first
            return Blame(used, first, why, unjudged, frozenset(assumed).union(*(use.assumptions for use in first)))

        def where(test: Callable[[int], object]) -> list[Use]:
            return [use for use in used if test(address_of(use))]

        def pages(uses: Sequence[Use], size: int = SMALLEST_PAGE) -> int:
            return len({address_of(use) // size for use in uses})

        flawed, outside_dump = where(self.flaw), where(self._is_outside_dump)
        is_global = self._code in UNMAPPED and not where(lambda at: self.resolved(at)[0] is not Space.GLOBAL)
        if flawed and not is_global:
            return blame(flawed, self.flaw(address_of(flawed[0])) or "")
        if self._code in MISALIGNED:
            return Blame(used, [], unknowns[0].reason if unknowns else "none of these is misaligned", len(unknowns))
        # A dump lacks the host's and other GPUs' memory, so of several pages outside it, all but one may be valid.
        if pages(outside_dump) == 1 and len(outside_dump) < len(used) and (is_complete or used[-1].visit == 0):
            return blame(outside_dump, "outside the GPU memory in which the other threads' lie")
        if is_global and not unknowns and pages(used) == 1:
            is_null = address_of(used[0]) < SMALLEST_PAGE
            return blame(used, "near a null pointer" if is_null else "in a page that is not valid")
        if flawed:
            return blame(flawed, "where no memory can be", unjudged=len(used) + len(unknowns) - len(flawed))
        if self._code in ADDRESS_FAULTS and not unknowns and len(set(map(address_of, used))) == 1:
            return blame(used, "the only address that the warp used")
        if outside := where(self._is_outside_record):
            is_sure = all(map(is_derived, outside)) or (is_complete and pages(outside, _LARGE_PAGE) == 1)
            return blame(outside, "in no live allocation", *(() if is_sure else [Assumption.COMPLETE_RECORD]))
        if outside_dump and (len(outside_dump) < len(used) or all(map(is_derived, used))):
            return blame(outside_dump, "outside the GPU memory in the dump", Assumption.COMPLETE_DUMP)
        if is_global and not unknowns and not isinstance(self._gpu.recorded, Unavailable):
            last = [use for use in where(lambda at: not self._gpu.addresses.holder(at)) if use.visit == used[-1].visit]
            if last:
                return blame(last, "in no live allocation", Assumption.UNMAPPED_SLACK)
        if is_global and (outlier := _outlier(used)) and not self._gpu.addresses.holder(address_of(outlier[0])):
            return blame(outlier, "far from all the others", Assumption.LONE_OUTLIER)
        reason = unknowns[0].reason if unknowns else "nothing here says which of them are valid"
        return Blame(used, [], reason, len({use.lane for use in used}) + len(unknowns))


def _outlier(used: Sequence[Use]) -> list[Use]:
    ordered = sorted(used, key=address_of)
    gaps = [address_of(high) - address_of(low) for low, high in pairwise(ordered)]
    for at, use in ((0, ordered[0]), (-1, ordered[-1])) if len(ordered) > 3 else ():
        if gaps[at] > max(_FAR * _LARGE_PAGE, _FAR * (sum(gaps) - gaps[at])):
            return [use]
    return []
