"""For cuda-gdb: lists the warps that the benchmark's filter picks, the fastest way that its Python allows."""

import gdb

for device in gdb.cuda.devices():
    for sm in device.active_sms():
        for warp in sm.warps():
            if not warp.is_valid:
                continue
            grid = warp.grid_id
            lanes = warp.active_lanes()
            if lanes[0].thread_idx.x // 32 == 2:
                line = gdb.find_pc_line(warp.active_pc).line
                print("warp", grid, warp.block_idx, sm.sm_id, warp.warp_id, hex(warp.active_pc), len(lanes), line)
