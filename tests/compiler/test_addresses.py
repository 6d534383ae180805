"""When a faulting address can be told, and when it must not be.

Each case puts code that nvcc compiled in the place of illegal_opt's kernel, and the faulting warp somewhere in it.
"""

import re
from functools import cache

import pytest
import rewriting
from compiling import compile_cubin, disassemble
from support import cudainfo

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.dump import DumpSource

GOOD, BAD, WILD = 0x7FBB8E600000, 0x7FFB00000000, 0xFFFF_FFFF_FFFF_FF00
ILLEGAL, MISALIGNED, OUT_OF_RANGE = 14, 6, 5
CULPRIT = 5
T = "threadIdx.x"
KERNELS = {
    "plain": f"p[{T} + 3] = 1; __threadfence();",
    "own_registers": f'long long *q = (long long *)p + {T}; asm volatile("ld.u64 %0, [%0];" : "+l"(q)); *q = 1;',
    "later_load": f"long long *q = (long long *)p + {T}; *(volatile long long *)q = 1; "
    'asm volatile("ld.volatile.global.u64 %0, [%0+8];" : "+l"(q) :: "memory"); *q = 2;',
    "striding": f"p += {T};\n#pragma unroll 1\nfor (int i = 0; i < n; i++, p += 32) *p = i;",
    "fixed_loop": f"volatile int *q = p + {T}; while (*q == 0) {{}}",
    "guarded": f"volatile int *q = p + {T}; if ({T} < n) *q = 1; __threadfence();",
    "branched": f"volatile int *q = p + {T}; if ({T} < n) {{ *q = 1; while (q[1]) {{}} }} __syncthreads(); q[9] = 1;",
    "branched_once": f"volatile int *q = p + {T}; if ({T} < n) {{ *q = 1; __nanosleep(1); q[1] = 1; q[2] = 1; "
    "q[3] = 1; q[4] = 1; q[5] = 1; } __syncthreads();",
    "shared": f"extern __shared__ int tile[]; ((volatile int *)tile)[{T} + n] = 1; __threadfence();",
}


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    @cache
    def instructions(name):
        folder = tmp_path_factory.mktemp(name)
        (folder / "a.cu").write_text(f"__global__ void k(int *p, int n) {{\n{KERNELS[name]}\n}}")
        return [
            (found, guard, text)
            for found, guard, text, _ in disassemble(compile_cubin(folder / "a.cu", folder, 90), 90)
        ]

    return instructions


class Scene:
    def __init__(self, original, code, folder, access="ST|LD[^C]", exception=ILLEGAL):
        self.dump, self._path, self.code = rewriting.Dump(original), folder / "d", code
        gpu = Snapshot(DumpSource(str(original)))
        place = gpu.kernel(gpu.grids[0])
        old = bytes(place.cubin.code(place.function))
        new = b"".join(found.word.to_bytes(16, "little") for found, _, text in code if text != "NOP")
        assert len(new) <= len(old)
        self.replace(old, new.ljust(len(old), b"\0"))
        self.code = [entry for entry in code if entry[2] != "NOP"]
        self._start = place.function.address
        self.warp = next(warp for warp in self.dump.warps() if (warp.block_x, warp.index) == (5, 1))
        self.faulting = self.find(access)
        self.text = self.code[self.faulting][2]
        self.warp.table.put("Q", self.warp.offset, self._start + 16 * self.faulting)
        for offset in self.warp.lanes.offsets():
            self.warp.lanes.put("I", offset + 32, exception)
        self.run_on_to(self.faulting + 1)
        self.use([BAD if lane == CULPRIT else GOOD + 4 * lane for lane in range(32)])

    def replace(self, old, new):
        for image in self.dump.of(rewriting.IMAGE):
            image.data = image.data.replace(old, new)

    def find(self, pattern, start=0):
        return next(at for at, (_, _, text) in enumerate(self.code) if at >= start and re.match(pattern, text))

    def run_on_to(self, number):
        self.warp.move_to(self._start + 16 * number)

    def use(self, addresses):
        register, wide, offset = re.search(r"\[R(\d+)(\.64)?(?:\+(0x\w+))?\]", self.text).groups()
        for lane, address in enumerate(addresses):
            value = (address - int(offset or "0", 16)) % (1 << (64 if wide else 32))
            self.dump.set_register(self.warp, lane, int(register), value, "Q" if wide else "I")

    def let_through(self, guard, lanes):
        for lane in range(32):
            value = (lane in lanes) != ("!" in guard)
            self.dump.of_lane(rewriting.PREDICATES, self.warp, lane).put("I", 4 * int(guard.strip()[-1]), value)

    def lighten(self):
        self.dump.of(rewriting.METADATA)[0].put("I", 24, 15)

    def fault(self):
        return cudainfo("summary", self.dump.save(self._path), "--format", "json").json["faults"][0]

    def blamed(self):
        fault = self.fault()
        assert fault["addresses"], fault["unavailable"]
        return {thread[0] - 32: address for thread, address in zip(fault["threads"], fault["addresses"], strict=True)}

    def reason(self):
        fault = self.fault()
        assert (fault["threads"], fault["addresses"]) == (None, None)
        return fault["unavailable"]["addresses"]


