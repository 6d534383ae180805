"""Reads a core dump's tables into records."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from cudainfo.dump import layout
from cudainfo.dump.files import map_file
from cudainfo.dump.layout import ABSENT, MAX_MEMBERS, Type
from cudainfo.dump.memory import GlobalMemory
from cudainfo.dump.sections import DumpSection, Sections
from cudainfo.dump.warps import WarpReader
from cudainfo.errors import SourceError, Unavailable
from cudainfo.model import AddressMap, Context, Device, Dim3, Grid, LaunchResources, Module, Region, SmFault, Warp
from cudainfo.model.records import FIRST_DRIVER_WITH_BARRIER_SCOPE, BarrierScope, GridStatus, lanes_of, needs_driver
from cudainfo.support.beside import KEPT_SUFFIX, found_beside
from cudainfo.support.caching import cached_on_self

if TYPE_CHECKING:
    from cudainfo.dump.kept import KeptMemory

_MAX_SMS = 4096
_MAX_DEVICES = _MAX_REGISTERS = 256
_NO_PARENT = Unavailable("drivers from CUDA 13.4 on do not record which grid launched another")
_NO_REGISTERS = needs_driver(525, "do not record a warp's registers")
_NO_SHARED_MEMORY = needs_driver(570, "record the size of shared memory only in dumps that hold it")


class DumpSource:
    def __init__(self, path: str) -> None:
        self._path = path
        self._file = Sections(map_file(path), path)
        self._latest_predicates: tuple[Warp, int, Sequence[int]] | None = None
        self._device_table = self._file.table(Type.DEVICES)
        if self._device_table is None:
            raise self._file.damaged("it has no device table")

    def caveats(self) -> Sequence[str]:
        return [str(damage)] if (damage := self.damage()) else []

    def damage(self) -> SourceError | None:
        """Covers only the parts that have been read so far."""
        if not self._file.damage:
            return None
        first, *others = self._file.damage
        more = f", and {len(others):,} more" if others else ""
        return SourceError(
            f"{self._path} is partly damaged ({first}{more}), so those parts are left out and look as if they had "
            "exited or never been there",
            "copy or make the dump again",
        )

    def devices(self) -> Sequence[Device]:
        return self._devices

    @cached_property
    def _devices(self) -> list[Device]:
        def text(offset: int) -> str:
            return self._file.string(offset) or "(unknown)"

        rows = self._file.rows(self._device_table, layout.DEVICE)
        if not 0 < len(rows) <= _MAX_DEVICES or len({number for _name, _chip, _arch, number, *_ in rows}) < len(rows):
            raise self._file.damaged("its device table cannot be read")
        devices = [
            Device(number, text(name), text(chip), text(architecture), f"{bus:02x}:{slot:02x}.0", sms, warps)
            for name, chip, architecture, number, bus, slot, sms, warps in rows
        ]
        if any(device.sm_count > _MAX_SMS for device in devices):
            raise self._file.damaged(f"a device claims more than {_MAX_SMS} SMs")
        return devices

    def _per_device(self, kind: Type) -> dict[int, DumpSection | None]:
        return {device.id: self._file.table(kind, self._device_table, row) for row, device in enumerate(self._devices)}

    def sm_faults(self) -> Sequence[SmFault]:
        return [
            SmFault(device, sm, code, error_pc if has_pc > 0 else None, self._fault_detail(detail))
            for device, table in self._per_device(Type.SMS).items()
            for sm, code, has_pc, error_pc, detail in self._file.rows(table, layout.SM)
            if code > 0
        ]

    def _fault_detail(self, offset: int) -> str | Unavailable | None:
        if offset == ABSENT:
            return needs_driver(580, "do not describe exceptions")
        return self._file.string(offset) or None

    def contexts(self) -> Sequence[Context]:
        return [
            Context(handle, device)
            for device, table in self._per_device(Type.CONTEXTS).items()
            for (handle,) in self._file.rows(table, layout.CONTEXT)
        ]

    def modules(self) -> Sequence[Module]:
        return list(self._images)

    @cached_property
    def _images(self) -> dict[Module, DumpSection | None]:
        images = {}
        for device, contexts in self._per_device(Type.CONTEXTS).items():
            for context_row, (context,) in enumerate(self._file.rows(contexts, layout.CONTEXT)):
                modules = self._file.table(Type.MODULES, contexts, context_row)
                for row, (handle,) in enumerate(self._file.rows(modules, layout.MODULE)):
                    images[Module(handle, context, device)] = self._file.table(Type.RELOCATED_IMAGE, modules, row)
        return images

    @cached_on_self  # The cubin cache compares images by identity.
    def module_image(self, module: Module) -> memoryview | Unavailable:
        if (image := self._images[module]) is None:
            return Unavailable("the dump does not hold the module's image")
        view = self._file.contents(image)
        return Unavailable("the module's image lies past the end of the dump") if view is None else view

    def grids(self) -> Sequence[Grid]:
        return self._grids

    @cached_property
    def _grids(self) -> list[Grid]:
        grids = []
        cuda = tuple(self._metadata(part) or 0 for part in (layout.METADATA_CUDA_MAJOR, layout.METADATA_CUDA_MINOR))
        for device, table in self._per_device(Type.GRIDS).items():
            for row in self._file.rows(table, layout.GRID):
                grid = _grid(device, row, has_parents=cuda < layout.FIRST_CUDA_WITHOUT_PARENTS)
                dims = (dim for dim in (grid.block_dim, grid.cluster_dim) if isinstance(dim, tuple))
                if any(x * y * z > MAX_MEMBERS for x, y, z in dims):
                    self._file.note_damage(f"a block or cluster of grid {grid.id} claims over {MAX_MEMBERS} members")
                else:
                    grids.append(grid)
        return grids

    def warps(self) -> Sequence[Warp]:
        # If damage has removed every warp, the GPU would wrongly look idle.
        if not self._warp_reader.warps and self._warp_reader.damage:
            raise self._file.damaged(self._warp_reader.damage)
        return self._warp_reader.warps

    @cached_property
    def _warp_reader(self) -> WarpReader:
        cluster_dims = {grid.key: grid.cluster_dim for grid in self.grids() if isinstance(grid.cluster_dim, tuple)}
        reader = WarpReader(self._file, cluster_dims, self._barrier_scopes)
        reader.read(self._per_device(Type.SMS))
        return reader

    @cached_property
    def _barrier_scopes(self) -> dict[int, BarrierScope]:
        """A zero means "at no barrier" only from a driver known to fill the field in."""
        return {scope.value: scope for scope in BarrierScope if scope or self.has_barrier_scopes()}

    def has_barrier_scopes(self) -> bool:
        return (self._metadata(layout.METADATA_DRIVER) or 0) >= FIRST_DRIVER_WITH_BARRIER_SCOPE

    def _metadata(self, field: slice) -> int | None:
        """Returns None if the field is absent. Drivers before 565 write no metadata."""
        value = (self._file.contents(self._file.table(Type.METADATA)) or b"")[field]
        return int.from_bytes(value, "little") if value else None

    def taken_at(self) -> int | None:
        return self._metadata(layout.METADATA_TIME) or None

    def _lane_table(self, warp: Warp) -> DumpSection:
        return self._warp_reader.lane_tables[warp.slot_id]

    def launch_resources(self, warp: Warp) -> LaunchResources:
        grids = self._file.rows(self._per_device(Type.GRIDS)[warp.device], layout.GRID_REGISTERS)
        at_launch = next((registers for grid, registers in grids if grid == warp.grid_id), None)
        if at_launch is None:
            raise self._file.damaged(f"its tables have no grid for warp {warp.slot} on SM {warp.sm}")
        lanes = self._lane_table(warp)
        registers, shared = self._file.rows(self._file.parent(lanes), layout.WARP_RESOURCES)[lanes.info]
        if shared == ABSENT and (section := self._shared_section(warp)):
            shared = section.size
        return LaunchResources(
            at_launch or None,
            registers if registers > 0 else _NO_REGISTERS,
            _NO_SHARED_MEMORY if shared == ABSENT else shared,
        )

    def parameters(self, grid: Grid, start: int, size: int) -> bytes | None:
        table = self._per_device(Type.GRIDS)[grid.device]
        rows = (
            row for row, (number, _) in enumerate(self._file.rows(table, layout.GRID_REGISTERS)) if number == grid.id
        )
        return next((self._bytes(self._file.table(Type.PARAMETERS, table, row), 0, size) for row in rows), None)

    def _lanes(self, warp: Warp) -> Iterator[tuple[int, tuple[int, ...]]]:
        return zip(lanes_of(warp.valid_mask), self._file.rows(self._lane_table(warp), layout.LANE), strict=True)

    def lane_pcs(self, warp: Warp) -> Mapping[int, int]:
        return {lane: pc for lane, (pc, *_) in self._lanes(warp)}

    def blocked_lanes(self, warp: Warp) -> int | None:
        states = {lane: state for lane, (*_, state) in self._lanes(warp)}
        if any(state not in layout.KNOWN_LANE_STATES for state in states.values()):
            return None
        return sum(1 << lane for lane, state in states.items() if state in layout.BLOCKED_LANE_STATES)

    def released_lanes(self, warp: Warp) -> int | None:
        lanes = self._lane_table(warp)
        (in_collective,) = self._file.rows(self._file.parent(lanes), layout.WARP_COLLECTIVE)[lanes.info]
        if in_collective == ABSENT or self.blocked_lanes(warp) is None:
            return None
        return in_collective | sum(
            1 << lane for lane, (*_, state) in self._lanes(warp) if state == layout.READY_AT_NEXT
        )

    def barrier_scope(self, warp: Warp) -> BarrierScope | None:
        return warp.barrier_scope

    def _of_lane(self, kind: Type, warp: Warp, lane: int) -> DumpSection | None:
        return self._file.of_lane(kind, self._lane_table(warp), _row_of(warp.valid_mask, lane))

    def return_addresses(self, warp: Warp, lane: int) -> Sequence[int] | None:
        section = self._of_lane(Type.BACKTRACE, warp, lane)
        if section is None:
            return None
        return [address for address, _ in sorted(self._file.rows(section, layout.FRAME), key=lambda frame: frame[1])]

    def _words(self, kind: Type, warp: Warp, lane: int) -> Sequence[int] | None:
        words = self._file.contents(self._of_lane(kind, warp, lane))
        return None if words is None else struct.unpack_from(f"<{min(len(words) // 4, _MAX_REGISTERS)}I", words)

    def _word(self, section: DumpSection | None, number: int) -> int | None:
        word = self._bytes(section, 4 * number, 4)
        return None if word is None else int.from_bytes(word, "little")

    def register(self, warp: Warp, lane: int, number: int) -> int | None:
        return self._word(self._of_lane(Type.REGISTERS, warp, lane), number)

    def predicate(self, warp: Warp, lane: int, number: int) -> bool | None:
        # A lane's predicates are asked for one after another, and finding them takes longer than reading them.
        if (latest := self._latest_predicates) is None or latest[0] is not warp or latest[1] != lane:
            latest = self._latest_predicates = warp, lane, self._words(Type.PREDICATES, warp, lane) or ()
        return bool(latest[2][number]) if number < len(latest[2]) else None

    def registers(self, warp: Warp, lane: int) -> Sequence[int] | None:
        return self._words(Type.REGISTERS, warp, lane)

    def register_range(self, warp: Warp, lanes: int, first: int, count: int) -> bytes | None:
        parts = self._file.of_lanes(Type.REGISTERS, self._lane_table(warp), 4 * first, 4 * count)
        if lanes != warp.valid_mask:
            parts = [part for lane, part in zip(lanes_of(warp.valid_mask), parts, strict=True) if lanes >> lane & 1]
        found = b"".join(parts)
        return found if len(found) == 4 * count * lanes.bit_count() else None

    def uniform_range(self, warp: Warp, first: int, count: int) -> bytes | None:
        lanes = self._lane_table(warp)
        return self._bytes(self._file.of_row(Type.UNIFORM_REGISTERS, lanes.link, lanes.info), 4 * first, 4 * count)

    def uniform_register(self, warp: Warp, number: int) -> int | None:
        word = self.uniform_range(warp, number, 1)
        return None if word is None else int.from_bytes(word, "little")

    def uniform_predicate(self, warp: Warp, number: int) -> bool | None:
        lanes = self._lane_table(warp)
        value = self._word(self._file.of_row(Type.UNIFORM_PREDICATES, lanes.link, lanes.info), number)
        return None if value is None else bool(value)

    def _bytes(self, section: DumpSection | None, offset: int, size: int) -> bytes | None:
        found = bytes((self._file.contents(section) or b"")[offset : offset + size])
        return found if len(found) == size else None

    def _shared_section(self, warp: Warp) -> DumpSection | None:
        warps = self._file.parent(self._lane_table(warp))
        return self._file.table(Type.SHARED_MEMORY, self._file.parent(warps), warps.info)

    def shared_memory(self, warp: Warp, offset: int, size: int) -> bytes | None:
        return self._bytes(self._shared_section(warp), offset, size)

    @cached_property
    def _memory(self) -> GlobalMemory:
        return GlobalMemory(self._file, self.kept.views if self.kept else {})

    @cached_property
    def kept(self) -> KeptMemory | None:
        """None if no memory was kept beside the dump."""
        if (path := found_beside(self._path, KEPT_SUFFIX)) is None:
            return None
        from cudainfo.dump import kept

        return kept.read(path, self.taken_at())

    def global_memory(self, address: int, size: int) -> bytes:
        return self._memory.read(address, size)

    def regions(self) -> Sequence[Region]:
        return self._memory.regions

    def address_map(self, device: int) -> AddressMap:
        file, flags = self._file, self._metadata(layout.METADATA_FLAGS)
        regions = None
        if flags is not None and not flags & layout.SKIPS_GLOBAL_MEMORY:
            regions = [range(region.address, region.address + region.size) for region in self.regions()]
        windows: list[range] = []
        for shared, local in file.rows(self._per_device(Type.CONTEXTS)[device], layout.CONTEXT_WINDOWS):
            windows += range(shared, shared + layout.SHARED_WINDOW_SIZE), range(local, local + layout.LOCAL_WINDOW_SIZE)
        return AddressMap(regions, windows)

    def cluster_fault_target(self, warp: Warp) -> Dim3 | None:
        rows = self._file.rows(self._per_device(Type.SMS)[warp.device], layout.SM_CLUSTER_TARGET)
        return next(((x, y, z) for sm, is_valid, x, y, z in rows if sm == warp.sm and is_valid > 0), None)

    def halted_by_debugger(self, warp: Warp) -> bool:
        return False

    def software_preemption(self) -> bool | None:
        return None


def _row_of(valid_mask: int, lane: int) -> int:
    """A lane table holds the valid lanes only."""
    return (valid_mask & (1 << lane) - 1).bit_count()


def _grid(device: int, row: tuple[int, ...], has_parents: bool) -> Grid:
    number, context, entry_pc, module, parent, origin, status, gx, gy, gz, bx, by, bz, cx, cy, cz = row
    cluster: Dim3 | Unavailable | None = (cx, cy, cz) if cx and cy and cz else None
    if cx == ABSENT:
        cluster = needs_driver(525, "do not record clusters")
    # No grid has the id 0.
    parent_id = parent if has_parents and parent else _NO_PARENT
    return Grid(
        device,
        number,
        parent_id if origin == layout.ORIGIN_GPU else None,
        GridStatus(min(status, GridStatus.Undetermined)),
        (gx, gy, gz),
        (bx, by, bz),
        cluster,
        context,
        module,
        entry_pc,
    )
