"""Says who waits for whom, once for all the blocks, clusters or warps that are alike."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from cudainfo.analysis.faults import clusters
from cudainfo.analysis.hierarchy import ResidentBlock, ResidentGrid, ResidentWarp
from cudainfo.analysis.lane_locations import Activity, LaneGroup, LaneLocation, LaneLocator
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.waits.detection import Wait, WaitKind, without_doubt
from cudainfo.analysis.waits.mbarrier_states import MbarrierState, mbarrier_state
from cudainfo.diagnosis.summary.schema import Blockage
from cudainfo.diagnosis.summary.signatures import agreeing, kernel_names, numbered
from cudainfo.model import WARP_SIZE, Unavailable, lanes_of
from cudainfo.report.summary.commands import Commands
from cudainfo.support.phrases import counted, listed, spell

_MOST_CLAUSES = 3
_Waiters = dict[LaneLocation, list[tuple[ResidentWarp, Wait]]]


class _Claim(NamedTuple):
    unit: str
    waiting_on: str
    text: str
    mbarrier: MbarrierState | None = None
    is_passing: bool = False


class _Instance(NamedTuple):
    name: str
    blocks: Sequence[ResidentBlock]
    text: str | None = None
    """Says more than the claim can for many."""


class Blockages:
    def __init__(self, gpu: Snapshot, spots: LaneLocator, commands: Commands) -> None:
        self._gpu = gpu
        self._spots = spots
        self._commands = commands

    def all(self) -> list[Blockage]:
        """The certain ones first."""
        found = [blockage for grid in self._gpu.grids for blockage in self._of_grid(grid)]
        return sorted(found, key=lambda blockage: "probably" in blockage["waiting_on"])

    def _of_grid(self, grid: ResidentGrid) -> Iterator[Blockage]:
        claims: dict[_Claim, list[_Instance]] = defaultdict(list)
        by_cluster: dict[object, list[ResidentBlock]] = defaultdict(list)
        for block in grid.blocks:
            by_cluster[block.cluster_idx].append(block)
            for claim, instance in self._in_block(block):
                claims[claim].append(instance)
        for index, blocks in by_cluster.items():
            for claim, instance in self._in_cluster(blocks) if index else ():
                claims[claim].append(instance)
        for claim, instances in sorted(claims.items(), key=lambda item: (item[0].unit == "warp", -len(item[1]))):
            first, state = instances[0], claim.mbarrier
            text = f"in each of {counted(len(instances), claim.unit)}, {claim.text}"
            blocks = [block for instance in instances for block in instance.blocks]
            yield {
                "kernel": kernel_names(self._gpu, grid)[0],
                "waiting_on": claim.waiting_on,
                "text": text if len(instances) > 1 else f"in {first.name}, {first.text or claim.text}",
                "is_passing": claim.is_passing,
                "mbarrier": state
                and {
                    "offset": state.offset,
                    "expected": state.expected,
                    "pending": state.pending,
                    "phase": state.phase,
                },
                "command": self._commands.page("warps", self._commands.in_blocks(blocks)),
            }

    def _waiters(self, warps: Iterable[ResidentWarp]) -> _Waiters:
        by_identity: dict[int, list[tuple[ResidentWarp, Wait]]] = {}
        waiters: _Waiters = {}
        for warp in warps:
            for _, _, spot, wait in self._spots.groups(warp):
                if isinstance(wait, Wait) and wait.kind is not WaitKind.WARP:
                    if id(spot) not in by_identity:
                        by_identity[id(spot)] = waiters.setdefault(spot, [])
                    by_identity[id(spot)].append((warp, wait))
        return waiters

    def _in_block(self, block: ResidentBlock) -> Iterator[tuple[_Claim, _Instance]]:
        here = _Instance(f"block {spell(block.idx)}", [block])
        waiters = self._waiters(block.warps)
        for spot, found in waiters.items():
            if found[0][1].kind is WaitKind.BLOCK:
                yield self._at_block_barrier(block, spot, waiters), here
            elif found[0][1].kind is WaitKind.MBARRIER:
                yield from ((claim, here) for claim in self._on_mbarriers(block, spot, found))
        for warp in block.warps:
            if len(parts := self._spots.groups(warp)) > 1:
                name = f"warp {warp.index} of {here.name}"
                yield from ((claim, _Instance(name, [block])) for claim in _within_warp(parts))

    def _at_block_barrier(self, block: ResidentBlock, spot: LaneLocation, waiters: _Waiters) -> _Claim:
        assert spot.waiting_on
        warp, wait = waiters[spot][0]
        threads = self._gpu.waits.barrier_operands(warp, wait).threads
        name = without_doubt(spot.waiting_on)
        arrived = {w for at, found in waiters.items() if without_doubt(at.waiting_on) == name for w, _ in found}
        others = [other for other in block.warps if other not in arrived]
        count = len(waiters[spot])
        text = f"{counted(count, 'warp')} {_waits(count, wait)} {_doing(spot)}"
        exited, is_passing = _exited(block), False
        if threads and threads < block.grid.threads_per_block:
            text += f" for {threads} threads, with {len(arrived) * WARP_SIZE} waiting there"
            if any(part.location.is_at_work for other in others for part in self._spots.groups(other)):
                text += "; other warps of the block are at work"
                is_passing = not wait.is_certain
            elif others:
                text += f"; the rest could come from {self._who(others)}"
        elif others:
            text += f" for {self._who(others)}"
        if exited:
            text += f"; {exited}" + (", which the barrier allows for" if threads == 0 else "")
        return _Claim("block", spot.waiting_on, text, None, is_passing)

    def _on_mbarriers(
        self, block: ResidentBlock, spot: LaneLocation, found: list[tuple[ResidentWarp, Wait]]
    ) -> list[_Claim]:
        by_state: dict[MbarrierState | Unavailable, list[int]] = defaultdict(list)
        for warp, wait in found:
            by_state[mbarrier_state(self._gpu, self._spots, warp, wait)].append(warp.index)
        claims = []
        for state, indices in by_state.items():
            text = f"{numbered('warp', indices)} {agreeing(len(indices), 'waits', 'wait')} {_doing(spot)}"
            if isinstance(state, Unavailable):
                text += f", whose pending count is unknown because {state.reason}"
            elif state.pending:
                text += f", which has {state.pending:,} of {counted(state.expected, 'arrival')} pending"
            else:
                text += f", which has its {counted(state.expected, 'arrival')} and so waits for bytes to be copied"
            text += f"; {exited}" if (exited := _exited(block)) else ""
            claims.append(_Claim("block", "mbarrier", text, state if isinstance(state, MbarrierState) else None))
        return claims

    def _in_cluster(self, blocks: list[ResidentBlock]) -> Iterator[tuple[_Claim, _Instance]]:
        waiters = self._waiters(warp for block in blocks for warp in block.warps)
        waiters = {spot: found for spot, found in waiters.items() if found[0][1].kind is WaitKind.CLUSTER}
        arrived = {warp for found in waiters.values() for warp, _ in found}
        ranks = {index: rank for rank, index in enumerate(clusters.members(blocks[0]))}
        for spot, found in waiters.items():
            texts = []
            for names in (
                {b: f"block {spell(b.idx)}" for b in blocks},
                {b: f"rank {ranks.get(b.idx)}" for b in blocks},
            ):
                own = listed(list(dict.fromkeys(names[warp.block] for warp, _ in found)))
                late = [
                    f"{self._who(others, f' of {names[block]}')}"
                    for block in blocks
                    if (others := [warp for warp in block.warps if warp not in arrived])
                ]
                text = f"{counted(len(found), 'warp')} of {own} {_waits(len(found), found[0][1])} {_doing(spot)}"
                texts.append(text + (f" for {_clauses(late)}" if late else ""))
            assert spot.waiting_on
            assert blocks[0].cluster_idx
            here = _Instance(f"cluster {spell(blocks[0].cluster_idx)}", blocks, texts[0])
            yield _Claim("cluster", spot.waiting_on, texts[1]), here

    def _who(self, warps: list[ResidentWarp], of: str = "") -> str:
        """Those warps, and what keeps each."""
        alike: dict[tuple[str, str], list[int]] = defaultdict(list)
        for warp in warps:
            parts = self._spots.groups(warp)
            free = [part for part in parts if not _waits_for_warp(part)] or parts
            free = sorted(free, key=lambda part: part.location.is_at_work)
            doing = " or ".join(dict.fromkeys(_doing(part.location) for part in free))
            lanes = lanes_of(sum(part.mask for part in free))
            whose = f"whose {numbered('lane', lanes)} {agreeing(len(lanes), 'is', 'are')}" * (len(free) < len(parts))
            alike[whose, doing].append(warp.index)
        return _clauses(
            [
                f"{numbered('warp', indices)}{of}, {whose or agreeing(len(indices), 'which is', 'which are')} {doing}"
                for (whose, doing), indices in alike.items()
            ]
        )


def _within_warp(parts: list[LaneGroup]) -> Iterator[_Claim]:
    free: dict[str, int] = defaultdict(int)
    for part in parts:
        if not _waits_for_warp(part):
            free[_doing(part.location)] |= part.mask
    who = [
        f"{numbered('lane', lanes_of(mask))}, which {agreeing(mask.bit_count(), 'is', 'are')} {doing}"
        for doing, mask in free.items()
    ]
    held: dict[LaneLocation, list[LaneGroup]] = defaultdict(list)
    for part in filter(_waits_for_warp, parts):
        held[part.location].append(part)
    for spot, found in held.items():
        count, wait = sum(part.mask.bit_count() for part in found), found[0].wait
        assert isinstance(wait, Wait)
        text = f"{counted(count, 'thread')} {_waits(count, wait)} at {_location(spot)}"
        yield _Claim("warp", spot.waiting_on or "", f"{text} for {_clauses(who) or 'lanes that wait elsewhere'}")


def _waits_for_warp(part: LaneGroup) -> bool:
    return isinstance(part.wait, Wait) and part.wait.kind is WaitKind.WARP


def _waits(count: int, wait: Wait) -> str:
    return "probably " * (not wait.is_certain) + agreeing(count, "waits", "wait")


def _location(spot: LaneLocation) -> str:
    return spot.frames[0].location if spot.frames else "an unknown place"


def _doing(spot: LaneLocation) -> str:
    where, name = _location(spot), without_doubt(spot.waiting_on)
    if spot.activity in (Activity.POLLING, Activity.LOOPING):
        return f"in the loop at {where}"
    if spot.activity in (Activity.BREAKPOINT, Activity.FAULTED):
        return f"{'at a breakpoint' if spot.activity is Activity.BREAKPOINT else 'stopped by a fault'} at {where}"
    if name in ("", WaitKind.WARP.value):
        return f"at {where}"
    if name == WaitKind.MBARRIER.value:
        return f"on the mbarrier of {where}"
    if name.startswith(WaitKind.BLOCK.value):
        number = name.split()[-1]
        return f"at barrier {number} of {where}" if number.isdecimal() and int(number) else f"at the barrier of {where}"
    return f"at the {name} of {where}"


def _clauses(clauses: list[str]) -> str:
    if len(clauses) > _MOST_CLAUSES:
        clauses = [*clauses[: _MOST_CLAUSES - 1], f"others in {len(clauses) - _MOST_CLAUSES + 1} more places"]
    return ", and ".join(clauses)


def _exited(block: ResidentBlock) -> str:
    if len(block.warps) >= block.grid.warps_per_block:
        return ""
    gone = sorted(set(range(block.grid.warps_per_block)) - {warp.index for warp in block.warps})
    return f"{numbered('warp', gone)} {agreeing(len(gone), 'has', 'have')} exited"
