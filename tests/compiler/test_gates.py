"""The gates of `cudainfo break`, as NVIDIA's tools read them and as the model GPU runs them."""

import itertools
import random
import re
import struct
import subprocess
from unittest import mock

import pytest
from compiling import compile_cubin, known_to_nvcc
from elftools.elf.elffile import ELFFile
from sass_gpu import SassGpu, load
from support import PROGRAMS, TEST_PROGRAMS

from cudainfo.analysis.coordinates import Coordinates
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.breakpoints.conditions import Conditions
from cudainfo.breakpoints.images import replacement
from cudainfo.breakpoints.locations import Location
from cudainfo.breakpoints.tracking import Request, Tracker
from cudainfo.cubin.disassembly import nvdisasm
from cudainfo.cubin.image import Cubin
from cudainfo.cubin.names import short_name
from cudainfo.errors import UsageError
from cudainfo.model.breakpoints import Ungated
from cudainfo.pages.lanes import LANES
from cudainfo.query import Query, View
from cudainfo.sass.instruction import KNOWN_ARCHITECTURES
from cudainfo.support import tools

GEMM, MODELLED = PROGRAMS / "gemm_tiles.cu", TEST_PROGRAMS / "modelled.cu"
BUILDS = ("-O3 -lineinfo", "-G")
AT = 0x10000


def tracker(name, line=None, block=None, filter="", thread=None):
    return Tracker(Request(Location(name, line), Conditions(Coordinates(block=block, thread=thread), filter)))


def gated(image, *trackers, majors=range(100)):
    found = replacement(lambda address, size: image[address - AT :][:size], AT, trackers, majors)
    return found and found.at(AT)


def listing(image):
    """nvdisasm's text of each section's instructions, with labels as offsets."""
    text = nvdisasm.run(nvdisasm.find(), ["-c"], image)
    labels = dict(re.findall(r"^(\S+):\n(?=(?:\S+:\n|\s*\.[a-z].*\n)*\s*/\*(\w+)\*/)", text, re.MULTILINE))
    text = re.sub(r"`\((\.L\w+)\)", lambda match: f"{int(labels.get(match[1], '0'), 16):#x}", text)
    sections = re.split(r"\.section\s+\.text\.([^,]+),", text)[1:]
    found = (re.findall(r"/\*\w{4,}\*/\s+(.*?)\s*;", section) for section in sections[1::2])
    return dict(zip(sections[::2], ([" ".join(line.split()) for line in each] for each in found), strict=True))


def unpadded(lines):
    return list(itertools.dropwhile("NOP".__eq__, lines[::-1]))[::-1]


@pytest.mark.parametrize("flags", BUILDS)
@pytest.mark.parametrize("version", sorted(KNOWN_ARCHITECTURES - {87}))
def test_nvdisasm_reads_the_gates_and_the_same_kernel(tmp_path, version, flags):
    image = compile_cubin(GEMM, tmp_path, version, *flags.split()).read_bytes()
    both = tracker("gemm_tiles.cu", 13, (125, 62, 0)), tracker("sgemm", filter="FlatBlockIdx > 30 && FlatBlockIdx < 99")
    ((name, before),), after = listing(image).items(), listing(gated(image, *both))
    before, after = unpadded(before), unpadded(after[name])
    start = 16 * len(before)
    width, height = ("0x370", "0x374") if version >= 100 else ("0xc", "0x10")
    assert after == [
        f"BRA {start:#x}",
        *before[1:],
        *("S2R R0, SR_CTAID.X", "ISETP.NE.U32.AND P0, PT, R0, 0x7d, PT"),
        *("S2R R0, SR_CTAID.Y", "ISETP.NE.U32.OR P0, PT, R0, 0x3e, P0"),
        *("S2R R0, SR_CTAID.Z", "ISETP.NE.U32.OR P0, PT, R0, 0x0, P0"),
        *(f"@P0 BRA {start + 16 * 8:#x}", "NOP"),
        "S2R R0, SR_CTAID.Z",
        *(f"LDC R1, c[0x0][{height}]", "IMAD R0, R0, R1, RZ", "S2R R1, SR_CTAID.Y", "IMAD.IADD R0, R1, 0x1, R0"),
        *(f"LDC R1, c[0x0][{width}]", "IMAD R0, R0, R1, RZ", "S2R R1, SR_CTAID.X", "IMAD.IADD R0, R1, 0x1, R0"),
        *("ISETP.LT.U32.AND P0, PT, R0, 0x1f, PT", "ISETP.GT.U32.OR P0, PT, R0, 0x62, P0"),
        *(f"@P0 BRA {start + 16 * 21:#x}", "NOP"),
        before[0],
        "BRA 0x10",
    ]


