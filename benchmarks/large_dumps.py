"""Enlarges real dumps for the benchmarks. Usage: large_dumps.py KIND SIZE PATH"""

import struct
import subprocess
import sys
import tempfile
from array import array
from dataclasses import replace
from pathlib import Path

from common import ROOT, unpack

sys.path.append(str(ROOT / "tests" / "helpers"))

import rewriting
from rewriting import HEADER

REGION_SIZE = 2 << 20
FUNCTIONS_PER_MODULE = 8
FILLER = """
template <int N> __global__ void filler(float *out, const float *in) {
  float sum = in[threadIdx.x];
  for (int i = 0; i < 16; i++) sum = sum * in[i + N] + N;
  out[threadIdx.x] = sum;
}
"""
TILES = """
__global__ void tiles(const float *in, float *out, int rows, int columns) {
  int row = blockIdx.x, column = threadIdx.x;
  bool inside = row < rows && column < columns;
  float sum = inside ? 2 * in[row * columns + column] : 0;
  __syncthreads();
  if (inside) out[row * columns + column] = sum + 1;
}
"""


def devices(count: int, path: Path) -> None:
    """hang_full on each of that many GPUs. rewriting.Dump would need gigabytes for its millions of sections."""
    data = Path(unpack("hang_full", path)).read_bytes()
    (table,) = struct.unpack_from("<Q", data, 0x28)
    headers = data[table:]
    sections = len(headers) // HEADER.size
    first = next(number for number, header in enumerate(HEADER.iter_unpack(headers)) if header[1] == rewriting.DEVICES)
    offset, size = HEADER.unpack_from(headers, first * HEADER.size)[4:6]
    below = [number for number, header in enumerate(HEADER.iter_unpack(headers)) if number and header[6]]
    body = slice(below[0] * HEADER.size, (below[-1] + 1) * HEADER.size)
    names = HEADER.unpack_from(headers, (sections - 1) * HEADER.size)
    name_bytes = data[names[4] : names[4] + names[5]]
    own = bytearray(headers)
    with path.open("wb") as file:
        file.write(data[:table])
        places = []
        for device in range(1, count):
            places.append(file.tell())
            copy = bytearray(data[: names[4]])
            contexts = HEADER.unpack_from(headers, below[0] * HEADER.size)
            assert contexts[1] == rewriting.CONTEXTS
            struct.pack_into("<I", copy, contexts[4] + 32, device)
            file.write(copy.ljust(-(-len(copy) // 64) * 64, b"\0"))
        struct.pack_into("<QQ", own, first * HEADER.size + 24, file.tell(), size * count)
        for device in range(count):
            file.write(data[offset : offset + 24] + struct.pack("<I", device) + data[offset + 28 : offset + size])
        struct.pack_into("<QQ", own, (sections - 1) * HEADER.size + 24, file.tell(), len(name_bytes) * count)
        for device in range(count):
            file.write(name_bytes.replace(b".dev0", b".dev%x" % device))
        new_table = file.seek(-(-file.tell() // 64) * 64)
        struct.pack_into("<Q", own, 32, sections + (count - 1) * len(below))
        file.write(own)
        for device, place in enumerate(places, 1):
            words = array("I", headers[body])
            shift = sections + (device - 1) * len(below) - below[0]
            for at in range(0, len(words), 16):
                words[at] += device * len(name_bytes)
                words[at + 6] += place
                if words[at + 10] == first:
                    words[at + 11] = device
                else:
                    words[at + 10] += shift
            file.write(words)
        file.seek(0x28)
        file.write(struct.pack("<Q", new_table))


def memory(gigabytes: int, path: Path) -> None:
    """`hang` with that much more global memory, in the driver's usual regions, as a sparse file."""
    dump = rewriting.Dump(Path(unpack("hang", path)))
    model = dump.of(rewriting.GLOBAL_MEMORY)[0]
    for number in range((gigabytes << 30) // REGION_SIZE):
        address = 0x100000000000 + number * REGION_SIZE
        dump.sections.append(replace(model, address=address, data=bytearray(), hole=REGION_SIZE))
    dump.save(path)


def _compile(kernels: int, beside: str = "") -> bytearray:
    instances = "".join(f"template __global__ void filler<{n}>(float *, const float *);\n" for n in range(kernels))
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "ranks.cu"), Path(folder, "a.cubin")
        source.write_text(beside + FILLER + instances)
        subprocess.run(["nvcc", "-cubin", "-arch=sm_90", "-O3", "-lineinfo", "-o", cubin, source], check=True)
        return bytearray(cubin.read_bytes())


def _load(image: bytearray, name: bytes, address: int) -> None:
    """Assigns one function its load address, as the driver does on first use."""
    table, count = struct.unpack_from("<Q12xH", image, 0x28)
    headers = list(HEADER.iter_unpack(image[table : table + count * HEADER.size]))
    symbols = next(header for header in headers if header[1] == 2)
    names = headers[symbols[6]][4]
    loaded = set()
    for number, at in enumerate(range(symbols[4], symbols[4] + symbols[5], 24)):
        name_offset, section = struct.unpack_from("<I2xH", image, at)
        if image.startswith(name + b"\0", names + name_offset):
            struct.pack_into("<Q", image, at + 8, address)
            struct.pack_into("<Q", image, table + section * HEADER.size + 16, address)
            loaded.add(number)
    for header in headers:
        if header[1] == 4:
            for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", image[header[4] : header[4] + header[5]]):
                if symbol in loaded and kind == 2:
                    struct.pack_into("<Q", image, headers[header[7]][4] + offset, address + addend)


def modules(count: int, path: Path) -> None:
    """`rank2` with that many modules. The one that runs has eight kernels for each of them."""
    dump = rewriting.Dump(Path(unpack("rank2", path)))
    (table,), (grids,), own = dump.of(rewriting.MODULES), dump.of(rewriting.GRIDS), dump.of(rewriting.IMAGE)[-1]
    own.data = _compile(FUNCTIONS_PER_MODULE * count, (ROOT / "samples/programs/ranks.cu").read_text())
    _load(own.data, b"_Z10all_reduceIiLi4EEvPVT_PS0_b", grids.get("Q", 24))
    small = _compile(FUNCTIONS_PER_MODULE)
    for row in range(len(table.offsets()), count):
        table.data += struct.pack("<Q", 0x1000 * row)
        dump.sections.append(replace(own, info=row, data=small.replace(b"filler", b"f%05d" % row)))
    dump.save(path)


def variables(block: int, path: Path) -> None:
    """hang_full with a -G kernel in place of its own, and all threads behind its barrier.

    Each thread has another `sum`. In the last thread of that block, it is a NaN and `inside` is false.
    """
    from transplanting import loaded

    from cudainfo.analysis.snapshot import Snapshot
    from cudainfo.cubin.image import Cubin
    from cudainfo.dump import DumpSource
    from cudainfo.sass.instruction import Op

    data = bytearray(Path(unpack("hang_full", path)).read_bytes())
    gpu = Snapshot(DumpSource(str(path)))
    kernel = gpu.kernel(gpu.grids[0])
    odd_thread = 32 * gpu.source.warps().index(gpu.blocks[block].warps[-1].raw) + 31
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "tiles.cu")).write_text(TILES)
        subprocess.run(["nvcc", "-cubin", "-arch=sm_90", "-G", "-o", "a.cubin", source], cwd=folder, check=True)
        image = bytes(loaded(Path(folder, "a.cubin").read_bytes(), kernel.pc))
    cubin, (table,), threads = Cubin(image), struct.unpack_from("<Q", data, 0x28), 0
    pc = cubin.cfg(cubin.function_at(kernel.pc)).pcs_of(Op.BARRIER)[0] + 16
    for at in range(table, len(data), HEADER.size):
        _, kind, _, _, offset, size, *_, step = HEADER.unpack_from(data, at)
        new = image if kind == rewriting.IMAGE and data[offset : offset + size] == kernel.cubin.elf.image else None
        if kind == rewriting.REGISTERS:
            new = struct.pack("<I", 0x7FFFFF00 if threads == odd_thread else 0x38000001 + (threads << 8)) * 32
            threads += 1
        for lane in range(offset, offset + size, step) if kind == rewriting.LANES else ():
            struct.pack_into("<QQ", data, lane, pc, pc - kernel.pc)
        if new:
            struct.pack_into("<QQ", data, at + 24, len(data), len(new))
            data += new.ljust(-(-len(new) // 64) * 64, b"\0")
    (other := path.with_suffix(".new")).write_bytes(data)
    other.replace(path)


KINDS = {"variables": variables, "devices": devices, "memory": memory, "modules": modules}

if __name__ == "__main__":
    KINDS[sys.argv[1]](int(sys.argv[2]), Path(sys.argv[3]))
