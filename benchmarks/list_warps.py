"""For cuda-gdb: lists warps the fastest way that its Python allows, with the columns that it knows.

With `only_warp` set beforehand, it lists that warp of each block.
"""

from functools import cache

import gdb


@cache
def source(pc):
    where, block = gdb.find_pc_line(pc), gdb.block_for_pc(pc)
    return block and block.function, where.symtab and where.symtab.filename, where.line


only_warp = globals().get("only_warp")
lines = []
for device in gdb.cuda.devices():
    for sm in device.active_sms():
        for warp in sm.warps():
            if not warp.is_valid:
                continue
            # Reading anything else first aborts cuda-gdb 13.1.
            grid = warp.grid_id
            lanes = warp.active_lanes()
            thread = lanes[0].thread_idx
            if only_warp in (None, thread.x // 32):
                pc = warp.active_pc
                row = device.device_id, sm.sm_id, warp.warp_id, hex(pc), grid, warp.block_idx, thread, len(lanes)
                lines.append(" ".join(map(str, ("warp", *row, *source(pc)))))
print("\n".join([*lines, "listed"]))
