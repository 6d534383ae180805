"""The race search's decisions and its report, on compiled kernels and the model GPU."""

import json
import re
import struct
import subprocess
from functools import cache
from html import unescape

import pytest
from compiling import compile_cubin, disassemble
from model_races import (
    INPUT,
    ZEROS,
    ModelDebuggee,
    ModelRunner,
    image_of,
    runner_of,
    search,
    search_kernel,
    stopped_launch,
)
from sass_gpu import SassGpu, load
from support import PROGRAMS, ROOT, TEST_PROGRAMS
from toy_gpu import Endless

from cudainfo.cubin.image import Cubin
from cudainfo.cubin.program import program_of
from cudainfo.errors import SourceError
from cudainfo.freeze.scheduler import Ending
from cudainfo.model import SmFault
from cudainfo.model.exceptions import Code
from cudainfo.race import agent, planning
from cudainfo.race.campaign import IN_ONE_WARP, NOT_AWAITED, OUT_OF_BUDGET, STUCK, Campaign
from cudainfo.race.evidence import UNREADABLE
from cudainfo.race.findings import Effect, Findings, HoldPoint, KernelSearch, Trial, WarpId
from cudainfo.race.search import attempt
from cudainfo.race.sites import ORDERS_LANES, Conflict, Strength, find_sites
from cudainfo.report import races
from cudainfo.report.html.findings import page as html_page
from cudainfo.report.sections import as_markdown, as_text

CASES, ORDERS = TEST_PROGRAMS / "race_cases.cu", PROGRAMS / "orders.cu"
LINES = CASES.read_text().splitlines()
BUILDS = ["-O3 -lineinfo", "-O3", "-G"]
ONES = struct.pack("<i", 1) * 2048 * 128


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    folder = tmp_path_factory.mktemp("races")
    return cache(lambda flags="-O3 -lineinfo", source=CASES: image_of(source, folder, flags))


def text(findings):
    return as_text(races.sections(findings, {}, 1, 1), colour=False)


def document(findings):
    return json.loads(json.dumps(races.document(findings, ["./program"], {}, 1, 1)))


def places(found):
    """Of each race in the JSON form."""
    return [sorted((each["kind"], each["line"]) for each in race["accesses"]) for race in document(found)["races"]]


def line_of(part):
    (number,) = (number for number, line in enumerate(LINES, 1) if part in line)
    return number


def stopped(image, name):
    return stopped_launch(runner_of(image, name, 2, 64), name)


@pytest.mark.parametrize("flags", BUILDS)
def test_a_read_that_does_not_wait_for_another_block_changes_the_output(image, flags):
    def prints(gpu):
        return [f"WRONG {int(gpu.buffer(1)[0] != 3)}"]

    found = search_kernel(image(flags, ORDERS), "total", 4, 1, (ONES, ZEROS), prints=prints)
    lines = [" ".join(line.split()) for line in text(found.findings).splitlines()]
    assert lines[0] == "Race in total, on word 1 of argument 1 (global memory)"
    assert 'order With the read first, the program prints "WRONG 1" instead of "WRONG 0".' in lines
    if flags != "-O3":
        assert "write orders.cu:18 block (1,0,0), thread (0,0,0)" in lines
        assert "read orders.cu:21 block (0,0,0), thread (0,0,0)" in lines


def test_volatile_accesses_whose_order_changes_nothing_are_no_race(image):
    found = search_kernel(image(source=ORDERS), "total", 4, 1, (ONES, ZEROS), prints=lambda gpu: ["done"])
    assert found.races == []
    assert "A write and a read overlap at orders.cu:18, 21." in text(found.findings)


def test_a_large_grid_is_searched_in_its_first_block_alone(image):
    runner = runner_of(image(source=ORDERS), "sum", 2048, 128, (ONES, ZEROS), resident_blocks=264)
    findings, debuggee = Findings([KernelSearch("sum")]), ModelDebuggee(runner)
    agent.search(debuggee, findings, 60, lambda: None)
    assert places(findings) == [[("read", 12), ("write", 9)]]
    assert {warp.block.index for warp in debuggee.gpu.live if warp.pc != debuggee.gpu.kernel.address} == {(0, 0, 0)}
    assert re.search(r"\d+ of 2,048 blocks followed", text(findings))


@pytest.mark.parametrize("flags", ["-O3 -lineinfo", "-G"])
def test_the_softmax_overwrites_its_maximum_too_early(image, flags):
    x = struct.pack("<512e", *(i % 23 / 2 for i in range(512)))
    arguments = x, struct.pack("<i", 100) * 4, ZEROS, 0.7
    found = search_kernel(image(flags, ROOT / "samples/values/softmax.cu"), "softmax", 4, 128, arguments)
    assert places(found.findings) == [[("read", 19), ("write", 21)]]
    assert "Race in softmax, on word 0 of red (shared memory)" in text(found.findings)


