"""Puts a kernel that Triton compiled in the place of paged_kv_full's, with a record that holds its key.

The cubins, their cache entries and the keys are real, from tests/fixtures/triton.
"""

import json
import struct
import tarfile
from pathlib import Path

import rewriting
from support import ROOT
from transplanting import loaded

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.image import Cubin
from cudainfo.cubin.parameters import parameters
from cudainfo.dump import DumpSource
from cudainfo.model.host_stacks import BackwardPass, HostStacks
from cudainfo.model.recorded import Action


def unpack(folder):
    """The cubins name their source as src/kernels.py."""
    with tarfile.open(ROOT / "tests/fixtures/triton/caches.tar.xz") as archive:
        archive.extractall(folder, filter="data")


def build_of(version, label):
    return json.loads(Path(f"{version}.keys").read_text())[label]


def transplanted(original, image, values, path):
    """`values` are those of the first parameters. Returns the kernel's name."""
    gpu, dump = Snapshot(DumpSource(str(original))), rewriting.Dump(original)
    old, cubin = gpu.kernel(gpu.grids[0]), Cubin(image)
    (section,) = (each for each in dump.of(rewriting.IMAGE) if each.data == old.cubin.elf.image)
    section.data = loaded(image, old.pc)
    layout = parameters(cubin, cubin.functions[0])
    data = dump.of(rewriting.PARAMETERS)[0].data = bytearray(layout.size)
    for (_, offset, size, *_), value in zip(layout.each, values, strict=False):
        raw = struct.pack("<f", value) if isinstance(value, float) else value.to_bytes(size, "little")
        data[offset : offset + size] = raw
    for warp in dump.warps():
        warp.move_to(old.pc)
    dump.save(path)
    return cubin.functions[0].name


def with_key(record, kernel, key):
    stacks = HostStacks(lambda _: [], lambda _: BackwardPass(), lambda _: set(), False, False, None)
    calls = [
        call._replace(kernel=kernel, configuration=key, passed=None) if call.action is Action.KERNEL else call
        for call in record.calls
    ]
    return record._replace(calls=calls, kernels={kernel}, stacks=stacks)
