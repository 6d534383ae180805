"""Reads one stop through cuda-gdb.

Parts of gdb.cuda abort the debugger instead of raising, so the order of reads here matters:
- Device.num_kernels aborts when the program is stopped in host code. The device table is always safe.
- In 12.9, most attributes of a warp that is not valid abort. is_valid comes first.
- On a dump, Warp.block_idx and Warp.active_pc abort until grid_id has been read.

Device.active_sms() is not used: after some warps have moved and others not, it can list only the SMs that changed.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from math import prod
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import gdb

from cudainfo.debugger import capabilities
from cudainfo.debugger.state import barrier_scopes
from cudainfo.debugger.state.focus import FocusKeeper
from cudainfo.debugger.state.images import ModuleImages
from cudainfo.debugger.state.memory import read_global
from cudainfo.errors import SourceError, Unavailable
from cudainfo.model import (
    AddressMap,
    Context,
    Device,
    Dim3,
    Grid,
    LaunchResources,
    Module,
    Region,
    SmFault,
    Warp,
    WarpKey,
    lanes_of,
)
from cudainfo.model.exceptions import Code
from cudainfo.model.records import ALL_LANES, WARP_SIZE, BarrierScope, Focus, GridId, GridStatus, known, needs_driver
from cudainfo.support.caching import cached_on_self

if TYPE_CHECKING:
    from cudainfo.debugger.private_api import RegisterReader

_NO_EXCEPTIONS: Mapping[int, int] = {}
_USE_DUMP = "read a dump with `--core FILE`"
_NO_DETAIL = Unavailable(
    "cuda-gdb prints it when the program stops, but does not offer it to extensions", remedy=_USE_DUMP
)
_NO_RESOURCES = needs_driver(570, "do not report a launch's registers and shared memory to cuda-gdb")
_NO_PARENT = Unavailable("cuda-gdb does not say which grid launched another, from 13.4 on")
_NO_STATUSES = "This cuda-gdb has no column status in `info cuda kernels`, so every grid's Status is Undetermined."
_DEVICE_COLUMNS: dict[str, Callable[[Any], Any]] = {
    "name": attrgetter("name"),
    "description": attrgetter("type"),
    "sm_type": attrgetter("sm_type"),
    "pci_bus": lambda device: f"{device.pci_bus_id:02x}:{device.pci_device_id:02x}.0",
    "num_sms": attrgetter("num_sms"),
    "num_warps": attrgetter("num_warps"),
}
"""In the order of Device's fields, each with the way to get it from gdb.cuda if the table lacks it."""
_MAX_STACK_DEPTH = 4096
_MAX_REGISTERS = 255


def _dim(value: Any) -> Dim3:
    return value.x, value.y, value.z


def _parse_dim(text: str) -> Dim3:
    x, y, z = map(int, re.findall(r"\d+", text))
    return x, y, z


def _signed(grid_id: int) -> int:
    return grid_id - (1 << 64) if grid_id >= 1 << 63 else grid_id


def _mask(lanes: Sequence[Any]) -> int:
    return ALL_LANES if len(lanes) == WARP_SIZE else sum(1 << lane.lane_id for lane in lanes)


def _packed(words: Sequence[int | None]) -> bytes | None:
    return None if None in words else struct.pack(f"<{len(words)}I", *words)


def _cluster_dim(warp: Any) -> Dim3 | Unavailable | None:
    if capabilities.lacks("cuda.Warp.cluster_dim"):
        return capabilities.why("cuda.Warp.cluster_dim")
    dim = warp.cluster_dim
    return _dim(dim) if dim is not None and dim.x else None