@pytest.mark.parametrize("flags", BUILDS)
@pytest.mark.parametrize("name", re.findall(r"^KERNEL\((correct_\w+)", CASES.read_text(), re.MULTILINE))
def test_correct_kernels_have_no_race(image, name, flags):
    found = search_kernel(image(flags), name, 2, 64)
    assert found.races == []
    assert text(found.findings).endswith("That does not prove there is none.\n")


@pytest.mark.parametrize("flags", ["-O3 -lineinfo", "-G"])
@pytest.mark.parametrize("name", re.findall(r"^KERNEL\((racy_\w+)", CASES.read_text(), re.MULTILINE))
def test_racy_kernels_have_one(image, name, flags):
    assert search_kernel(image(flags), name, 2, 64).races


@pytest.mark.parametrize("name", ["widened_global", "widened_bytes", "hoisted", "hoisted_from_loop", "narrow_atomics"])
def test_an_access_that_only_the_compiler_made_is_met_and_set_aside(image, name):
    assert "neither uses nor changes" in text(search_kernel(image(), f"correct_{name}", 2, 64).findings)


def test_a_trial_whose_registers_cannot_be_read_is_not_passed_as_clean(image, monkeypatch):
    monkeypatch.setattr(SassGpu, "register", lambda *_: None)
    found = search_kernel(image(), "other_values", 2, 64)
    assert found.races == []
    assert document(found.findings)["kernels"][0]["limits"] == [UNREADABLE.reason]


@pytest.mark.parametrize("flags", ["-O3 -lineinfo", "-G"])
@pytest.mark.parametrize("name", ["behind_barrier", "own_stack", "own_shared", "guarded", "widened"])
def test_addresses_that_only_look_alike_are_no_race(image, name, flags):
    """The search would not even try these, so each pair of accesses is forced."""
    first, both_held = WarpId((0, 0, 0), 0), 0
    points = [site.point for site in stopped(image(flags), f"correct_{name}").sites.values()]
    for rival in (WarpId((0, 0, 0), 1), WarpId((1, 0, 0), 0)):
        for one, other in ((one, other) for one in points for other in points):
            launch = stopped(image(flags), f"correct_{name}")
            trial = Trial((HoldPoint(*first, one, None, 1, ()), HoldPoint(*rival, other, None, 1, ())))
            held, found = attempt(launch, trial, 5, {})
            assert [race for race in found if race.conflict is not Conflict.UNUSED] == []
            both_held += len(held) == 2
    assert both_held


@pytest.mark.parametrize("version", [75, 80, 86, 90, 100, 120])
def test_a_syncwarp_leaves_an_instruction_between_the_accesses(tmp_path, version):
    source = tmp_path / "one.cu"
    source.write_text(
        "\n".join([LINES[line_of("#define KERNEL") - 1], *LINES[line_of("KERNEL(correct_syncwarp)") - 1 :]])
    )
    names = [
        text.split()[0].split(".")[0]
        for _, _, text, _ in disassemble(compile_cubin(source, tmp_path, version), version)
    ]
    assert any(map(ORDERS_LANES.fullmatch, names[names.index("STS") : names.index("LDS")]))


def test_volatile_shared_accesses_are_told_from_plain_ones_in_a_linked_cubin(tmp_path):
    kernel = "void __device__ put(); __global__ void k(int *o) { __shared__ volatile int v[32]; v[*o] = 1; put(); }"
    helper = "\n\nextern __shared__ int p[];\nvoid __device__ put() { p[threadIdx.x] = 2; }"
    for name, source in (("kernel.cu", kernel), ("helper.cu", helper)):
        (tmp_path / name).write_text(source)
    for step in ("-dc kernel.cu helper.cu", "-dlink -cubin kernel.o helper.o -o linked.cubin"):
        subprocess.run(["nvcc", "-arch=sm_90", "-lineinfo", *step.split()], cwd=tmp_path, check=True)
    cubin = Cubin(load(tmp_path / "linked.cubin"))
    sites, _ = find_sites(program_of(cubin, *(each for each in cubin.functions if each.is_kernel)))
    stores = {site.point.function: site.strength for site in sites.values() if site.writes}
    assert stores == {"_Z1kPi": Strength.VOLATILE, "_Z3putv": Strength.PLAIN}