def test_a_kernel_that_begins_otherwise_is_left_alone(tmp_path):
    assert gated(compile_cubin(GEMM, tmp_path, 87).read_bytes(), tracker("sgemm", block=(1, 2, 3))) is None


def test_each_instruction_of_a_gate_waits_for_its_operands(tmp_path):
    """nvdisasm does not show the bits that make an instruction wait, and wrong ones give wrong values silently."""
    image = compile_cubin(GEMM, tmp_path, 90, "-lineinfo").read_bytes()
    cubin = Cubin(gated(image, tracker("sgemm", block=(1, 2, 3), filter="FlatBlockIdx > 5")))
    ((kernel,), original) = cubin.functions, Cubin(image)
    code = cubin.elf.contents(cubin.elf.sections[kernel.section])
    start = 16 * len(unpadded(listing(image)[kernel.name]))
    words = [int.from_bytes(code[at : at + 16], "little") for at in range(start, len(code), 16)]
    tests = list(itertools.takewhile(lambda word: word & 0xFFF != 0x947, words))
    assert len(tests) == 16
    assert words[18].to_bytes(16, "little") == original.code(original.functions[0])[:16]
    for word, following in itertools.pairwise([*tests, None]):
        stall, scoreboard = word >> 105 & 15, word >> 110 & 7
        if word & 0xFFF in (0x919, 0xB82):  # S2R and LDC take any time.
            assert stall >= 2
            assert scoreboard == 0
            assert following >> 116 & 1 or following & 0xFFF == 0xB82
        else:
            assert stall >= 13
            assert scoreboard == 7
            assert word >> 116 & 1


@pytest.mark.parametrize("flags", [*BUILDS, "-rdc=true -lineinfo"])
def test_all_else_in_the_module_stays_as_it_was(tmp_path, flags):
    path = compile_cubin(MODELLED, tmp_path, 90, *flags.split())
    wanted = [tracker(name, filter=f"FlatBlockIdx == {at}") for name in ("calls", "lock") for at in range(9)]
    (changed := tmp_path / "gated.cubin").write_bytes(gated(path.read_bytes(), *wanted))
    before, after = ELFFile(path.open("rb")), ELFFile(changed.open("rb"))
    differing = set()
    for old, new in zip(before.iter_sections(), after.iter_sections(), strict=True):
        differing |= {short_name(old.name.removeprefix(".text."))} if old.data() != new.data() else set()
        assert new["sh_offset"] % (new["sh_addralign"] or 1) == old["sh_offset"] % (old["sh_addralign"] or 1)
        holders = [
            [at for at, part in enumerate(elf.iter_segments()) if part.section_in_segment(section)]
            for elf, section in ((before, old), (after, new))
        ]
        assert holders[0] == holders[1]
    assert differing == {"calls", "lock", ".symtab"}
    ours, theirs = Cubin(changed.read_bytes()), Cubin(path.read_bytes())
    for new, old in zip(ours.functions, theirs.functions, strict=True):
        assert ours.code(new)[: old.size] == theirs.code(old)
        assert (new.address + new.size == ours.elf.sections[new.section].size) == (
            old.address + old.size == theirs.elf.sections[old.section].size
        )


@pytest.mark.parametrize("flags", BUILDS)
def test_only_the_kernels_that_reach_the_location_are_changed(tmp_path, flags):
    image = compile_cubin(MODELLED, tmp_path, 90, *flags.split()).read_bytes()
    lines = MODELLED.read_text().splitlines()
    line_of = lambda text: next(number for number, line in enumerate(lines, 1) if text in line)  # noqa: E731

    def changed(*location):
        found = gated(image, tracker(*location, block=(1, 0, 0)))
        sections = listing(found).items() if found else ()
        return [short_name(name) for name, code in sections if code[0].startswith("BRA")]

    assert (
        changed("modelled.cu", line_of("// after"))
        == changed("programs/modelled.cu", line_of("tile[64]"))
        == ["reverse"]
    )
    assert changed("modelled.cu", line_of("int fibonacci")) == changed("fibonacci") == ["calls"]
    assert changed("delled.cu", line_of("// after")) == changed("verse") == changed("modelled.cu", 9999) == []
    assert gated(image, tracker("reverse", thread=(1, 0, 0))) is None


