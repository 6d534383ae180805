"""A model GPU that runs compiled sm_90 kernels behind the product's Source, Probe and Engine.

Memory is sequentially consistent, so it shows races of order, and none that come from a missing fence.
"""

import math
import struct
from collections import defaultdict
from functools import lru_cache
from pathlib import Path

from sass_warp import WINDOWS, SassWarp, lanes_of
from toy_gpu import DebuggerApi, Endless, ToyBreakpoints

from cudainfo.analysis.hierarchy import unflatten, warp_index
from cudainfo.analysis.launch_constants import USUAL_STACK_POINTER, LaunchConstants
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin import properties
from cudainfo.cubin.disassembly.listing import instructions_of_all
from cudainfo.cubin.elf import SYMBOL, Elf
from cudainfo.cubin.image import Cubin
from cudainfo.cubin.names import short_name
from cudainfo.cubin.parameters import parameters
from cudainfo.cubin.variables import objects_in, variables
from cudainfo.freeze.scheduler import RunParts
from cudainfo.freeze.spin_detector import LoopBounds, SpinDetector
from cudainfo.freeze.successors import Successors
from cudainfo.model import AddressMap, Context, Device, Grid, GridStatus, LaunchResources, Module, WarpKey
from cudainfo.model.recorded import Allocation, Lifetime, Record
from cudainfo.sass.statements import NoRule
from cudainfo.sass.values import WORD

_CODE, _VARIABLES, _BUFFERS, _WORKSPACE, _CONSTANTS = (
    0x7FDF4F7A0000,
    0x7FD8 << 32,
    0x7FDF20000000,
    0x7FDF1F200000,
    0x7FDF1F400000,
)
_PAGE = 1 << 21
_R_CUDA_64 = 2
_DEVICE = Device(0, "NVIDIA H100 80GB HBM3", "GH100GL-A", "sm_90", "00:06.0", 132, 64)
_MODULE = Module(0x56083A2D1F20, 0x5608394C7E00, 0)


def load(path):
    """Gives each function and variable an address, as the driver does. Code names its targets by relocations."""
    image = bytearray(Path(path).read_bytes())
    elf, addresses, starts, end = Elf(bytes(image)), [], {}, _CODE
    names, table = {section: name for name, section in elf.by_name.items()}, elf.by_name[".symtab"]
    for number, (_, info, _, section, value, size) in enumerate(SYMBOL.iter_unpack(elf.contents(table))):
        if section and info & 15 == 2:
            if section not in starts:
                starts[section], end = end, end + (elf.sections[section].size | 0xFF) + 1
            value += starts[section]
        elif size and names[elf.sections[section]].startswith(".nv.global"):
            # Each has a page to itself, in which it keeps the offset of its initial value.
            value += _VARIABLES + number * _PAGE
        addresses.append(value)
        struct.pack_into("<Q", image, table.offset + number * SYMBOL.size + 8, value)
    for number, section in enumerate(elf.sections):
        for at in (at for at in elf.relocations(number) if at.type == _R_CUDA_64):
            addend = struct.unpack_from("<q", image, section.offset + at.offset)[0] if at.addend is None else at.addend
            struct.pack_into("<Q", image, section.offset + at.offset, addresses[at.symbol] + addend)
    return bytes(image)


@lru_cache(8)
def _parsed(image):
    """All launches from an image share one run of nvdisasm, and what the product learns of the cubin."""
    cubin = Cubin(image)
    text = instructions_of_all(cubin, list(dict.fromkeys(map(cubin.owner, cubin.functions))))
    assert isinstance(text, dict), text
    return cubin, text, {_MODULE: (image, cubin)}


def _dim(size):
    return (size, 1, 1) if isinstance(size, int) else (*size, 1, 1)[:3]