def _cluster_idx(warp: Any, block: Dim3, dim: Dim3 | None) -> Dim3 | None:
    if not capabilities.lacks("cuda.Warp.cluster_idx"):
        index = warp.cluster_idx
        return None if index is None else _dim(index)
    return None if dim is None else (block[0] // dim[0], block[1] // dim[1], block[2] // dim[2])


class _WarpWithoutBroken(Warp):
    """Raises only where the flag is read, since any default value would give wrong results."""

    @property
    def broken(self) -> bool:
        raise capabilities.error("gdb.cuda.Warp.is_broken")


class Halts(NamedTuple):
    """Stop reasons from cudainfo's last run, which override the driver's flags. The keys are `Warp.placement`."""

    broken: dict[tuple[object, ...], bool]
    faults: dict[tuple[object, ...], Mapping[int, int]]
    past_barriers: frozenset[WarpKey] = frozenset()
    """The warps that it left behind a barrier which has opened."""

    def amend(self, warp: Warp) -> Warp:
        placement = warp.placement
        if placement not in self.broken:
            return warp
        asserts = {
            lane: code for lane, code in self.faults.get(placement, _NO_EXCEPTIONS).items() if code == Code.ASSERT
        }
        if warp.broken == self.broken[placement] and not asserts:
            return warp
        return warp._replace(broken=self.broken[placement], exceptions=warp.exceptions or asserts)


class LiveSource:
    def __init__(
        self,
        focus: FocusKeeper,
        images: ModuleImages,
        is_running: bool,
        halts: Halts | None,
        gate_entries: Mapping[int, int] = {},
    ) -> None:
        """A warp that is in a gate is reported at its kernel's entry, since the pages show the code without gates."""
        self._gate_entries = gate_entries
        self._halts = halts
        self._focus = focus
        self._images = images
        self._is_running = is_running
        self._cluster_dims: dict[tuple[int, int], Dim3 | Unavailable | None] = {}
        self._lacks_statuses = False

    def caveats(self) -> Sequence[str]:
        running = ["The program is running, so this is its last known state."] if self._is_running else []
        return running + capabilities.caveats() + ([_NO_STATUSES] if self._lacks_statuses else [])

    def _require_stopped(self) -> None:
        if self._is_running:
            raise SourceError("The program is running", "stop it with `interrupt` to see what is on the GPU")

    def _table(self, name: str, *filters: str) -> list[dict[str, Any]]:
        """Returns the rows of `info cuda NAME`. That command selects the innermost frame, so the focus is saved."""
        if not self._is_running:
            self._focus.save()
        capabilities.require("execute_mi")
        reply = gdb.execute_mi(f"-cuda-info-{name}", *filters)
        rows = next((list(rows) for key, rows in reply.items() if key.startswith("InfoCuda")), [])
        return [capabilities.Row(name, row) for row in rows]

    @cached_property
    def _device_rows(self) -> list[dict[str, Any]]:
        return self._table("devices")

    def devices(self) -> Sequence[Device]:
        def cell(row: dict[str, Any], key: str) -> Any:
            return row[key] if key in row else _DEVICE_COLUMNS[key](gdb.cuda.device(row["device"]))

        return [Device(row["device"], *(cell(row, key) for key in _DEVICE_COLUMNS)) for row in self._device_rows]

    def sm_faults(self) -> Sequence[SmFault]:
        return self._sm_faults

    @cached_property
    def _sm_faults(self) -> list[SmFault]:
        self._require_stopped()
        capabilities.require("cuda.device", "cuda.Device.sms", "cuda.Sm.sm_id")
        if capabilities.lacks("cuda.Sm.exception"):
            return []
        return [
            SmFault(device, sm.sm_id, sm.exception, getattr(sm, "errorpc", None), _NO_DETAIL)
            for device in sorted({context.device for context in self._contexts})
            for sm in gdb.cuda.device(device).sms()
            if sm.exception
        ]

    def contexts(self) -> Sequence[Context]:
        return self._contexts

    @cached_property
    def _contexts(self) -> list[Context]:
        # cuda-gdb lists only the contexts of device 0 unless each device is asked for by number.
        return [
            Context(int(row["context"], 16), row.get("device", device.id))
            for device in self.devices()
            for row in self._table("contexts", f"device {device.id}")
        ]

    def modules(self) -> Sequence[Module]:
        return list(self._module_paths)

    @cached_property
    def _module_paths(self) -> dict[Module, str]:
        devices = {context.handle: context.device for context in self._contexts}
        return {
            Module(module, context, devices[context]): path
            for (context, module), path in self._images.list().items()
            if context in devices
        }

    def module_image(self, module: Module) -> bytes | Unavailable:
        return self._images.read(self._module_paths[module])

    def grids(self) -> Sequence[Grid]:
        return self._grids

    @cached_property
    def _grids(self) -> list[Grid]:
        self._require_stopped()
        self.warps()
        rows = self._table("kernels")
        ids = {str(row["kernel"]): _signed(row["grid"]) for row in rows if "kernel" in row}
        self._lacks_statuses = any("status" not in row for row in rows)

        def parent(row: dict[str, Any]) -> int | Unavailable | None:
            if "parent" in row and ids:
                return ids.get(str(row["parent"]))
            return _NO_PARENT if _signed(row["grid"]) < 0 else None

        no_warp = Unavailable("cuda-gdb reports a grid's cluster size only through its warps", remedy=_USE_DUMP)
        return [
            Grid(
                row["device"],
                _signed(row["grid"]),
                parent(row),
                GridStatus.__members__.get(row.get("status", ""), GridStatus.Undetermined),
                _parse_dim(row["gridDim"]),
                _parse_dim(row["blockDim"]),
                self._cluster_dims.get((row["device"], _signed(row["grid"])), no_warp),
                kernel_label=row.get("invocation"),
            )
            for row in rows
        ]

    def warps(self) -> Sequence[Warp]:
        return self._warps

    @cached_property
    def _warps(self) -> list[Warp]:
        self._require_stopped()
        capabilities.require(*capabilities.FOR_WARPS)
        warps: list[Warp] = []
        for number in sorted({context.device for context in self._contexts}):
            device = gdb.cuda.device(number)
            has_exception = getattr(device, "has_exception", True)
            for sm in device.sms():
                warps += self._sm_warps(number, sm, has_exception or bool(getattr(sm, "exception", True)))
        return list(map(self._halts.amend, warps)) if self._halts and self._halts.broken else warps

    def warps_on(self, device: int, sm: int) -> list[Warp]:
        return list(self._sm_warps(device, gdb.cuda.sm(device, sm), gdb.cuda.device(device).has_exception))

    def _sm_warps(self, device: int, sm: Any, may_have_exceptions: bool) -> Iterator[Warp]:
        # Each read of cluster_idx is a call into the driver, so it is made once for a block, and only in clusters.
        clusters: dict[tuple[int, Dim3], tuple[Dim3 | None, Dim3 | None]] = {}
        warp_class = _WarpWithoutBroken if capabilities.lacks("cuda.Warp.is_broken") else Warp
        if may_have_exceptions:
            capabilities.require("cuda.Lane.exception")
        for warp in sm.warps():
            if not warp.is_valid:
                continue
            grid = _signed(warp.grid_id)
            valid, active = warp.valid_lanes(), warp.active_lanes()
            if not valid:
                continue
            block = _dim(warp.block_idx)
            if (device, grid) not in self._cluster_dims:
                if self._halts:
                    # cuda-gdb discovers a grid that started during our run only when one of its threads is read.
                    valid[0].logical()
                self._cluster_dims[device, grid] = _cluster_dim(warp)
            if self._cluster_dims[device, grid] and (grid, block) not in clusters:
                clusters[grid, block] = self._cluster(warp, (device, grid), block)
            cluster_idx, cluster_dim = clusters.get((grid, block), (None, None))
            lead = (active or valid)[0]
            exceptions = _NO_EXCEPTIONS
            if may_have_exceptions:
                exceptions = {lane.lane_id: lane.exception for lane in valid if lane.exception}
            yield warp_class(
                device,
                sm.sm_id,
                warp.warp_id,
                grid,
                block,
                cluster_idx,
                _mask(valid),
                _mask(active),
                lead.lane_id,
                _dim(lead.thread_idx),
                self._gate_entries.get(pc := lead.pc, pc),
                getattr(warp, "is_broken", False),
                getattr(warp, "errorpc", None),
                exceptions,
                None,
                cluster_dim,
            )

    def _cluster(self, warp: Any, grid: GridId, block: Dim3) -> tuple[Dim3 | None, Dim3 | None]:
        """Returns the index and size of a block's cluster. The smallest size is taken for the grid's regular one."""
        smallest, dim = self._cluster_dims[grid], _cluster_dim(warp)
        if isinstance(dim, tuple) and isinstance(smallest, tuple) and prod(dim) < prod(smallest):
            self._cluster_dims[grid] = dim
        return _cluster_idx(warp, block, known(dim)), known(dim)

    def launch_resources(self, warp: Warp) -> LaunchResources:
        """The warp must come from this stop, so that its grid_id has been read. Costs one driver call."""
        try:
            gdb_warp = gdb.cuda.warp(*warp.slot_id)
            registers, shared_memory = gdb_warp.registers_allocated, gdb_warp.shared_memory_size
        except (gdb.error, AttributeError) as error:
            failed = Unavailable(f"cuda-gdb cannot read a warp's registers and shared memory ({error})")
            return LaunchResources(None, failed, failed)
        if not registers:  # cuda-gdb returns zeros if the driver lacks the call.
            return LaunchResources(None, _NO_RESOURCES, _NO_RESOURCES)
        return LaunchResources(None, registers, shared_memory)

    def parameters(self, grid: Grid, start: int, size: int) -> bytes | None:
        """cuda-gdb reads them through a warp."""
        try:
            self._focus.visit(next(warp for warp in self.warps() if warp.grid_key == grid.key).focus_on())
            with gdb.with_parameter("max-value-size", None), gdb.with_parameter("language", "c++"):
                words = gdb.parse_and_eval(f"*(@parameter unsigned char(*)[{size}]){start}")
                words.fetch_lazy()
                return bytes(int(words[at]) for at in range(size))
        except (StopIteration, gdb.error, SourceError):
            return None

    def lane_pcs(self, warp: Warp) -> Mapping[int, int]:
        lanes = gdb.cuda.warp(*warp.slot_id).valid_lanes()
        return {lane.lane_id: self._gate_entries.get(pc := lane.pc, pc) for lane in lanes}

    def blocked_lanes(self, warp: Warp) -> int | None:
        return self._lanes_where(warp, lambda row: row["thread_state"].startswith("Blocked"))

    def released_lanes(self, warp: Warp) -> int | None:
        return self._lanes_where(warp, lambda row: row.get("collective") != "no" or "Next" in row["thread_state"])

    def _lanes_where(self, warp: Warp, has_state: Callable[[dict[str, Any]], bool]) -> int | None:
        try:
            # The command answers for the focus warp only, whatever filter it is given.
            self._focus.visit(warp.focus_on())
            rows = self._table("barriers")
        except (gdb.error, SourceError):
            # `info cuda barriers` needs cuda-gdb 13.0 and driver 575.
            return None
        if not rows or any("lane" not in row or row.get("thread_state", "Invalid") == "Invalid" for row in rows):
            return None
        lanes = 0
        for row in filter(has_state, rows):
            ends = [int(number) for number in re.findall(r"\d+", str(row["lane"]))]
            lanes |= (2 << ends[-1]) - (1 << ends[0])
        return lanes

    def barrier_scope(self, warp: Warp) -> BarrierScope | None:
        return self._barrier_scope(warp.focus_on()) if self._has_barrier_scopes else None

    @cached_property
    def _has_barrier_scopes(self) -> bool:
        return barrier_scopes.are_reported()

    @cached_on_self
    def _barrier_scope(self, place: Focus) -> BarrierScope | None:
        try:
            self._focus.visit(place)
            return barrier_scopes.of_focus()
        except (gdb.error, SourceError):
            return None

    @cached_on_self
    def _stack(self, place: Focus) -> Sequence[int] | None:
        pcs: list[int] = []
        try:
            frame = self._focus.visit(place)
            while frame is not None and len(pcs) < _MAX_STACK_DEPTH:
                if frame.type() != gdb.INLINE_FRAME:
                    pcs.append(frame.pc())
                frame = frame.older()
        except (gdb.error, SourceError):
            return None
        return pcs[1:]

    def return_addresses(self, warp: Warp, lane: int) -> Sequence[int] | None:
        return self._stack(warp.focus_on(lane))

    def _read_register(self, warp: Warp, lane: int, name: str) -> int | None:
        try:
            return int(self._focus.visit(warp.focus_on(lane)).read_register(name)) & 0xFFFFFFFF
        except (gdb.error, ValueError, SourceError):
            return None

    def register(self, warp: Warp, lane: int, number: int) -> int | None:
        return self._read_register(warp, lane, f"R{number}")

    def predicate(self, warp: Warp, lane: int, number: int) -> bool | None:
        value = self._read_register(warp, lane, f"P{number}")
        return None if value is None else bool(value)

    def registers(self, warp: Warp, lane: int) -> Sequence[int] | None:
        values: list[int] = []
        allocated = getattr(gdb.cuda.warp(*warp.slot_id), "registers_allocated", None)
        for number in range(min(allocated or _MAX_REGISTERS, _MAX_REGISTERS)):
            if (value := self.register(warp, lane, number)) is None:
                break
            values.append(value)
        return values or None

    @cached_property
    def _reader(self) -> RegisterReader | None:
        """It reads with no change of focus, which is most of a read's time."""
        from cudainfo.debugger.private_api import register_reader

        connection = gdb.selected_inferior().connection.type
        return register_reader(connection == "cudacore") if connection.startswith(("native", "cudacore")) else None

    def register_range(self, warp: Warp, lanes: int, first: int, count: int) -> bytes | None:
        each = list(lanes_of(lanes))
        if self._reader and (found := self._reader.of_lanes(warp.slot_id, each, first, count)):
            return found
        return _packed([self.register(warp, lane, first + at) for lane in each for at in range(count)])

    def uniform_range(self, warp: Warp, first: int, count: int) -> bytes | None:
        found = self._reader and self._reader.of_warp(warp.slot_id, first, count)
        return found or _packed([self.uniform_register(warp, first + at) for at in range(count)])

    def uniform_register(self, warp: Warp, number: int) -> int | None:
        return self._read_register(warp, warp.lead_lane, f"UR{number}")

    def uniform_predicate(self, warp: Warp, number: int) -> bool | None:
        value = self._read_register(warp, warp.lead_lane, f"UP{number}")
        return None if value is None else bool(value)

    def shared_memory(self, warp: Warp, offset: int, size: int) -> bytes | None:
        try:
            return bytes(gdb.cuda.warp(*warp.slot_id).read_shared_memory(offset, size))
        except (RuntimeError, AttributeError):
            return None

    def global_memory(self, address: int, size: int) -> bytes:
        self._require_stopped()
        capabilities.require("cuda.read_global_memory")
        return read_global(address, size) if self._contexts else b""

    def regions(self) -> Sequence[Region]:
        return ()

    def address_map(self, device: int) -> AddressMap:
        return AddressMap(None, ())

    def cluster_fault_target(self, warp: Warp) -> Dim3 | None:
        try:
            block = gdb.cuda.warp(*warp.slot_id).cluster_exception_block_idx
        except (RuntimeError, AttributeError):
            return None
        return None if block is None else _dim(block)

    def taken_at(self) -> int | None:
        return None

    def halted_by_debugger(self, warp: Warp) -> bool:
        if self._halts:
            return not self._halts.faults.get(warp.placement)
        return warp.pc in self._breakpoint_addresses or self._stopped_by_us

    @cached_property
    def _breakpoint_addresses(self) -> set[int]:
        return {place.address for point in gdb.breakpoints() if point.enabled for place in point.locations}

    @cached_property
    def _stopped_by_us(self) -> bool:
        """Whether a step, or a breakpoint that is gone now, caused the stop. A trap shows as a signal."""
        return re.search(r"stepped|been deleted", gdb.execute("info program", to_string=True)) is not None

    def software_preemption(self) -> bool | None:
        try:
            return bool(gdb.parameter("cuda software_preemption"))
        except RuntimeError:
            return None