@pytest.mark.parametrize(
    "packing", ["--no-compress", "-Xfatbin=-compress-all", "-Xfatbin=-compress-all --compress-mode=speed"]
)
def test_cuobjdump_reads_a_changed_fat_binary(tmp_path, packing):
    known_to_nvcc()
    targets = ["-gencode=arch=compute_90,code=[sm_90,compute_90]", "-gencode=arch=compute_120,code=sm_120"]
    subprocess.run(["nvcc", "-fatbin", *targets, *packing.split(), "-o", tmp_path / "a.fatbin", GEMM], check=True)
    fatbin = (tmp_path / "a.fatbin").read_bytes()
    wrapped = struct.pack("<IIQQ", 0x466243B1, 2, AT + 24, 0xABC) + fatbin
    changed = gated(wrapped, tracker("sgemm", block=(1, 2, 3)), majors={9})
    magic, version, data, rest = struct.unpack_from("<IIQQ", changed)
    assert (magic, version, rest) == (0x466243B1, 2, 0xABC)
    assert changed[data - AT :] == gated(fatbin, tracker("sgemm", block=(1, 2, 3)), majors={9})
    assert gated(fatbin, tracker("sgemm", block=(1, 2, 3)), majors={8}) is None

    def parts(image, folder):
        folder.mkdir(), (folder / "a.fatbin").write_bytes(image)
        for option in ("-xelf", "-xptx"):
            cuobjdump = tools.find(tools.nvidia_candidates("cuobjdump"), None)[0]
            subprocess.run([cuobjdump, option, "all", "a.fatbin"], cwd=folder, check=True, capture_output=True)
        return {path.name.partition(".sm_")[2]: path.read_bytes() for path in folder.glob("*.sm_*")}

    before, after = parts(fatbin, tmp_path / "before"), parts(changed[data - AT :], tmp_path / "after")
    assert sorted(before) == ["120.cubin", "90.cubin", "90.ptx"]
    assert after == before | {"90.cubin": gated(before["90.cubin"], tracker("sgemm", block=(1, 2, 3)))}


class DebuggedGpu(SassGpu):
    """Runs the gates, which the product's own reading of the image hides."""

    def __init__(self, image, *launch, **options):
        with mock.patch("cudainfo.cubin.image.without_gates", lambda code, version: code):
            super().__init__(image, *launch, **options)
        self.stops, self.stopped, self._passing = set(), None, set()

    def snapshot(self):
        return Snapshot(self, is_live=True)

    def _execute(self, warp):
        if warp.pc in self.stops and warp not in self._passing:
            self._passing = {each for each in self.live if each.pc in self.stops}
            self.stopped()
        self._passing.discard(warp)
        super()._execute(warp)


def debugged(gpu, watch, addresses):
    """Runs to the end as cuda-gdb would, continuing at each stop. Returns the threads that stopped, and all stops."""
    hits, stops = [], []

    def stopped():
        now = gpu.snapshot()
        stops.append(plan := watch.plan(now, addresses))
        if gpu.stops != addresses:
            gpu.stops = addresses
        elif hit := watch.hit(now, [warp for warp in now.warps if warp.raw.pc in addresses], None):
            hits.append((hit.warp.block.idx, hit.warp.thread_idx(hit.lane)))
        elif plan.gated == addresses and not watch.is_past_gate(now, plan):
            gpu.stops = plan.gate_stops

    gpu.stops, gpu.stopped = addresses, stopped
    gpu.finish()
    return hits, stops


def loaded(image, folder):
    (folder / "loaded.cubin").write_bytes(image)
    return load(folder / "loaded.cubin")


def addresses_of(gpu, line):
    cubin = Cubin(gpu.module_image(gpu.modules()[0]))
    return {min(pc for pc in gpu.text if (at := cubin.function_at(pc)) and cubin.frames(at, pc)[0].line == line)}


