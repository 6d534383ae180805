"""Words the proved deadlocks, once for all the blocks or clusters in which they read the same."""

from collections import defaultdict

from cudainfo.analysis.hierarchy import ResidentGrid
from cudainfo.analysis.lane_locations import LaneLocator
from cudainfo.diagnosis.summary.deadlocks import Deadlock
from cudainfo.diagnosis.summary.findings import Findings
from cudainfo.diagnosis.summary.groups import KernelName
from cudainfo.diagnosis.summary.schema import DeadlockJson
from cudainfo.diagnosis.summary.waits import WaitFinding, lanes_in
from cudainfo.model import lanes_of
from cudainfo.report.summary.commands import Commands
from cudainfo.report.summary.waits import waiting_at
from cudainfo.support.phrases import counted, numbered, spell


def deadlocks_json(findings: Findings, commands: Commands) -> list[DeadlockJson]:
    alike: dict[tuple[ResidentGrid, bool, tuple[str, ...]], list[Deadlock]] = defaultdict(list)
    for deadlock in findings.deadlocks.proved:
        is_cluster = len(deadlock.blocks) > 1
        held = tuple(_held(wait, findings.locator, is_cluster) for wait in deadlock.waits)
        alike[deadlock.blocks[0].grid, is_cluster, held].append(deadlock)
    found: list[DeadlockJson] = []
    for (grid, is_cluster, held), same in sorted(alike.items(), key=lambda item: -len(item[1])):
        blocks, unit = [block for deadlock in same for block in deadlock.blocks], "cluster" if is_cluster else "block"
        where = f"{unit} {spell((is_cluster and blocks[0].cluster_idx) or blocks[0].idx)}"
        where = f"each of {counted(len(same), unit)}" if len(same) > 1 else where
        where += "" if findings.deadlocks.is_complete else ", and perhaps in more"
        found.append(
            {
                "kernel": KernelName.of(findings.gpu.kernel(grid)).short,
                "blocks": len(blocks),
                "text": f"in {where}, no thread can end these waits but those that are held in them",
                "held": list(held),
                "command": commands.page("warps", commands.in_blocks(blocks)),
            }
        )
    return found


def _held(wait: WaitFinding, locator: LaneLocator, is_cluster: bool) -> str:
    if wait.sync:
        mask = sum(lanes.mask for _, lanes in lanes_in(locator, wait))
        who = f"{numbered('lane', lanes_of(mask))} of warp {wait.warps[0].index}"
    elif len({warp.block for warp in wait.warps}) > 1:
        return f"{counted(len(wait.warps), 'warp')} of several blocks {waiting_at(wait)}"
    else:
        who = numbered("warp", [warp.index for warp in wait.warps])
    if is_cluster:
        from cudainfo.analysis.faults.clusters import members

        block = wait.warps[0].block
        ranks = members(block)
        who += f" of rank {ranks.index(block.idx)}" if block.idx in ranks else f" of block {spell(block.idx)}"
    return f"{who} {waiting_at(wait)}"