def test_writes_of_one_value_are_listed_apart(image):
    same, other = (search_kernel(image(), name, 2, 64).findings for name in ("same_value", "other_values"))
    assert (len(document(same)["races"]), len(document(same)["same_value_writes"])) == (0, 1)
    assert (len(document(other)["races"]), len(document(other)["same_value_writes"])) == (1, 0)
    assert text(same).startswith("Writes of one value:\n  In same_value, on word 0 of argument 1 (global memory)")


def test_several_pairs_are_tried_in_one_run(image):
    findings = Findings([KernelSearch("two_races")])
    agent.search(ModelDebuggee(runner_of(image(), "two_races", 2, 64)), findings, 60, lambda: None)
    found = [
        (race["memory"], race["between"], race["variable"], race["argument"]) for race in document(findings)["races"]
    ]
    assert found == [("shared", "warps", "cell", None), ("global", "blocks", None, 2)]


def test_the_run_of_a_search_is_one_order_only_if_nothing_else_has_moved_in_it(image):
    def held(*names):
        runner = ModelRunner(lambda run: (SassGpu(image(), name, 2, 64, (INPUT, ZEROS, ZEROS), run) for name in names))
        findings = Findings([KernelSearch(name) for name in names])
        found = agent.search(ModelDebuggee(runner), findings, 60, lambda: None)
        assert findings.races
        return found and [found.launch.program.statement(each.pc).name for each in found.held]

    assert held("other_values") == held("correct_own_shared", "other_values") == ["STG", "STG"]
    others = [("two_races",), ("same_value", "other_values"), ("other_values", "correct_own_shared")]
    assert [held(*names) for names in others] == [None] * 3


def test_of_very_many_pairs_some_are_enough_but_a_rare_pair_of_lines_is_kept(tmp_path, monkeypatch):
    (source := tmp_path / "k.cu").write_text(
        "__global__ void k(const int *in, int *out, int *) {\n"
        "  out[in[blockIdx.x * 256 + threadIdx.x]] += 1;\n"
        "  if (blockIdx.x == 3 && threadIdx.x == 255) out[in[1023]] = 0;\n"
        "}"
    )
    launch, counts = stopped_launch(runner_of(image_of(source, tmp_path, "-O3 -lineinfo"), "k", 16, 256), "k"), []
    monkeypatch.setattr(planning, "candidates", lambda pairs, *_: counts.append(list(pairs)) or {})
    for enough in (10**9, 50):
        monkeypatch.setattr("cudainfo.race.overlaps._ENOUGH_PAIRS", enough)
        planning.plan(launch, 0)
    every, some = ({frozenset((p.one.step.line.number, p.other.step.line.number)) for p in each} for each in counts)
    assert (len(counts[1]) < len(counts[0]) / 10, some, every) == (True, *[{frozenset([2]), frozenset([2, 3])}] * 2)


def test_a_difference_that_is_never_printed_shows_in_device_memory(image):
    found = search_kernel(image(), "other_values", 2, 64, prints=lambda gpu: ["done"])
    assert "first, the allocation of argument 1 ends with other contents." in text(found.findings)
    # A plain run and each order twice. The search is the first of those.
    assert found.runner.runs == 5


def test_the_report_has_the_summarys_other_formats(image):
    findings = search_kernel(image(), "other_values", 2, 64).findings
    ((kernel, race),) = findings.races
    sections = races.sections(findings, {kernel.reproducer(race): "my races/race-1.json"}, 1, 1)
    for printed in (as_markdown(sections), unescape(html_page(sections))):
        assert "Race in other_values, on word 0 of argument 1" in printed
        assert "cudainfo race --replay 'my races/race-1.json'" in printed


def test_a_device_variable_is_named(image):
    assert "on word 0 of counter (global memory)" in text(search_kernel(image(), "on_a_variable", 2, 64).findings)


def test_without_line_information_a_race_in_shared_memory_is_only_likely(image):
    printed = text(search_kernel(image("-O3"), "two_races", 2, 64).findings)
    assert re.search(r"Likely race in two_races, .*\n  write  two_races\+0x", printed)
    assert "neither access is volatile" in printed
    assert "\nRace in two_races, on word 0 of argument 2" in printed


def test_lanes_of_one_warp_are_not_run_in_both_orders(image):
    found = search_kernel(image(), "one_warp", 1, 32)
    assert [race["between"] for race in document(found.findings)["races"]] == ["lanes"]
    assert list(found.kernel.effects.values()) == [IN_ONE_WARP]


