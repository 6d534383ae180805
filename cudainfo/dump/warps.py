"""Reads every warp of a dump. A full GPU has thousands, so the inner loop avoids calls."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from math import prod

from cudainfo.dump import layout
from cudainfo.dump.layout import ABSENT, Type
from cudainfo.dump.sections import DumpSection, Sections
from cudainfo.model import BarrierScope, Dim3, GridId, SlotId, Warp, lanes_of

_NO_EXCEPTIONS: Mapping[int, int] = {}
_LEAD_LANE = struct.Struct("<Q12xIII")
"""PC and threadIdx."""
_SMS_BETWEEN_RELEASES = 8
_MAX_DAMAGED_BLOCKS = 1 << 16


class WarpReader:
    """Drops a damaged warp's whole block or cluster, since the waits of its other warps would be misjudged."""

    def __init__(self, file: Sections, cluster_dims: Mapping[GridId, Dim3], scopes: dict[int, BarrierScope]) -> None:
        self._file = file
        self._cluster_dims = cluster_dims
        self._scopes = scopes
        self._tables_reached = 0
        self._damaged_blocks = 0
        self._dropped: set[tuple[int, int, object]] = set()
        self.warps: list[Warp] = []
        self.lane_tables: dict[SlotId, DumpSection] = {}
        self.damage: str | None = None
        """The first damage that was found."""

    def read(self, sm_tables: Mapping[int, DumpSection | None]) -> None:
        file, warps = self._file, self.warps
        for device, sms in sm_tables.items():
            for sm_row, (sm, *_) in enumerate(file.rows(sms, layout.SM)):
                blocks = file.table(Type.BLOCKS, sms, sm_row)
                for row, (grid, x, y, z, cx, cy, cz, dx, dy, dz) in enumerate(file.rows(blocks, layout.BLOCK)):
                    cluster = None
                    if (regular := self._cluster_dims.get((device, grid))) and cx != ABSENT:
                        # Drivers before 565 have no size for each block, and no preferred clusters either.
                        cluster = (cx, cy, cz), ((dx, dy, dz) if min(dx, dy, dz) > 0 else regular)
                    found = self._of_block(file.table(Type.WARPS, blocks, row), device, sm, grid, (x, y, z), cluster)
                    if found is None:
                        self._note(f"the warps of block ({x},{y},{z}) on SM {sm} cannot be read")
                        self._dropped.add((device, grid, cluster or (x, y, z)))
                    else:
                        warps += found
                if sm_row % _SMS_BETWEEN_RELEASES == 0:
                    file.release()
        if lost := file.count(Type.WARPS) - self._tables_reached:
            self._note(f"no SM refers to {lost} of its blocks")
        if self._dropped:
            self.warps = [w for w in warps if (w.device, w.grid_id, w.cluster_key or w.block_idx) not in self._dropped]

    def _note(self, symptom: str) -> None:
        self.damage = self.damage or symptom
        self._file.note_damage(symptom)
        self._damaged_blocks += 1
        if self._damaged_blocks > _MAX_DAMAGED_BLOCKS:
            raise self._file.damaged(self.damage)

    def _of_block(
        self, table: DumpSection | None, device: int, sm: int, grid: int, block: Dim3, cluster: tuple[Dim3, Dim3] | None
    ) -> list[Warp] | None:
        """Returns None if any part of the block is damaged."""
        if table is None:
            return None
        self._tables_reached += 1
        cluster_idx, cluster_dim = cluster or (None, None)
        if cluster_dim and prod(cluster_dim) > layout.MAX_MEMBERS:
            return None
        file, lane_tables, scopes = self._file, self.lane_tables, self._scopes
        rows = file.rows(table, layout.WARP)
        if table.size and not rows:
            return None
        data, length, least = file.data, len(file.data), layout.LANE.oldest_size
        new = tuple.__new__
        warps = []
        for values, lanes in zip(rows, file.tables_of(Type.LANES, table, len(rows)), strict=True):
            error_pc, slot, valid, active, broken, has_pc, scope = values
            if not valid:
                continue
            if lanes is None or lane_tables.setdefault((device, sm, slot), lanes) is not lanes:
                return None
            _, _, start, size, _, _, step = lanes
            if size != valid.bit_count() * step or step < least or start + size > length:
                return None
            active &= valid
            running = active or valid
            lead_bit = running & -running
            pc, x, y, z = _LEAD_LANE.unpack_from(data, start + step * (valid & lead_bit - 1).bit_count())
            exceptions = _NO_EXCEPTIONS
            if data[start + layout.LANE_EXCEPTION_OFFSET : start + size : step].lstrip(b"\0"):
                entries = zip(lanes_of(valid), file.rows(lanes, layout.LANE), strict=True)
                exceptions = {lane: code for lane, (*_, code, _depth, _state) in entries if code}
            fields = (
                device,
                sm,
                slot,
                grid,
                block,
                cluster_idx,
                valid,
                active,
                lead_bit.bit_length() - 1,
                (x, y, z),
                pc,
                broken != 0,
                error_pc if has_pc else None,
                exceptions,
                scopes.get(scope),
                cluster_dim,
            )
            warps.append(new(Warp, fields))
        return warps
