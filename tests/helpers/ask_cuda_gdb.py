"""For cuda-gdb: prints every warp and lane as it sees them. It shares no code with the extension."""

import json
from functools import cache

import gdb


@cache
def source(pc):
    place = gdb.find_pc_line(pc)
    return [place.symtab.filename.rpartition("/")[2], place.line] if place.symtab and place.line else [None, None]


def triple(value):
    return [value.x, value.y, value.z]


for device in gdb.cuda.devices():
    for sm in device.active_sms():
        for warp in sm.warps():
            if not warp.is_valid:
                continue
            grid = (warp.grid_id + 2**63) % 2**64 - 2**63
            lanes = [
                [lane.lane_id, lane.is_active, lane.pc, triple(lane.thread_idx), lane.exception, *source(lane.pc)]
                for lane in warp.valid_lanes()
            ]
            facts = [grid, triple(warp.block_idx), warp.active_pc, warp.errorpc, warp.is_broken]
            print(json.dumps([[device.device_id, sm.sm_id, warp.warp_id], facts, lanes]))
