"""Runs the parts of the race search that move no warp. cuda-gdb imports it too."""

import json
from types import SimpleNamespace

from cudainfo.race import evidence, planning
from cudainfo.race.findings import HoldPoint, Trial
from cudainfo.race.launch import Launch
from cudainfo.race.trials import Held


def as_json(gpu):
    launch = Launch(SimpleNamespace(snapshot=lambda: gpu), gpu.grids[0], gpu.kernel(gpu.grids[0]))
    plan, warps = planning.plan(launch, 0), launch.warps().items()
    held = [Held(HoldPoint(*warp, None, None, 1, ()), at.raw.pc) for warp, at in warps if at.raw.pc in launch.sites]
    accesses = [access for each in held[:2] for access in evidence.pending(launch, each)]
    found = {
        "digest": launch.code_digest,
        "pairs": [sorted(line.number for line in pair) for pair in plan.candidates],
        "accesses": [[each.access.verb, each.access.lane, each.address, len(each.used_offsets())] for each in accesses],
        "races": len(evidence.races_among(launch, accesses, Trial(()), plan.origins)),
        "limits": len(launch.limits),
    }
    return json.dumps(found)
