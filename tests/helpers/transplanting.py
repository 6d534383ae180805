"""Puts a compiled kernel, with its arguments and its debug information, in the place of illegal_opt's.

The launch has 12 blocks of 64 threads. They stand at the kernel's entry until they are moved.
"""

import re
import struct

import rewriting
from compiling import compile_cubin
from support import cudainfo

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.elf import SYMBOL, Elf
from cudainfo.cubin.program import program_of
from cudainfo.diagnosis.crash.replays import Budget, Replayer, Subject
from cudainfo.dump import DumpSource
from cudainfo.emulator.replay import Replay, Stop
from cudainfo.emulator.warp import WarpEmulator
from cudainfo.model.exceptions import Code
from cudainfo.sass.statements import memory_operand

_ABSOLUTE_64, _SECTION_SPACING = 2, 1 << 16
STRINGS, STRINGS_SECTION = 0x7FBB_9000_0000, ".nv.global.init"
"""Where a kernel's string literals are loaded."""


def loaded(image, entry):
    """The cubin as the driver leaves it: its functions have addresses, and the debug sections know them."""
    elf, data = Elf(image), bytearray(image)
    functions = [each for each in elf.function_symbols() if each.section]
    (kernel,) = (each for each in functions if each.is_kernel)
    addresses = {f.number: entry + (f.section - kernel.section) * _SECTION_SPACING + f.address for f in functions}
    symbols = list(SYMBOL.iter_unpack(elf.read(".symtab")))
    strings = elf.sections.index(elf.by_name[STRINGS_SECTION]) if STRINGS_SECTION in elf.by_name else None
    addresses |= {number: STRINGS + symbol[4] for number, symbol in enumerate(symbols) if symbol[3] == strings}
    for number, address in addresses.items():
        struct.pack_into("<Q", data, elf.by_name[".symtab"].offset + number * SYMBOL.size + 8, address)
    for name, section in elf.by_name.items():
        for at in elf.relocations(elf.sections.index(section)) if name.startswith((".debug", ".nv.constant4")) else ():
            if at.type == _ABSOLUTE_64 and at.symbol in addresses:
                addend = (
                    struct.unpack_from("<Q", data, section.offset + at.offset)[0] if at.addend is None else at.addend
                )
                struct.pack_into("<Q", data, section.offset + at.offset, addresses[at.symbol] + addend)
    return data


class Transplant:
    def __init__(self, original, folder, source, arguments=b"", flags=("-lineinfo",)):
        """`source` is CUDA C++, or the bytes of a cubin."""
        if isinstance(source, str):
            (folder / "a.cu").write_text(source)
            source = compile_cubin(folder / "a.cu", folder, 90, *flags).read_bytes()
        gpu, self.dump, self._path = Snapshot(DumpSource(str(original))), rewriting.Dump(original), folder / "d"
        kernel = gpu.kernel(gpu.grids[0])
        self.shared_window, self.local_window = (window.start for window in gpu.source.address_map(0).windows)
        (image,) = (each for each in self.dump.of(rewriting.IMAGE) if each.data == kernel.cubin.elf.image)
        image.data = loaded(source, kernel.pc)
        self.strings = Elf(bytes(image.data)).read(STRINGS_SECTION)
        self.set_arguments(arguments)
        self.dump.of(rewriting.METADATA)[0].put("I", 24, 15)
        self.dump.drop(rewriting.GLOBAL_MEMORY)
        self.warps = {(warp.block_x, warp.index): warp for warp in self.dump.warps()}
        self.warp, self.entry = self.warps[5, 1], kernel.pc
        for warp in self.warps.values():
            warp.move_to(kernel.pc)
        gpu = self._read()
        kernel = gpu.kernel(gpu.grids[0])
        self.text = program_of(kernel.cubin, kernel.function).text

    def save(self):
        return self.dump.save(self._path)

    def _read(self):
        return Snapshot(DumpSource(str(self.dump.save(self._path.with_name("draft")))))

    def all_of(self, pattern):
        return [pc for pc, text in sorted(self.text.items()) if re.search(pattern, text)]

    def set_arguments(self, data):
        self.dump.of(rewriting.PARAMETERS)[0].data = bytearray(data)

    def give_shared_memory(self, size):
        for warp in self.warps.values():
            warp.table.put("I", warp.offset + 40, size)

    def stop(self, pc, code, error_pc=None, calls=(), warp=None):
        """Moves a warp, by default the second of block 5, and gives it that exception."""
        warp = warp or self.warp
        warp.move_to(pc)
        warp.table.put("Q", warp.offset, error_pc or 0)
        warp.table.put("I", warp.offset + 20, code == Code.TRAP)
        warp.table.put("I", warp.offset + 24, error_pc is not None)
        for row, offset in enumerate(warp.lanes.offsets()):
            warp.lanes.put("I", offset + 32, max(code, 0))
            stack = self.dump.of_lane(rewriting.BACKTRACE, warp, row) if calls else None
            if stack:
                frames = (struct.pack("<QQI4x", 0, call + 16, level) for level, call in enumerate(calls))
                stack.data, stack.entry_size = bytearray(b"".join(frames)), 24

    def fault_at(self, pc, code=Code.ILLEGAL_ADDRESS, memory=0, beyond=None):
        """Stops the warp behind that instruction, with the registers that it has if every load gives `memory`.

        With None, loads read the memory that is kept beside the dump. With `beyond`, a loop runs up to that address.
        """
        self.stop(pc + 16, code, pc)
        gpu = self._read()
        replayer = Replayer.at(gpu, gpu.grids[0], pc, Budget())
        machine = WarpEmulator(replayer.program, replayer.launch, (5, 0, 0), 1)
        machine.read_memory = lambda _space, _address, size: memory.to_bytes(8, "little")[:size]
        if memory is None:
            machine.read_memory = replayer.memory(Subject((5, 0, 0), 1))
        watched = memory_operand(replayer.program.statement(pc)).address if beyond else 0
        run = Replay(machine, pc, [watched], dict.fromkeys(range(32), Stop(pc + 16, {})))
        run.go(self.entry, (1 << 32) - 1, 100_000, lambda address: beyond and address >= beyond, once=not beyond)
        lanes = self.warp.lanes
        uniform = next(
            s for s in self.dump.of(rewriting.UNIFORM_REGISTERS) if (s.link, s.info) == (lanes.link, lanes.info)
        )
        for lane in range(32):
            files = {"UR": uniform, "R": self.dump.of_lane(rewriting.REGISTERS, self.warp, lane)}
            files["R"].data, files["P"] = bytearray(1020), self.dump.of_lane(rewriting.PREDICATES, self.warp, lane)
            for name, value in machine.registers.items():
                if (bank := name.rstrip("0123456789")) in files:
                    files[bank].put("I", 4 * int(name[len(bank) :]), value.at(lane) or 0)
        return self.fault()

    def summary(self):
        return cudainfo("summary", self.save(), "--format", "json").json

    def fault(self):
        return self.summary()["faults"][0]
