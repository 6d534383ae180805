"""Words who waits for whom, once for all the blocks, clusters or warps whose waits read the same."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import reduce
from itertools import groupby
from operator import attrgetter, or_
from typing import NamedTuple

from cudainfo.analysis.faults import clusters
from cudainfo.analysis.hierarchy import ResidentBlock, ResidentGrid, ResidentWarp
from cudainfo.analysis.lane_locations import LaneLocation, LaneLocator
from cudainfo.analysis.waits.graph import Edge
from cudainfo.analysis.waits.mbarrier_states import MbarrierState
from cudainfo.diagnosis.summary.findings import Findings
from cudainfo.diagnosis.summary.groups import KernelName
from cudainfo.diagnosis.summary.schema import WaitJson
from cudainfo.diagnosis.summary.waits import WaitFinding, WarpSync, waits_for_own_warp
from cudainfo.model import WARP_SIZE, Certainty, Unavailable, lanes_of
from cudainfo.model.waits import NAMES, Activity, WaitingOn, WaitKind, label
from cudainfo.report.summary.commands import Commands
from cudainfo.report.summary.wait_details import (
    ONLY_IN_FLIGHT,
    details_of,
    mbarrier_json,
    registers_json,
    warp_sync_json,
)
from cudainfo.support.phrases import agreeing, counted, listed, numbered, spell

_MOST_CLAUSES = 3
_INSTRUCTIONS = {
    WaitKind.REGISTERS: "setmaxnreg",
    WaitKind.TENSOR_MEMORY: "tcgen05.alloc",
    WaitKind.EARLIER_GRID: "griddepcontrol.wait",
}


class _Statement(NamedTuple):
    unit: str
    waiting_on: WaitingOn
    text: str
    is_passing: bool = False
    details: tuple[str, ...] = ()
    facts: object = None
    """What the JSON gives besides the words, which must be the same too."""


def waits_json(findings: Findings, commands: Commands) -> list[WaitJson]:
    """The proved waits come first."""
    found = [wait for grid in findings.waits for wait in _of_grid(findings, grid, commands)]
    return [wait for _, wait in sorted(found, key=lambda pair: pair[0] is Certainty.LIKELY)]


def _of_grid(findings: Findings, grid: ResidentGrid, commands: Commands) -> Iterator[tuple[Certainty, WaitJson]]:
    alike: dict[_Statement, list[WaitFinding]] = defaultdict(list)
    only_in_flight = set(map(id, findings.deadlocks.unless_in_flight))
    for wait in findings.waits[grid]:
        details = (*details_of(wait), *([ONLY_IN_FLIGHT] if id(wait) in only_in_flight else []))
        facts = wait.mbarrier, wait.sync, wait.registers
        alike[_statement(wait, findings.locator)._replace(details=details, facts=facts)].append(wait)
    for said, waits in sorted(alike.items(), key=lambda item: (item[0].unit == "warp", -len(item[1]))):
        text = f"in each of {counted(len(waits), said.unit)}, {said.text}"
        blocks = [block for wait in waits for block in wait.blocks]
        found: WaitJson = {
            "kernel": KernelName.of(findings.gpu.kernel(grid)).short,
            "waiting_on": label(said.waiting_on),
            "text": text if len(waits) > 1 else _of_one(waits[0], said.text, findings.locator),
            "is_passing": said.is_passing,
            "mbarrier": mbarrier_json(waits[0]),
            "warp_sync": warp_sync_json(waits[0]),
            "registers": registers_json(waits[0]),
            "details": list(said.details),
            "command": commands.page("warps", commands.in_blocks(blocks)),
        }
        yield said.waiting_on.certainty, found


def _of_one(wait: WaitFinding, text: str, locator: LaneLocator) -> str:
    kind, block = wait.waiting_on.barrier.kind, wait.blocks[0]
    if kind is WaitKind.CLUSTER and wait.edge and block.cluster_idx:
        text = _at_cluster_barrier(wait, wait.edge, locator, lambda member: f"block {spell(member.idx)}")
        return f"in cluster {spell(block.cluster_idx)}, {text}"
    return f"in {wait.warps[0].key.label if kind is WaitKind.WARP else f'block {spell(block.idx)}'}, {text}"


def _statement(wait: WaitFinding, locator: LaneLocator) -> _Statement:
    if wait.mbarrier:
        return _Statement("block", wait.waiting_on, _on_mbarrier(wait, wait.mbarrier.state))
    if wait.sync:
        return _Statement("warp", wait.waiting_on, _within_warp(wait, wait.sync, locator))
    if wait.edge is None:
        return _Statement("block", wait.waiting_on, _warps_wait(wait))
    if wait.waiting_on.barrier.kind is WaitKind.BLOCK:
        return _at_block_barrier(wait, wait.edge, locator)
    ranks = {index: f"rank {rank}" for rank, index in enumerate(clusters.members(wait.blocks[0]))}
    text = _at_cluster_barrier(wait, wait.edge, locator, lambda block: ranks.get(block.idx, "an unknown rank"))
    return _Statement("cluster", wait.waiting_on, text)


def _at_block_barrier(wait: WaitFinding, edge: Edge, locator: LaneLocator) -> _Statement:
    count, block, is_passing = len(wait.warps), wait.blocks[0], False
    text = f"{counted(count, 'warp')} {_waits(count, wait)} {_doing(wait.location)}"
    if wait.threads and wait.threads < block.grid.threads_per_block:
        text += f" for {wait.threads} threads, with {len(edge.arrived) * WARP_SIZE} waiting there"
        if any(lanes.location.is_at_work for other in edge.absent for lanes in locator.groups(other)):
            text += "; other warps of the block are at work"
            is_passing = wait.waiting_on.certainty is Certainty.LIKELY
        elif edge.absent:
            text += f"; the rest could come from {_absent(edge.absent, locator)}"
    elif edge.absent:
        text += f" for {_absent(edge.absent, locator)}"
    if exited := _exited(block):
        text += f"; {exited}" + (", which the barrier allows for" if wait.threads == 0 else "")
    return _Statement("block", wait.waiting_on, text, is_passing)


def _warps_wait(wait: WaitFinding) -> str:
    indices = [warp.index for warp in wait.warps]
    is_in_helper = bool(wait.mbarrier and wait.mbarrier.is_in_helper)
    return f"{numbered('warp', indices)} {_waits(len(indices), wait)} {_doing(wait.location, is_in_helper)}"


def waiting_at(wait: WaitFinding) -> str:
    """As in "on the mbarrier full[0] of ring.cu:25" and "at the vote of relax.cu:7"."""
    if wait.mbarrier:
        where = _where(wait.location, wait.mbarrier.is_in_helper)
        name = wait.mbarrier.variable or (wait.mbarrier.test and f"at {wait.mbarrier.test.offset:#x}")
        return f"on the mbarrier {name} of {where}" if name else f"on the mbarrier of {where}"
    if wait.sync and wait.sync.operation:
        return f"at the {wait.sync.operation} of {_where(wait.location)}"
    return _doing(wait.location)


def _on_mbarrier(wait: WaitFinding, state: MbarrierState | Unavailable) -> str:
    text = _warps_wait(wait)
    if isinstance(state, Unavailable):
        text += f", whose pending count is unknown because {state.reason}"
    elif wait.mbarrier and wait.mbarrier.has_completed:
        text += ", whose phase has just ended"
    elif state.pending:
        text += f", which has {state.pending:,} of {counted(state.expected, 'arrival')} pending"
    elif state.pending_bytes > 0:
        text += f", which has its {counted(state.expected, 'arrival')} and lacks {counted(state.pending_bytes, 'byte')}"
    else:
        text += f", which has its {counted(state.expected, 'arrival')}"
    return f"{text}; {exited}" if (exited := _exited(wait.blocks[0])) else text


def _at_cluster_barrier(
    wait: WaitFinding, edge: Edge, locator: LaneLocator, name: Callable[[ResidentBlock], str]
) -> str:
    count, own = len(wait.warps), listed(list(dict.fromkeys(name(warp.block) for warp in wait.warps)))
    late = [
        _absent(list(warps), locator, f" of {name(block)}")
        for block, warps in groupby(edge.absent, attrgetter("block"))
    ]
    text = f"{counted(count, 'warp')} of {own} {_waits(count, wait)} {_doing(wait.location)}"
    return f"{text} for {_clauses(late)}" if late else text


def _absent(warps: list[ResidentWarp], locator: LaneLocator, of: str = "") -> str:
    """Names the warps, and says what each is doing instead of arriving."""
    alike: dict[tuple[str, str], list[int]] = defaultdict(list)
    for warp in warps:
        groups = locator.groups(warp)
        free = [lanes for lanes in groups if not waits_for_own_warp(lanes)] or groups
        free = sorted(free, key=lambda lanes: lanes.location.is_at_work)
        doing = " or ".join(dict.fromkeys(_doing(lanes.location) for lanes in free))
        numbers = lanes_of(sum(lanes.mask for lanes in free))
        whose = f"whose {numbered('lane', numbers)} {agreeing(len(numbers), 'is', 'are')}"
        alike[whose if len(free) < len(groups) else "", doing].append(warp.index)
    clauses = [
        f"{numbered('warp', indices)}{of}, {whose or agreeing(len(indices), 'which is', 'which are')} {doing}"
        for (whose, doing), indices in alike.items()
    ]
    return _clauses(clauses)


def _within_warp(wait: WaitFinding, sync: WarpSync, locator: LaneLocator) -> str:
    groups, free = locator.groups(wait.warps[0]), defaultdict[str, int](int)
    needed = reduce(or_, (masks.needed for masks in sync.masks), 0)
    for lanes in groups:
        if mask := lanes.mask & needed if needed else 0 if waits_for_own_warp(lanes) else lanes.mask:
            free[_doing(lanes.location)] |= mask
    awaited = [
        f"{numbered('lane', lanes_of(mask))}, which {agreeing(mask.bit_count(), 'is', 'are')} {doing}"
        for doing, mask in free.items()
    ]
    count = sum(lanes.mask.bit_count() for lanes in groups if lanes.location is wait.location)
    text = f"{counted(count, 'thread')} {_waits(count, wait)} {_doing(wait.location)}"
    return f"{text} for {_clauses(awaited) or 'lanes that wait elsewhere'}"


def _waits(count: int, wait: WaitFinding) -> str:
    return ("probably " if wait.waiting_on.certainty is Certainty.LIKELY else "") + agreeing(count, "waits", "wait")


def _where(location: LaneLocation, is_in_helper: bool = False) -> str:
    if is_in_helper:
        return f"{location.frames[1].location} (in {location.frames[0].function})"
    return location.frames[0].location if location.frames else "an unknown place"


def _doing(location: LaneLocation, is_in_helper: bool = False) -> str:
    where = _where(location, is_in_helper)
    if location.activity in (Activity.POLLING, Activity.LOOPING):
        return f"in the loop at {where}"
    if location.activity in (Activity.BREAKPOINT, Activity.FAULTED):
        return f"{'at a breakpoint' if location.activity is Activity.BREAKPOINT else 'stopped by a fault'} at {where}"
    if location.waiting_on is None or location.waiting_on.barrier.kind is WaitKind.WARP:
        return f"at {where}"
    kind, number = location.waiting_on.barrier
    if kind is WaitKind.BLOCK:
        return f"at barrier {number} of {where}" if number else f"at the barrier of {where}"
    if kind in _INSTRUCTIONS:
        return f"in the {_INSTRUCTIONS[kind]} of {where}"
    return f"{'on' if kind is WaitKind.MBARRIER else 'at'} the {NAMES[kind]} of {where}"


def _clauses(clauses: list[str]) -> str:
    if len(clauses) > _MOST_CLAUSES:
        clauses = [*clauses[: _MOST_CLAUSES - 1], f"others in {len(clauses) - _MOST_CLAUSES + 1} more places"]
    return ", and ".join(clauses)


def _exited(block: ResidentBlock) -> str:
    if len(block.warps) >= block.grid.warps_per_block:
        return ""
    gone = sorted(set(range(block.grid.warps_per_block)) - {warp.index for warp in block.warps})
    return f"{numbered('warp', gone)} {agreeing(len(gone), 'has', 'have')} exited"
