"""What the real recorder notes of devices, launches, mappings and NCCL, and what is worked out from that."""

import json
import subprocess

import pytest
from support import MORE_DUMPS, ROOT, cudainfo

from cudainfo.analysis.collectives import running
from cudainfo.analysis.hierarchy import FinishedGrid
from cudainfo.analysis.origins import is_cooperative
from cudainfo.api.sources import open_dump, with_record
from cudainfo.recorder.reading import read_record

START = "import ctypes, stand_in_cuda as cuda\n"
OLDER = ROOT / "tests/compatibility/formats"
PAGE = 2 << 20


@pytest.fixture
def state(crash):
    """A real dump's snapshot, with the record of a script."""

    def make(name, text):
        dump, _, record = crash(name, f"import ctypes; {text}")
        return with_record(open_dump(str(dump)), record)

    return make


@pytest.mark.parametrize("format", [2, 3])
def test_an_older_record_knows_none_of_this(format):
    record = read_record(str(OLDER / f"format-{format}.record"))
    assert {each.is_cooperative for each in (*record.calls, *record.captures)} == {None}
    assert {order.is_inside_nccl for order in record.stream_orders} <= {None}
    assert open_dump(str(ROOT / "samples/crashes/host_this.nvcudmp.xz")).recorded.may_use_pageable_memory(0) is None


def test_each_device_is_asked_once_the_driver_has_started(script):
    text = "cuda.variable('pageable').value = 2; print(cuda.driver.cuInit(1), cuda.variable('is_started').value)\n"
    output, (record,) = script(
        f"{START}{text}cuda.begin(), cuda.begin(), print(cuda.variable('early_questions').value)"
    )
    assert output.split() == ["1", "0", "0"]
    assert [(each.ordinal, each.may_use_pageable_memory) for each in record.devices] == [(0, False), (1, True)]


@pytest.mark.parametrize(("bits", "used", "answer"), [(0, 0, False), (3, 0, True), (2, 1, True), (2, 0, False)])
def test_a_dumps_device_is_told_from_others_by_its_context(state, bits, used, answer):
    gpu = state(
        "illegal_opt",
        f"""cuda.variable("pageable").value = {bits}
cuda.driver.cuCtxGetCurrent(ctypes.byref((ctypes.c_uint64 * 2).in_dll(cuda.driver, "primary"), 8 * {used}))
for device in (0, 1): cuda.driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_uint64()), device)
cuda.launch(*KERNEL)""",
    )
    assert gpu.recorded.may_use_pageable_memory(0) is answer


def test_the_launch_attribute_makes_a_launch_cooperative(recorded):
    assert [call.is_cooperative for call in recorded("linked", "cooperative")[1][0].calls] == [False, True]


CAPTURED = "(*KERNEL, stream=cuda.CAPTURING); cuda.replay()"


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("cuda.launch(*KERNEL)", False),
        ("cuda.launch_together(*KERNEL)", True),
        ("cuda.launch_together(*KERNEL); cuda.synchronize(); cuda.launch(*KERNEL)", False),
        ("cuda.launch_together(*KERNEL); cuda.launch(*KERNEL)", None),
        (f"cuda.launch{CAPTURED}", False),
        (f"cuda.launch_together{CAPTURED}", True),
        (f"cuda.launch{CAPTURED}; cuda.driver.cuGraphKernelNodeSetAttribute(None, 8, None)", False),
        (f"cuda.launch{CAPTURED}; cuda.driver.cuGraphKernelNodeSetAttribute(None, 2, None)", None),
        ("cuda.launch(KERNEL[0], 99, stream=cuda.CAPTURING); cuda.replay()", None),
        ("cuda.launch('other')", None),
    ],
)
def test_a_resident_grid_is_cooperative_if_all_its_possible_launches_are(state, text, answer):
    gpu = state("graph_stale", text)
    assert is_cooperative(gpu.recorded, gpu.grids[0]) is answer


def test_a_finished_grid_of_a_graph_is_as_it_was_captured(state):
    recorded = state("graph_stale", f"cuda.launch_together{CAPTURED}").recorded
    assert is_cooperative(recorded, FinishedGrid(recorded.record.calls[0], 0, 0, recorded.record.captures[0])) is True


