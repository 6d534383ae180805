"""Groups a snapshot's lanes by their kernel and their location."""

from collections import Counter, defaultdict
from typing import NamedTuple

from cudainfo.analysis.code import CodeLocation
from cudainfo.analysis.hierarchy import ResidentGrid
from cudainfo.analysis.lane_locations import LaneLocation, LaneLocator
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.names import full_name, is_collective_kernel, short_name
from cudainfo.diagnosis.summary import signatures
from cudainfo.diagnosis.summary.frames import code_frames
from cudainfo.diagnosis.summary.loop_threads import LoopExaminer, Members
from cudainfo.diagnosis.summary.polls import PollFinder
from cudainfo.diagnosis.summary.row_queries import among, in_grids, rows_where
from cudainfo.model import Unavailable
from cudainfo.model.summary.hangs import ThreadGroup, ThreadsAtPc
from cudainfo.model.summary.parts import RowQuery
from cudainfo.model.waits import Activity, Wait, label

_LocationsByPc = dict[tuple[ResidentGrid, int], set[LaneLocation]]
_NO_CODE = Unavailable("the PC is in no module that can be read")
_MOST_PCS = 32


class KernelName(NamedTuple):
    short: str | None = None
    full: str | None = None

    @classmethod
    def of(cls, kernel: CodeLocation | Unavailable) -> "KernelName":
        if isinstance(kernel, Unavailable):
            return cls()
        return cls(short_name(kernel.function.name), full_name(kernel.function.name))


def thread_groups(gpu: Snapshot, locator: LaneLocator, is_hang: bool, with_instructions: bool) -> list[ThreadGroup]:
    """The groups that the others may be waiting for come first. The instructions cost a run of nvdisasm."""
    by_location: dict[tuple[KernelName, LaneLocation], Members] = defaultdict(list)
    at_pc: _LocationsByPc = defaultdict(set)
    at_work = set()
    for grid in gpu.grids:
        kernel = KernelName.of(gpu.kernel(grid)) if grid.blocks else KernelName()
        for block in grid.blocks:
            for warp in block.warps:
                for lanes in locator.groups(warp):
                    by_location[kernel, lanes.location].append((warp, lanes))
                    at_pc[grid, lanes.pc].add(lanes.location)
                    if lanes.location.is_at_work:
                        at_work.add(block)
    groups, polls = list[tuple[ThreadGroup, Members]](), PollFinder(gpu, locator)
    for (kernel, location), members in by_location.items():
        is_lasting = not location.waiting_on or any(warp.block not in at_work for warp, _ in members)
        group = _group(kernel, location, members, is_lasting, _rows(gpu, location, members, at_pc))
        if is_hang and location.activity is Activity.POLLING:
            reads, has_more = polls.of(members)
            group = group._replace(reads=reads, reads_more=has_more)
        groups.append((group, members))
    groups.sort(key=lambda pair: _importance(pair[0]))
    if not is_hang:
        return [group for group, _ in groups]
    return LoopExaminer(gpu, locator, polls, with_instructions).examined(groups)


def _group(
    kernel: KernelName, location: LaneLocation, members: Members, is_lasting: bool, rows: RowQuery
) -> ThreadGroup:
    place = signatures.of_location(kernel.full, location) if is_lasting else None
    doubt = next((lanes.wait for _, lanes in members if isinstance(lanes.wait, Unavailable)), None)
    device, threads = members[0][0].raw.device, Counter[int]()
    for warp, lanes in members:
        if warp.raw.device == device:
            threads[lanes.wait.pc if isinstance(lanes.wait, Wait) else lanes.pc] += lanes.mask.bit_count()
    return ThreadGroup(
        kernel=kernel.short,
        full_name=kernel.full,
        stack=code_frames(location.frames),
        line=location.frames[0].frame.line if location.frames else _NO_CODE,
        outer_loop=code_frames(location.outermost)[0] if location.is_at_work and location.outermost else None,
        activity=location.activity,
        waiting_on=location.waiting_on or doubt,
        lanes=sum(lanes.mask.bit_count() for _, lanes in members),
        warps=len({warp for warp, _ in members}),
        blocks=len({warp.block for warp, _ in members}),
        place=signatures.of_collective(kernel.full) if is_collective_kernel(kernel.short or "") else place,
        rows=rows,
        device=device,
        pcs=list(map(ThreadsAtPc._make, threads.most_common(_MOST_PCS))),
    )


def _rows(gpu: Snapshot, location: LaneLocation, members: Members, at_pc: _LocationsByPc) -> RowQuery:
    grids, pcs = {warp.block.grid for warp, _ in members}, {lanes.pc for _, lanes in members}
    conditions = [in_grids(gpu, grids), among("PC", pcs, (pc for grid, pc in at_pc if grid in grids), "#x")]
    neighbours = (other for grid in grids for pc in pcs for other in at_pc.get((grid, pc), ()))
    sharing = {other.activity for other in neighbours if other is not location}
    if sharing and location.waiting_on:
        conditions.append(f'WaitingOn == "{label(location.waiting_on)}"')
    elif Activity.WAITING in sharing:
        conditions.append('Status != "Barrier"')
    elif sharing and Activity.FAULTED in (location.activity, *sharing):
        conditions.append(f"Exception {'!=' if location.activity is Activity.FAULTED else '=='} null")
    is_whole_warps = all(lanes.mask == warp.raw.valid_mask for warp, lanes in members)
    return rows_where("warps" if is_whole_warps else "lanes", *conditions)


def _importance(group: ThreadGroup) -> tuple[int, int]:
    """Of the polling groups, the smallest is the likeliest to be the cause."""
    return list(Activity).index(group.activity), group.lanes if group.activity is Activity.POLLING else -group.lanes