def on_demand(image):
    """The second of three launches races, and another kernel follows."""

    def launches(run):
        for first in (0, 1, 0):
            yield SassGpu(image(), "on_demand", 2, 64, (struct.pack("<i", first), ZEROS, ZEROS), run)
        yield SassGpu(image(), "other_values", 2, 64, (INPUT, ZEROS, ZEROS), run)

    return ModelRunner(launches)


@pytest.mark.parametrize(("launch", "count"), [(1, 0), (2, 1), (3, 0)])
def test_a_launch_is_chosen_by_its_number(image, launch, count):
    findings = search(on_demand(image), "on_demand", launch=launch)
    assert [race["launch"] for race in document(findings)["races"]] == [launch] * count
    assert findings.kernels[0].plan


def test_a_launch_that_never_comes_is_said_to_be_missing(image):
    findings = search(on_demand(image), "on_demand", "other_values", launch=2)
    assert [race["kernel"] for race in document(findings)["races"]] == ["on_demand"]
    assert "Not searched: other_values. Why: the program ended under cuda-gdb without that launch." in text(findings)


def test_a_launch_that_the_program_does_not_wait_for_is_searched_after_the_others(image):
    runner = on_demand(image)
    runner.not_awaited.add(list(runner.launches())[-1].kernel.name)
    findings = Findings([KernelSearch("on_demand", 2), KernelSearch("other_values")])
    agent.search(ModelDebuggee(runner), findings, 60, lambda: None)
    assert [kernel.plan is not None for kernel in findings.kernels] == [True, False]

    awaited, last = search(runner, "on_demand", "other_values").kernels
    assert (bool(awaited.plan), awaited.needs_blocking, awaited.why_ended) == (True, False, None)
    assert (len(last.races), last.why_ended, list(last.effects.values())) == (1, None, [NOT_AWAITED])


def test_a_program_that_hangs_once_its_launches_block_costs_little_and_keeps_its_orders(image, monkeypatch):
    runner = on_demand(image)

    def hanging(_):
        raise Endless

    monkeypatch.setattr(ModelDebuggee, "blocking_launches", hanging)
    findings = search(runner, "on_demand", "other_values", launch=2, seconds=600)
    (effect,), missing = findings.kernels[0].effects.values(), findings.kernels[1]
    assert (missing.why_ended, findings.run_errors, type(effect)) == (agent.NOT_LAUNCHED, [], Effect)
    assert runner.seconds < 100


def test_a_kernel_that_spins_is_searched(image):
    found = search_kernel(image(), "spins", 2, 64)
    assert len(found.races) == 1
    assert "Whether it matters is unknown, because a plain run did not end." in text(found.findings)


def test_a_kernel_behind_one_that_spins_is_not_passed_as_clean(image):
    names = ("spins", "other_values")
    runner = ModelRunner(lambda run: (SassGpu(image(), name, 2, 64, (INPUT, ZEROS, ZEROS), run) for name in names))
    spins, behind = document(search(runner, *names))["kernels"]
    assert (spins["searched"], behind["searched"]) == (True, False)
    assert behind["reason"]


def test_a_short_budget_keeps_the_race_and_says_what_was_not_done(image):
    runner = runner_of(image(), "two_races", 2, 64)
    findings = search(runner, "two_races", seconds=4)
    assert list(findings.kernels[0].effects.values()) == [OUT_OF_BUDGET] * 2
    assert runner.runs <= 4


def hang_in(monkeypatch, step, is_due):
    works = getattr(ModelDebuggee, step)

    def hanging(self, *arguments):
        if is_due():
            raise Endless
        return works(self, *arguments)

    monkeypatch.setattr(ModelDebuggee, step, hanging)


@pytest.mark.parametrize("step", ["resume", "move"])
@pytest.mark.parametrize("runs", [{2}, {3}, {3, 4}])
def test_a_hang_by_chance_changes_no_finding_and_costs_seconds(image, monkeypatch, step, runs):
    usual, runner = search_kernel(image(), "other_values", 2, 64), runner_of(image(), "other_values", 2, 64)
    hang_in(monkeypatch, step, lambda: runner.runs in runs)
    (kernel,) = search(runner, "other_values").kernels
    assert ([race.trial for race in kernel.races.values()], kernel.attempts) == (
        [race.trial for race in usual.races],
        usual.kernel.attempts,
    )
    assert [type(each) for each in kernel.effects.values()] == [Effect]
    assert 2 < runner.seconds - usual.runner.seconds < 7 * len(runs) ** 2