def test_the_configured_collectives_are_recorded_and_get_their_configuration(script):
    text = """world = cuda.join(4, 1)
for count, (name, *more) in enumerate([
    ("AllReduce", 2), ("ReduceScatter", 3), ("Reduce", 1, 2), ("AllGather",), ("AlltoAll",),
    ("Broadcast", 3), ("Gather", 1), ("Scatter", 2),
], 10):
    function = getattr(cuda.nccl, f"nccl{name}Config")
    print(function(None, None, ctypes.c_size_t(count), 8, *more, world, ctypes.c_void_p(16), ctypes.c_long(7)))
"""
    output, (record,) = script(START + text)
    assert (output.split(), record.nccl.has_gaps) == (["7"] * 8, False)
    assert [(c.sequence, c.operation, c.elements, c.reduction, c.peer) for c in record.nccl.collectives] == [
        (1, "all-reduce", 10, "max", None),
        (2, "reduce-scatter", 11, "min", None),
        (3, "reduce", 12, "product", 2),
        (4, "all-gather", 13, None, None),
        (5, "all-to-all", 14, None, None),
        (6, "broadcast", 15, None, 3),
        (7, "gather", 16, None, 1),
        (8, "scatter", 17, None, 2),
    ]
    assert {(call.type, call.stream_handle) for call in record.nccl.collectives} == {("double", 16)}


UNWRAPPED = """
#include <dlfcn.h>
#include <stdio.h>
typedef struct { char bytes[128]; } Id;
typedef double Future(long, double, long, long, long, long, long, long, float, Id);
Future ncclFromTheFuture;
int ncclCommInitRank(void **, int, Id, int), ncclGetVersion(int *);
int main(int count, char **words) {
  void *world;
  ncclCommInitRank(&world, 2, (Id){0}, 0), ncclGetVersion(&(int){0});
  Future *looked_up = dlsym(RTLD_DEFAULT, "ncclFromTheFuture");
  printf("%d %d", *(int *)dlsym(RTLD_DEFAULT, "ncclNetPlugin_v9"), !dlerror());
  printf(" %d", !dlsym(RTLD_DEFAULT, "ncclMissing") && dlerror());
  for (int round = 0; *words[1] != 'n' && round < 2; round++)
    printf(" %g", (*words[1] == 'i' ? ncclFromTheFuture : looked_up)(1, 0.5, 2, 3, 4, 5, 6, 7, 3, (Id){{[127] = 9}}));
}
"""


@pytest.mark.parametrize("how", ["never", "imported", "looked up"])
def test_a_function_without_a_hook_marks_a_gap_only_when_it_is_called(built, recorded, tmp_path, how):
    command = ["cc", built / "libnccl.so.2", f"-Wl,-rpath={built}", "-ldl", "-o", tmp_path / "user"]
    subprocess.run([command[0], "-xc", "-", "-xnone", *command[1:]], input=UNWRAPPED.encode(), check=True)
    result, (record,) = recorded(tmp_path / "user", how)
    is_called = how != "never"
    assert result.stdout == "77 1 1" + (" 150.5 150.5" if is_called else "")
    assert record.nccl.has_gaps is is_called
    assert ("ncclFromTheFuture" in cudainfo("collectives", "--record", record.path).err) is is_called


def waiting_in(gpu):
    def numbers(calls):
        return [call.sequence for call in calls]

    waits = running(gpu, gpu.recorded).in_streams
    return [(numbers(each.calls), numbers(each.later), each.is_proved) for each in waits]


OWN_WAIT = "cuda.driver.cuStreamWaitValue32_v2(None, ctypes.c_uint64(8), 1, 1)"


@pytest.mark.parametrize("in_thread", [False, True])
@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("gather(), cuda.synchronize(), gather()", [([2], [], False)]),
        ("gather(), gather(), gather()", [([1], [2, 3], False)]),
        ("gather(), cuda.synchronize()", []),
        (f"gather(), cuda.synchronize(), {OWN_WAIT}", []),
        (f"{OWN_WAIT}, gather()", [([1], [], False)]),
        ("cuda.nccl.ncclGroupStart(), gather(), gather(), cuda.nccl.ncclGroupEnd()", [([1, 2], [], False)]),
    ],
)
def test_a_stream_wait_of_nccls_belongs_to_its_call(state, steps, expected, in_thread):
    start = f"cuda.use_no_kernels({in_thread}); world = cuda.join(3, 0); gather = lambda: cuda.all_gather(world)"
    assert waiting_in(state("stream_wait", f"{start}\n{steps}")) == expected


