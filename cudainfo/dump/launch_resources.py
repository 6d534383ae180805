"""Reads the registers and shared memory that a dump's grids were given."""

from __future__ import annotations

from collections.abc import Callable

from cudainfo.dump import layout
from cudainfo.dump.layout import ABSENT, Layout, Type
from cudainfo.dump.sections import DumpSection, Sections
from cudainfo.model import LaunchResources, Warp, needs_driver

# id, registers
_GRID = Layout("q 60x I 32x")
# slot | registers, shared memory
_WARP = Layout("8x I 20x", "I 4x I")
_NO_REGISTERS = needs_driver(525, "do not record a warp's registers")
_NO_SHARED_MEMORY = needs_driver(570, "record the size of shared memory only in dumps that hold it")


def read_launch_resources(file: Sections, warp: Warp) -> LaunchResources:
    def find(table: DumpSection | None, entry: Layout, test: Callable[[tuple[int, ...]], bool]) -> tuple[int, ...]:
        """The row's number, and then its values."""
        for number, values in enumerate(file.rows(table, entry)):
            if test(values):
                return number, *values
        raise file.damaged(f"its tables do not lead to warp {warp.slot} on SM {warp.sm}")

    devices = file.table(Type.DEVICES)
    device, *_ = find(devices, layout.DEVICE, lambda row: row[3] == warp.device)
    *_, launch_registers = find(file.table(Type.GRIDS, devices, device), _GRID, lambda row: row[0] == warp.grid_id)
    sms = file.table(Type.SMS, devices, device)
    sm, *_ = find(sms, layout.SM, lambda row: row[0] == warp.sm)
    blocks = file.table(Type.BLOCKS, sms, sm)
    block, *_ = find(blocks, layout.BLOCK, lambda row: row[:4] == (warp.grid_id, *warp.block_idx))
    *_, registers, shared = find(file.table(Type.WARPS, blocks, block), _WARP, lambda row: row[0] == warp.slot)
    if shared == ABSENT and (contents := file.table(Type.SHARED_MEMORY, blocks, block)):
        shared = contents.size
    return LaunchResources(
        launch_registers or None,
        registers if registers > 0 else _NO_REGISTERS,
        _NO_SHARED_MEMORY if shared == ABSENT else shared,
    )