def test_a_trial_that_always_hangs_is_tried_twice(image, monkeypatch):
    runner = runner_of(image(), "other_values", 2, 64)
    hang_in(monkeypatch, "move", lambda: True)
    findings = search(runner, "other_values", seconds=1e9)
    (kernel,) = findings.kernels
    assert (kernel.races, kernel.is_pending, findings.trials > 0) == ({}, False, True)
    assert findings.run_errors == [STUCK] * 2 * findings.trials


def test_an_order_that_always_hangs_ends_with_the_budget(image, monkeypatch):
    runner = runner_of(image(), "other_values", 2, 64)
    hang_in(monkeypatch, "move", lambda: runner.runs > 2)
    (kernel,) = search(runner, "other_values").kernels
    assert (list(kernel.effects.values()), runner.runs < 8) == ([OUT_OF_BUDGET], True)


def test_a_debugger_that_hangs_between_two_kernels_does_not_use_up_the_budget(image, monkeypatch):
    runner, findings = on_demand(image), Findings([])
    hang_in(monkeypatch, "resume", lambda: runner.runs == 2 and findings.kernels[0].plan)
    Campaign(runner, findings, 120).run(["on_demand", "other_values"])
    assert ([kernel.name for kernel, _ in findings.races], findings.run_errors) == (["other_values"], [STUCK])


def test_a_run_that_dies_in_a_trial_loses_only_that_trial(image, monkeypatch):
    runner, move, deaths = runner_of(image(), "two_races", 2, 64), ModelDebuggee.move, [SourceError("cuda-gdb died")]

    def dying(self, goals, order):
        if deaths:
            raise deaths.pop()
        return move(self, goals, order)

    monkeypatch.setattr(ModelDebuggee, "move", dying)
    findings = search(runner, "two_races")
    assert len(findings.races) == 2
    assert "A run ended early, and the search went on in the next: cuda-gdb died" in text(findings)


def test_a_fault_during_a_trial_is_named(image, monkeypatch):
    monkeypatch.setattr(ModelDebuggee, "move", lambda *_: Ending.FAULT)
    monkeypatch.setattr(SassGpu, "sm_faults", lambda _: [SmFault(0, 0, Code.ILLEGAL_ADDRESS, None, None)])
    assert "warps were held, with Warp Illegal Address" in text(search_kernel(image(), "other_values", 2, 64).findings)


def test_the_report_says_what_was_not_covered(image):
    findings = Findings([KernelSearch("partly_covered")])
    agent.search(ModelDebuggee(runner_of(image(), "partly_covered", 2, 64)), findings, 60, lambda: None)
    (kernel,) = document(findings)["kernels"]
    assert [each["line"] for each in kernel["never_reached"]] == [line_of("// never reached")]
    assert f"asynchronous copies and matrix operations at race_cases.cu:{line_of('// not judged')}" in text(findings)
    assert "Never judged: missing fences" in text(findings)


def test_a_seed_chooses_other_warps(image):
    found = [search_kernel(image(), "other_values", 16, 32, seed=seed).races[0] for seed in (0, 0, 1, 2)]
    blocks = [{access.block[0] for access in race.accesses} for race in found]
    assert blocks[0] == blocks[1] == {0, 1}
    assert blocks[2] != blocks[0] != blocks[3]


def test_a_replay_refuses_a_kernel_whose_code_has_changed(image):
    found = search_kernel(image(), "other_values", 2, 64)
    reproducer = found.kernel.reproducer(found.races[0])
    _, launch, held = agent.repeat(ModelDebuggee(found.runner), reproducer)
    assert [launch.program.statement(each.pc).name for each in held] == ["STG", "STG"]
    assert agent.repeat(ModelDebuggee(runner_of(image("-G"), "other_values", 2, 64)), reproducer) == agent.REBUILT


@pytest.mark.parametrize("flags", ["-O3", "-G"])
def test_a_changed_constant_in_a_callee_changes_the_digest(tmp_path, flags):
    digests = []
    for number in (5, 5, 7):
        callee = f"__device__ __noinline__ void f(int *out) {{ *out += {number}; }}"
        (tmp_path / "k.cu").write_text(f"{callee} __global__ void k(int *, int *out, int *) {{ f(out); }}")
        digests.append(stopped(image_of(tmp_path / "k.cu", tmp_path, flags), "k").code_digest)
    assert digests[0] == digests[1] != digests[2]


def test_a_replay_on_other_input_says_that_the_threads_did_not_meet(image):
    findings = search(on_demand(image), "on_demand", launch=2)
    ((kernel, race),) = findings.races
    assert (
        agent.repeat(ModelDebuggee(on_demand(image)), kernel.reproducer(race)._replace(launch=1)) == agent.NOT_REPEATED
    )
