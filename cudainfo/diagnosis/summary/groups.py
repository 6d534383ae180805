"""Groups a snapshot's lanes by where they are and what they wait on."""

from __future__ import annotations

from collections import defaultdict

from cudainfo.analysis.hierarchy import ResidentGrid, ResidentWarp
from cudainfo.analysis.lane_locations import Activity, LaneGroup, LaneLocation, LaneLocator
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.waits.detection import without_doubt
from cudainfo.cubin.image import base_name
from cudainfo.diagnosis.summary.schema import Group
from cudainfo.diagnosis.summary.signatures import fingerprint, kernel_names, known
from cudainfo.model import Unavailable
from cudainfo.report.summary.commands import Commands, among

Members = list[tuple[ResidentWarp, LaneGroup]]
_SpotsByPc = dict[tuple[ResidentGrid, int], dict[int, LaneLocation]]
_NO_CODE = "the PC is in no module that can be read"
_IMPORTANCE = [activity.value for activity in Activity]


def groups_of(gpu: Snapshot, spots: LaneLocator, commands: Commands) -> list[Group]:
    """Those that the others may be waiting for come first."""
    members: dict[tuple[str | None, str | None, LaneLocation], Members] = defaultdict(list)
    at_pc: _SpotsByPc = defaultdict(dict)
    at_work = set()
    for grid in gpu.grids:
        # A spot is slow to hash, and there are few of them.
        by_identity: dict[int, Members] = {}
        name, signature = kernel_names(gpu, grid) if grid.blocks else (None, None)
        for block in grid.blocks:
            for warp in block.warps:
                for part in spots.groups(warp):
                    if id(part.location) not in by_identity:
                        by_identity[id(part.location)] = members[name, signature, part.location]
                    by_identity[id(part.location)].append((warp, part))
                    at_pc[grid, part.pc][id(part.location)] = part.location
                    if part.location.is_at_work:
                        at_work.add(block)
    groups = []
    for (name, signature, spot), found in members.items():
        group = _group(name, signature, spot, found)
        if spot.activity is not Activity.WAITING or any(warp.block not in at_work for warp, _ in found):
            group["place"] = _place(signature, spot)
        group["command"] = _command(commands, spot, found, at_pc)
        groups.append(group)
    return sorted(groups, key=_importance)


def _importance(group: Group) -> tuple[int, int]:
    """Among lanes that poll, the few are the telling ones."""
    is_polling = group["activity"] == Activity.POLLING.value
    return _IMPORTANCE.index(group["activity"]), group["lanes"] if is_polling else -group["lanes"]


def _place(kernel: str | None, spot: LaneLocation) -> str:
    """Leaves out what depends on the moment: where in a loop lanes are, and whether a wait can be proved."""
    if spot.is_at_work:
        return fingerprint(kernel, "at work", *spot.outermost)
    if spot.outermost:
        return fingerprint(kernel, Activity.POLLING.value, *spot.outermost)
    return fingerprint(kernel, without_doubt(spot.waiting_on or spot.activity.value), *spot.frames)


def _group(name: str | None, signature: str | None, spot: LaneLocation, found: Members) -> Group:
    step = spot.frames[0] if spot.frames else None
    line = step.frame.line if step else Unavailable(_NO_CODE)
    unavailable = {"line": line.reason} if isinstance(line, Unavailable) else {}
    if doubt := next((part.wait for _, part in found if isinstance(part.wait, Unavailable)), None):
        unavailable["waiting_on"] = doubt.reason
    return {
        "kernel": name,
        "full_name": signature,
        "function": step.function if step else None,
        "file": known(base_name(step.frame.path)) if step else None,
        "line": known(line),
        "location": step.location if step else None,
        "callers": list(map(str, spot.frames[1:])),
        "loop": str(spot.outermost[0]) if spot.is_at_work and spot.outermost else None,
        "activity": spot.activity.value,
        "waiting_on": spot.waiting_on,
        "lanes": sum(part.mask.bit_count() for _, part in found),
        "warps": len({warp for warp, _ in found}),
        "blocks": len({warp.block for warp, _ in found}),
        "place": None,
        "unavailable": unavailable,
        "command": "",
    }


def _command(commands: Commands, spot: LaneLocation, found: Members, at_pc: _SpotsByPc) -> str:
    grids = {warp.block.grid for warp, _ in found}
    own = {part.pc for _, part in found}
    conditions = [commands.in_grids(grids), among("PC", own, (pc for grid, pc in at_pc if grid in grids), "#x")]
    neighbours = (other for grid in grids for pc in own for other in at_pc.get((grid, pc), {}).values())
    sharing = {other.activity for other in neighbours if other != spot}
    if sharing and spot.waiting_on:
        conditions.append(f'WaitingOn == "{spot.waiting_on}"')
    elif Activity.WAITING in sharing:
        conditions.append('Status != "Barrier"')
    elif sharing and Activity.FAULTED in (spot.activity, *sharing):
        conditions.append(f"Exception {'!=' if spot.activity is Activity.FAULTED else '=='} null")
    is_whole_warps = all(part.mask == warp.raw.valid_mask for warp, part in found)
    return commands.page("warps" if is_whole_warps else "lanes --all", *conditions)
