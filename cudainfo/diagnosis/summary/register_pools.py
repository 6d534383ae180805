"""What a warp in `setmaxnreg.inc` asks for, and what its block has left to give."""

from __future__ import annotations

from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.occupancy.launches import launch
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.model import known
from cudainfo.model.summary.hangs import RegisterRequest
from cudainfo.model.waits import Wait

_WARP_GROUP = 4


def register_request(gpu: Snapshot, warp: ResidentWarp, wait: Wait) -> RegisterRequest | None:
    """None if the source does not give each warp's registers."""
    cfg, resources = known(gpu.code.cfg(warp.raw.device, wait.pc)), gpu.source.launch_resources
    wanted, launched_with = cfg and cfg.at(wait.pc).requested_registers, known(launch(gpu, warp.block.grid).registers)
    held = {other: known(resources(other.raw).warp_registers) or 0 for other in warp.block.warps}
    if not (wanted and launched_with and all(held.values())):
        return None
    # Each warp of a group draws on another quarter of the SM. While a group changes its count, the quarters differ.
    pool = launched_with * -(-warp.block.grid.warps_per_block // _WARP_GROUP)
    used = (sum(n for other, n in held.items() if other.index % _WARP_GROUP == at) for at in range(_WARP_GROUP))
    return RegisterRequest(wanted, held[warp], launched_with, free) if (free := pool - min(used)) >= 0 else None