@pytest.fixture
def scene(dump, compiled, tmp_path, monkeypatch):
    def make(name, **options):
        return Scene(dump("illegal_opt"), compiled(name), tmp_path, **options)

    monkeypatch.setenv("CUDAINFO_NVDISASM", "/absent")
    return make


def test_a_full_dump_tells_the_address_that_is_outside_its_memory(scene):
    assert scene("plain").blamed() == {CULPRIT: BAD}


def test_in_a_light_dump_one_address_far_from_the_others_is_only_likely(scene):
    made = scene("plain")
    made.lighten()
    assert "likely" in made.reason()
    assert (made.fault()["likely"]["addresses"], "far from" in made.fault()["likely"]["assumption"]) == ([BAD], True)
    assert made.fault()["candidates"][CULPRIT] == {"thread": [37, 0, 0], "address": BAD}


@pytest.mark.parametrize("address", [WILD, 8])
def test_an_impossible_address_needs_no_memory(scene, address):
    made = scene("plain")
    made.lighten()
    made.use([address if lane == CULPRIT else GOOD for lane in range(32)])
    assert made.blamed() == {CULPRIT: address}


def test_addresses_that_all_lie_outside_the_dump_may_be_the_hosts(scene):
    made = scene("plain")
    made.use([BAD + 4096 * lane for lane in range(32)])
    assert "which of them are valid" in made.reason()


def test_addresses_outside_the_dump_may_be_other_gpus(scene):
    made, peers = scene("plain"), [BAD + (lane << 25) for lane in range(30)]
    made.use([GOOD, *peers, 0])
    assert (made.blamed(), made.fault()["unjudged"]) == ({31: 0}, 31)
    made.use([GOOD, *peers, GOOD])
    assert ("likely" in made.reason(), "another GPU" in made.fault()["likely"]["assumption"]) == (True, True)


def test_a_misaligned_fault_without_a_misaligned_address_blames_nobody(scene):
    assert "none of these is misaligned" in scene("plain", exception=MISALIGNED).reason()


def test_a_load_into_its_own_address(scene):
    made = scene("own_registers")
    assert re.match(r"LD\S* (R\d+), .*\[\1\.64", made.text)
    assert "its own address registers" in made.reason()


def test_a_later_load_counts_from_the_moment_it_is_issued(scene):
    made = scene("later_load")
    load = made.find("LDG", made.faulting)
    # The allocator is free to load into the address registers, though it did not here.
    word, register = made.code[load][0].word, int(re.search(r"\[R(\d+)", made.text)[1])
    made.replace(word.to_bytes(16, "little"), (word & ~(0xFF << 16) | register << 16).to_bytes(16, "little"))
    made.run_on_to(load)
    assert made.blamed() == {CULPRIT: BAD}
    made.run_on_to(load + 1)
    assert "overwritten" in made.reason()


def test_in_a_loop_that_moves_the_address_even_the_next_instruction_is_too_late(scene):
    assert "overwritten" in scene("striding").reason()


def test_a_loop_that_keeps_the_address(scene):
    made = scene("fixed_loop")
    for number in (made.faulting, made.find("BRA", made.faulting)):
        made.run_on_to(number)
        assert made.blamed() == {CULPRIT: BAD}


def test_lanes_that_the_guard_held_back_used_no_address(scene):
    made = scene("guarded")
    made.use([BAD if lane >= CULPRIT else GOOD for lane in range(32)])
    made.let_through(made.code[made.faulting][1], range(CULPRIT + 1))
    assert made.blamed() == {CULPRIT: BAD}


def test_lanes_that_branched_round_it_used_no_address(scene):
    made = scene("branched_once")
    branch = made.find("BRA")
    assert branch < made.faulting
    made.use([BAD if lane >= CULPRIT else GOOD for lane in range(32)])
    made.let_through(made.code[branch][1], range(CULPRIT + 1, 32))
    made.run_on_to(made.find("BAR"))
    assert made.blamed() == {CULPRIT: BAD}


def test_a_branch_whose_predicate_is_gone_hides_who_ran_it(scene):
    made = scene("branched")
    made.run_on_to(made.find("BAR"))
    assert "which of its threads ran" in made.reason()


def test_shared_memory_is_judged_by_its_size(scene):
    made = scene("shared", exception=OUT_OF_RANGE)
    made.use([1 << 22 if lane == CULPRIT else 4 * lane for lane in range(32)])
    assert made.blamed() == {CULPRIT: 1 << 22}


def test_a_thread_that_has_exited_may_have_been_the_one(scene):
    made = scene("plain")
    made.use([BAD] * 32)
    assert len(made.blamed()) == 32
    made.warp.table.put("I", made.warp.offset + 12, (1 << 31) - 1)
    del made.warp.lanes.data[-made.warp.lanes.entry_size :]
    assert "have exited" in made.reason()