def test_a_counter_that_can_be_read_proves_the_call(crash):
    full = ROOT / "samples/crashes/paged_kv_full.nvcudmp.xz"
    address = cudainfo("allocations", full, "--format", "json").rows[0]["Device Ptr"]
    value = cudainfo("memory", hex(address), "--core", full, "--type", "uint32", "--format", "json").rows[0]["Value"]
    # Each call takes two rounds, and the counter stands at the fourth.
    text = f"""cuda.launch(*KERNEL); cuda.use_no_kernels(); world = cuda.join(3, 0)
ctypes.c_uint64.in_dll(cuda.nccl, "counters").value = {address}
ctypes.c_uint.in_dll(cuda.nccl, "rounds").value = {value - 4}
for _ in range(4): cuda.all_gather(world)"""
    dump, _, record = files = crash("paged_kv_full", f"import ctypes; {text}")
    assert waiting_in(with_record(open_dump(str(dump)), record)) == [([3], [4], True)]
    assert running_column(*files) == [False, False, True, False]


def running_column(dump, _, record):
    return [row["Running"] for row in cudainfo("collectives", dump, "--record", record, "--format", "json").rows]


def test_a_call_that_its_stream_may_wait_in_is_not_said_to_be_over(crash):
    text = "cuda.use_no_kernels(); world = cuda.join(3, 0)\n"
    text += "cuda.all_gather(world), cuda.synchronize(), cuda.all_gather(world)"
    assert running_column(*crash("stream_wait", text)) == [False, None]


MAPPING = f"""cuda.launch(*KERNEL); at = lambda page: (1 << 40) + page * {PAGE}
reserve = lambda first, count: cuda.reserve(at(first), count * {PAGE})
fill = lambda *pages: [cuda.map_at(at(page), {PAGE}) for page in pages]
end = lambda name, first, count: getattr(cuda.driver, name)(ctypes.c_uint64(at(first)), ctypes.c_size_t(count * {PAGE}))
"""


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("reserve(0, 8), fill(2, 0, 1, 3)", [(0, 4)] * 4),
        ("reserve(0, 8), fill(0, 2, 3)", [(0, 1), None, (2, 2), (2, 2)]),
        ("reserve(0, 2), reserve(2, 2), fill(0, 1, 2, 3)", [(0, 2), (0, 2), (2, 2), (2, 2)]),
        ("reserve(0, 2), end('cuMemAddressFree', 0, 2), reserve(0, 8), fill(0, 1, 2, 3)", [(0, 4)] * 4),
        ("reserve(0, 8), fill(0, 1, 2, 3), end('cuMemUnmap', 1, 2)", [(0, 1), (1, 2), (1, 2), (3, 1)]),
    ],
)
def test_adjacent_mappings_of_one_reservation_are_one_range(state, steps, expected):
    gpu = state("illegal_opt", MAPPING + steps)
    answers = (gpu.addresses.first_placed((1 << 40) + page * PAGE + 8) for page in range(4))
    ranges = (each.allocation if 0 <= each.offset < each.allocation.size else None for each in answers)
    assert [each and ((each.address - (1 << 40)) // PAGE, each.size // PAGE) for each in ranges] == expected
    page = cudainfo("allocations", "--record", gpu.recorded.record.path, "--format", "json")
    assert {row["Size"] for row in page.rows} == {PAGE}


def field_case(name):
    if not (path := MORE_DUMPS.with_name("cases") / f"{name}.nvcudmp.xz").exists():
        pytest.skip(f"{name} holds PyTorch's kernels, so it is not shipped, and it is not in {path.parent}")
    return cudainfo("summary", path, "--format", "json").json["faults"][0]


def test_an_offset_wraps_in_an_expandable_segment():
    fault = field_case("int32_expandable")
    assert (fault["cause"], "4,299,161,600 bytes" in json.dumps(fault)) == ("offset_overflow", True)


def test_the_id_tells_two_lookups_apart():
    fault = field_case("rope_index")
    assert (fault["launched_from"][-1]["location"], bool(fault["launch_assumption"])) == ("rope_index.py:10", True)