class _Block:
    def __init__(self, index, sm, slots, shared_size):
        self.index, self.sm, self.slots, self.shared, self.warps = index, sm, slots, bytearray(shared_size), []
        self._arrived, self._threads = defaultdict(list), {}

    def arrive(self, warp, number, threads, ayes, voters):
        self._arrived[number].append((warp, warp.is_waiting, ayes, voters))
        self._threads[number] = threads
        self.open_barriers()

    def open_barriers(self):
        """Warps that have exited count as arrived, unless the barrier names a number of threads."""
        for number, arrived in list(self._arrived.items()):
            if len(arrived) >= (-(-self._threads[number] // 32) or len(self.warps)):
                warps, waits, ayes, voters = zip(*self._arrived.pop(number), strict=True)
                for warp in (warp for warp, does in zip(warps, waits, strict=True) if does):
                    warp.is_waiting, warp.tally = False, (sum(ayes), sum(voters))


class SassGpu(DebuggerApi):
    """One launch, stopped at its entry. An argument is an int, a float, or the contents of a buffer."""

    def __init__(
        self, image, kernel_name, grid_dim, block_dim, arguments, seed=0, resident_blocks=None, shared_bytes=0
    ):
        super().__init__(seed)
        self._cubin, self.text, self._cubins = _parsed(image)
        (self.kernel,) = (f for f in self._cubin.functions if f.is_kernel and short_name(f.name) == kernel_name)
        self.grid = Grid(0, 1, None, GridStatus.Active, _dim(grid_dim), _dim(block_dim), None)
        self._shared_size = properties.RESERVED_SHARED_BYTES + properties.static_shared_memory(self._cubin, self.kernel)
        self._shared_size += shared_bytes and -self._shared_size % 16 + shared_bytes
        self._pages, self._buffers, self._allocations = {}, {}, []
        self._set_up_memory(arguments)
        count = math.prod(self.grid.grid_dim)
        resident, warps = min(count, resident_blocks or count), -(-math.prod(self.grid.block_dim) // 32)
        self._unstarted, self._rooms = list(range(resident, count)), []
        for sm in range(min(resident, _DEVICE.sm_count)):
            blocks = range(sm, resident, _DEVICE.sm_count)
            slots = self._random.sample(range(size := len(blocks) * warps), size)
            for at, block in enumerate(blocks):
                self._start(block, sm, slots[at :: len(blocks)])

    def _set_up_memory(self, arguments):
        elf, layout, address = self._cubin.elf, parameters(self._cubin, self.kernel), _BUFFERS
        self._parameters = bytearray(layout.size)
        for (number, at, size, *_), value in zip(layout.each, arguments, strict=True):
            if isinstance(value, bytes | bytearray):
                self._buffers[number] = self._map(address, value)
                life = Lifetime(1, "cuMemAlloc", None, None)
                self._allocations.append(
                    Allocation(_MODULE.context, life, "Device", address, 0, len(value), None, False)
                )
                value, address = address, address + (len(value) // _PAGE + 2) * _PAGE
            packed = (
                struct.pack("<f", value) if isinstance(value, float) else (value % 256**size).to_bytes(size, "little")
            )
            self._parameters[at : at + size] = packed
        initial = elf.by_name.get(".nv.global.init")
        initialised = objects_in(elf, {elf.sections.index(initial)}) if initial else ()
        for each in variables(elf):
            data = elf.contents(initial)[each.address % _PAGE :][: each.size] if each in initialised else each.size
            self._map(each.address, data)
        self._map(_WORKSPACE, 8)
        self._map(_CONSTANTS, elf.read(".nv.constant3"))
        self.launch = LaunchConstants(self._cubin, self.grid, layout.start, bytes(self._parameters), WINDOWS)
        # Cooperative groups' workspace, high word first, and their place in the reserved shared memory.
        words = {0x44: _WORKSPACE >> 32, 0x48: _WORKSPACE & WORD, 0x6C: 0x40}
        # The stack, bank 3 as generic memory, and a memory descriptor.
        words |= {0x28: USUAL_STACK_POINTER, 0xD0: _CONSTANTS & WORD, 0xD4: _CONSTANTS >> 32, 0x208: 0, 0x20C: 0}
        self._constants = {(0, offset): word for offset, word in words.items()}

    def _map(self, address, contents):
        data = bytearray(contents)
        self._pages |= dict.fromkeys(range(address // _PAGE, (address + len(data)) // _PAGE + 1), (address, data))
        return data

    def _start(self, flat, sm, slots):
        block = _Block(unflatten(flat, self.grid.grid_dim), sm, slots, self._shared_size)
        for index, slot in enumerate(slots):
            lanes = min(32, math.prod(self.grid.block_dim) - 32 * index)
            block.warps.append(SassWarp(self, block, index, slot, (1 << lanes) - 1))
        self.live += block.warps

    # For tests

    def snapshot(self):
        """It reads the model as it is when asked, so take another after a move."""
        record = Record("model", 1, 0, None, 0, self._allocations, (), (), (), (), set(), (), 0, 0, ())
        return Snapshot(self, self._cubins, lambda: record, is_live=True)

    def parts(self, snapshot, bounds=LoopBounds.WAITS):
        spins = SpinDetector(bounds, self.registers, self.clock)
        return RunParts(self, self, Successors(snapshot, self), ToyBreakpoints(self, {}, {}), spins, self.barriers)

    def buffer(self, index):
        """By its place among the arguments."""
        return bytes(self._buffers[index])

    def finish(self, most_steps=3_000_000):
        """Runs all warps freely. The blocks that were not resident start as room is made."""
        while self.live or self._unstarted:
            while self._rooms and self._unstarted:
                self._start(self._unstarted.pop(0), *self._rooms.pop())
            able = [warp for warp in self.live if not warp.is_waiting]
            assert able, "The kernel is deadlocked"
            for warp in self._random.choices(able, k=len(able)):
                warp.turns_asleep = max(0, warp.turns_asleep - 1)
                for _ in range(self._random.choice((1, 2, 4, 16, 64))):
                    if warp.is_waiting or warp.has_exited or warp.turns_asleep:
                        break
                    self._execute(warp)
                    most_steps -= 1
            if most_steps <= 0:
                raise Endless("The kernel does not end")

    # For warps

    def locate(self, address):
        """A buffer, and the address's offset from it, which may lie outside."""
        start, data = self._pages.get(address // _PAGE, (0, b""))
        return data, address - start

    def constant(self, bank, offset):
        if (bank, offset) not in self._constants:
            data = self._cubin.elf.read(f".nv.constant{bank}.{self.kernel.name}") or self._cubin.elf.read(
                f".nv.constant{bank}"
            )
            is_stored = bank and offset < len(data)
            word = int.from_bytes(data[offset : offset + 4], "little") if is_stored else self.launch.known(bank, offset)
            if word is None:
                raise NoRule(f"c[{bank:#x}][{offset:#x}]")
            self._constants[bank, offset] = word
        return self._constants[bank, offset]

    def function_at(self, pc):
        return self._cubin.function_at(pc)

    def symbol(self, name):
        if (address := self.launch.symbol(name)) is None:
            raise NoRule(name)
        return address

    def _execute(self, warp):
        warp.execute()
        if not warp.valid:
            self._retire(warp)
            warp.block.warps.remove(warp)
            warp.block.open_barriers()
            if not warp.block.warps:
                self._rooms.append((warp.sm, warp.block.slots))

    def _place(self, device, stops):
        assert stops <= self.text.keys(), "CUDBG_ERROR_INVALID_ADDRESS"

    # The Source

    def key(self, warp):
        return WarpKey(0, warp.grid_id, warp.block_idx, warp_index(warp, self.grid.block_dim))

    def devices(self):
        return [_DEVICE]

    def contexts(self):
        return [Context(_MODULE.context, 0)]

    def modules(self):
        return [_MODULE]

    def module_image(self, module):
        return self._cubins[module][0]

    def grids(self):
        return [self.grid._replace(kernel_label=short_name(self.kernel.name))] if self.live else []

    def launch_resources(self, warp):
        registers = properties.registers(self._cubin, self.kernel)
        return LaunchResources(None, registers + -registers % 8, self._shared_size + -self._shared_size % 128)

    def parameters(self, grid, start, size):
        return bytes(self._parameters[start - parameters(self._cubin, self.kernel).start :][:size])

    def lane_pcs(self, warp):
        return dict(sorted((lane, group.pc) for group in self.find(warp).groups for lane in lanes_of(group.mask)))

    def blocked_lanes(self, warp):
        return sum(group.mask for group in self.find(warp).groups if group.waits_at)

    def released_lanes(self, warp):
        return 0

    def return_addresses(self, warp, lane):
        return list(self.find(warp).stacks[lane])

    def register(self, warp, lane, number):
        return self.find(warp).read(f"R{number}")[lane]

    def registers(self, warp, lane=None):
        """Without a lane it is the Probe's, which has the lead lane's predicates too."""
        names = [f"R{number}" for number in range(self.launch_resources(warp).warp_registers)]
        if lane is None:
            lane, names = warp.lead_lane, names + [f"P{number}" for number in range(7)]
        return tuple(lanes[lane] for lanes in map(self.find(warp).read, names))

    def predicate(self, warp, lane, number):
        return bool(self.find(warp).read(f"P{number}")[lane])

    def uniform_register(self, warp, number):
        return self.find(warp).read(f"UR{number}")[warp.lead_lane]

    def uniform_predicate(self, warp, number):
        return bool(self.find(warp).read(f"UP{number}")[warp.lead_lane])

    def shared_memory(self, warp, offset, size):
        data = self.find(warp).block.shared
        return bytes(data[offset : offset + size]) if 0 <= offset <= len(data) - size else None

    def global_memory(self, address, size):
        data, at = self.locate(address)
        return bytes(data[at : at + size]) if at >= 0 else b""

    def address_map(self, device):
        return AddressMap(None, ())

    def halted_by_debugger(self, warp):
        return True

    def _nothing(self, *_):
        return None

    def _none(self):
        return ()

    barrier_scope = cluster_fault_target = taken_at = software_preemption = _nothing
    caveats = sm_faults = regions = _none