@pytest.mark.parametrize("flags", BUILDS)
@pytest.mark.parametrize("block", [(0, 0, 0), (4, 2, 0), (5, 3, 0)])
def test_a_tiled_product_stops_only_in_its_block_and_computes_the_same(tmp_path, flags, block):
    image = compile_cubin(GEMM, tmp_path, 90, *flags.split()).read_bytes()
    matrix = lambda size: struct.pack(f"<{size}f", *(at % 7 for at in range(size)))  # noqa: E731
    launch = "sgemm", (6, 4), (16, 2), [matrix(64 * 32), matrix(32 * 90), bytes(4 * 64 * 90), 64, 90, 32]
    results = {}
    for name in ("gated", "plain"):
        watch = tracker("gemm_tiles.cu", 15, block, thread=(3, 1, 0))
        gpu = DebuggedGpu(
            loaded(gated(image, watch) if name == "gated" else image, tmp_path), *launch, resident_blocks=2
        )
        results[name] = (*debugged(gpu, watch, addresses_of(gpu, 15)), gpu.buffer(2))
    (hits, stops, product), (slow_hits, slow_stops, plain_product) = results.values()
    assert hits == slow_hits == [(block, (3, 1, 0))] * 2
    assert product == plain_product != bytes(len(product))
    assert len(stops) <= 10
    assert len(slow_stops) >= 40
    assert not stops[0].slow
    assert [each.why for each in slow_stops[0].slow] == [Ungated.NO_CUBIN_SEEN]


@pytest.mark.parametrize("flags", BUILDS)
def test_kernels_with_barriers_calls_and_locks_compute_the_same(tmp_path, flags):
    image = compile_cubin(MODELLED, tmp_path, 90, *flags.split()).read_bytes()
    names = "reverse", "calls", "atomics", "lock", "lanes", "floats"
    watches = [tracker(name, filter="FlatBlockIdx == 1") for name in names]
    plain, changed = loaded(image, tmp_path), loaded(gated(image, *watches), tmp_path)
    for name, watch in zip(names, watches, strict=True):
        launch = name, 2, 64, [struct.pack("<128i", *range(5, 900, 7)), bytes(512), bytes(4)]
        (expected := SassGpu(plain, *launch)).finish()
        gpu = DebuggedGpu(changed, *launch)
        hits, _ = debugged(gpu, watch, {gpu.kernel.address + 16})
        assert {block for block, _ in hits} == {(1, 0, 0)}
        assert gpu.buffer(1) == expected.buffer(1)


def random_filter(chance, depth=2):
    if depth and chance.random() < 0.7:
        joined = f" {chance.choice(['&&', '&&', '||'])} ".join(random_filter(chance, depth - 1) for _ in range(2))
        return f"{'!' * (chance.random() < 0.1)}({joined})"
    column = chance.choice(["blockIdx.x", "BLOCKIDX.Y", "blockIdx.z", "Flat_Block_Idx", "FlatBlockIdx % 5", "Lane"])
    numbers = [chance.randrange(26 if "Flat" in column else 4) for _ in range(3)]
    operator = chance.choice(["==", "!=", "<", "<=", ">", ">="])
    return chance.choice(
        [f"{column} {operator} {numbers[0]}"] * 4
        + [f"{numbers[0]} {operator} {column}", f"{column} in {tuple(numbers)}", f"{column} not in {tuple(numbers)}"]
        + [f"blockIdx == {tuple(each % 3 for each in numbers)}", f"{column} {operator} {numbers[0]}.5"]
    )


def test_the_blocks_that_reach_a_gate_are_all_in_which_its_filter_can_hold(tmp_path):
    (source := tmp_path / "empty.cu").write_text("__global__ void empty() {}")
    image, chance = compile_cubin(source, tmp_path, 90).read_bytes(), random.Random(26)
    watches, impossible = [], []
    for text in (random_filter(chance) for _ in range(150)):
        try:
            watches.append(tracker("empty", filter=text))
        except UsageError:
            impossible.append(text)
    gpu = DebuggedGpu(loaded(gated(image, *watches), tmp_path), "empty", (4, 3, 2), 4, [])
    start = gpu.snapshot()
    rows, plans = LANES.rows(start), [watch.plan(start, [gpu.kernel.address + 16]) for watch in watches]
    holds = [
        {warp.block.idx for warp, _ in Query(LANES, View(watch.request.conditions.text)).matching(start, rows)[0]}
        for watch in watches
    ]
    admitted = [{block.idx for block in start.blocks if watch.request.conditions.admits(block)} for watch in watches]
    assert impossible
    assert not any(Query(LANES, View(text)).matching(start, rows)[0] for text in impossible)
    came = set()
    with mock.patch.object(
        gpu, "_execute", lambda warp: (came.add((warp.pc, warp.block.index)), SassGpu._execute(gpu, warp))
    ):
        gpu.finish()
    assert 40 < sum(bool(plan.gate_stops) for plan in plans) < 150
    for plan, wanted, expected in zip(plans, holds, admitted, strict=True):
        assert wanted <= expected
        assert not plan.gate_stops or {block for pc, block in came if pc in plan.gate_stops} == expected
