"""The real recorder in real processes, with driver.c in the driver's place. tests/gpu has it meet the real one."""

import os
import resource
import shutil
import subprocess
import sys
from collections import Counter

import pytest
from live import Terminal
from running import run
from support import TEST_PROGRAMS, assert_one_sentence, cuda_gdb, cudainfo, debug, missing, tool

from cudainfo.model.waits import Comparison
from cudainfo.recorder import building, switch
from cudainfo.recorder.layout import load_blocks
from cudainfo.recorder.preloading import with_recorder

ANNOUNCED = "cudainfo records the program's allocations and launches; `cudainfo record off` stops that.\n"


def live_sizes(record):
    return [each.size for each in record.allocations if not each.life.ended]


def test_a_program_that_loads_the_driver_is_seen_and_notices_nothing(recorded):
    result, (record,) = recorded("loading")
    assert (result.returncode, result.stdout, result.stderr) == (0, "done\n", "")
    assert (live_sizes(record), record.unseen) == ([100, 200], ["cuMemAllocPitch"])


def test_the_record_survives_a_kill_and_has_no_failed_call(recorded):
    result, (record,) = recorded("linked", "crash")
    assert (result.returncode, live_sizes(record), record.allocations[0].context) == (-9, [100], 0xC0)


@pytest.mark.parametrize("variables", [{}, {"BY_HANDLE": "1"}])
def test_the_users_own_preload_stays_in_force(built, recorded, variables):
    result, (record,) = recorded("linked", variables={"LD_PRELOAD": str(built / "hook.so"), **variables})
    assert (result.stdout, live_sizes(record)) == ("hooked done\n", [100, 0])


@pytest.mark.parametrize("overridden", [(), ("ASAN_OPTIONS=detect_leaks=0",)])
def test_an_address_sanitizer_build_runs(built, recorded, overridden):
    # Looking for leaks needs ptrace, which containers often forbid.
    result, (record,) = recorded(
        "/usr/bin/env", *overridden, built / "address", variables={"ASAN_OPTIONS": "detect_leaks=0"}
    )
    assert (result.returncode, result.stderr, live_sizes(record)) == (0, "", [100])


@pytest.mark.parametrize("name", ["linked", "sealed", "fixed"])
def test_every_way_of_linking_to_the_driver(recorded, name):
    result, (record,) = recorded(name, "pointer", timeout=20)
    assert (result.returncode, live_sizes(record)) == (0, [100, 5])


def test_a_plugin_is_seen_and_a_library_keeps_its_own_symbols_of_the_drivers_names(built, recorded):
    script = "import ctypes, sys; print([ctypes.CDLL(name).go() for name in sys.argv[1:]])"
    result, (record,) = recorded(sys.executable, "-c", script, built / "own_names.so", built / "plugin.so")
    assert (result.stdout, live_sizes(record)) == ("[77, 0]\n", [100])


def test_thread_sanitizer_finds_no_race(built, recorded):
    if subprocess.run([built / "thread"], capture_output=True).returncode:
        pytest.skip("ThreadSanitizer does not run on this kernel")
    result, (record,) = recorded("thread", "only threads")
    assert (result.returncode, result.stderr, len(live_sizes(record))) == (0, "", 5)


def test_threads_and_forks(recorded):
    result, (parent, *children) = recorded("linked", "threads", timeout=60)
    assert (result.returncode, Counter(live_sizes(parent))) == (0, {100: 1, 8: 4})
    assert 4000 < len(parent.allocations) < 4200
    assert parent.forgotten
    assert list(map(live_sizes, children)) == [[55]] * 10


def test_the_record_is_bounded_and_counts_what_it_has_no_room_for(recorded):
    _, (record,) = recorded("linked", "many")
    room = 65535 - len(load_blocks(record.path))
    assert (len(record.allocations), len(record.failures), record.lost) == (room, 1, 70001 - room)
    assert os.path.getsize(record.path) < 30_000_000


def test_launches_go_round_a_ring_and_a_failed_one_takes_no_id(recorded):
    _, (record,) = recorded("linked", "launches")
    last = record.calls[-1]
    assert (len(record.calls), [old.kernel for old in record.overwritten]) == (8191, ["early"])
    assert (last.kernel, last.min_grid_id) == ("late", 10001)
    assert (last.may_overlap, record.calls[0].may_overlap) == (True, False)
    assert (last.grid_dim, last.block_dim, last.cluster_dim) == ((9, 2, 3), (4, 5, 6), (2, 1, 1))


def test_shared_memory_of_another_process_stays_while_it_is_open(recorded):
    assert live_sizes(recorded("linked", "ipc")[1][0]) == [100, 2]


def test_memory_of_graphs_pools_and_every_location_is_recorded(recorded):
    found = [(each.size, each.type, each.belongs_to_graph) for each in recorded("linked", "kinds")[1][0].allocations]
    assert found[1:4] == [(10, "Device", True), (11, "Device", True), (12, "Device", False)]
    assert [kind for _, kind, _ in found[4:]] == ["Device", "Host", "Host", "Host", "Device", "Device"]


def test_waits_for_values_and_the_events_after_them_are_recorded(recorded):
    orders = recorded("linked", "waits")[1][0].stream_orders
    assert [(order.call.stream_handle, type(order.what).__name__, *order.what) for order in orders] == [
        (0x10, "ValueWait", 0x1000, 4, Comparison.EQUAL, 7),
        (0x10, "ValueWait", 0x2000, 8, Comparison.ANY_BIT, 1 << 40),
        (0x10, "EventRecord", 5),
        (0x20, "EventWait", 5),
    ]


@pytest.mark.parametrize("mode", ["dlopen", "dlsym", "unwind"])
def test_a_forked_child_never_hangs_on_the_loaders_lock(built, recorded, tmp_path, mode):
    source = TEST_PROGRAMS / "forking.c"
    subprocess.run(["cc", source, "-o", tmp_path / "forking", "-ldl", "-pthread", built / "libcuda.so.1"], check=True)
    result, _ = recorded(tmp_path / "forking", mode, variables={"LD_LIBRARY_PATH": str(built)}, timeout=120)
    assert result.stdout == "0 hung\n"


CRASHING = """if True:
    import ctypes, faulthandler, os, signal, sys
    driver, library, mode = sys.argv[1:]
    if mode == "handled": faulthandler.enable()
    ctypes.CDLL(driver).cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), 1)
    os.kill(os.getpid(), signal.SIGSEGV) if mode == "sent" else ctypes.CDLL(library).follow(None)
"""


@pytest.mark.parametrize("mode", ["plain", "handled", "sent"])
@pytest.mark.parametrize("name", ["libcudadebugger.so.1", "libown.so"])
def test_only_a_crash_in_the_drivers_dump_code_is_put_down_to_it(built, recorded, tmp_path, name, mode):
    source = b"int follow(int *p) { return p[12]; }"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / name], input=source, check=True)
    words = ("-c", CRASHING, built / "libcuda.so.1", tmp_path / name, mode)
    result, _ = recorded(sys.executable, *words, variables={"CUDA_ENABLE_COREDUMP_ON_EXCEPTION": "1"}, timeout=60)
    assert ("The driver has crashed" in result.stderr) == ("debugger" in name and mode != "sent")
    assert (result.returncode, "Segmentation fault" in result.stderr) == (-11, mode == "handled")


def test_a_library_that_a_forked_child_loads_is_seen(built, recorded):
    script = """if True:
        import ctypes, os, sys, threading, time
        threading.Thread(target=time.sleep, args=[9], daemon=True).start()
        os.wait() if os.fork() else ctypes.CDLL(sys.argv[1]).go()
    """
    _, (record,) = recorded(sys.executable, "-Wignore", "-c", script, built / "plugin.so")
    assert live_sizes(record) == [100]


@pytest.mark.parametrize("libc", ["musl", "glibc 2.17"])
def test_a_child_with_another_c_library_starts(recorded, tmp_path, libc):
    (source := tmp_path / "child.c").write_text(
        '#include <dlfcn.h>\nint main(void) { return ((int (*)(const char *))dlsym(0, "puts"))("ran") < 0; }\n'
    )
    if libc == "musl":
        command = [shutil.which("musl-gcc") or missing("musl-gcc")]
    else:
        root = next(tool("glibc-2.17").glob("*/sysroot"))
        loader = next((root / "lib64").glob("ld-linux*"))
        options = f"-Wl,--dynamic-linker={loader},--disable-new-dtags,-rpath={root}/lib64"
        command = ["cc", f"--sysroot={root}", f"-B{root}/usr/lib64", f"-L{root}/lib64", options]
    subprocess.run([*command, source, "-o", tmp_path / "child", "-ldl"], check=True)
    result, _ = recorded(tmp_path / "child", variables={"LD_BIND_NOW": "1"})
    assert (result.returncode, result.stdout, result.stderr) == (0, "ran\n", "")


def test_a_program_without_cuda_leaves_no_file(recorded):
    assert recorded("/bin/true")[1] == []


def test_it_stands_aside_where_the_file_cannot_be_made(recorded):
    result, records = recorded("linked", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)))
    assert (result.returncode, result.stdout, records, result.stderr.count("\n")) == (0, "done\n", [], 1)
    assert "nothing is recorded" in result.stderr


def test_a_running_programs_record_is_found_by_its_pid(built, tmp_path):
    environment = os.environ | with_recorder(os.environ, lambda: str(tmp_path))
    with subprocess.Popen([built / "linked", "wait"], env=environment, stdin=-1, stdout=-1) as process:
        process.stdout.readline()
        assert cudainfo("allocations", "--record", process.pid, "--format", "json").rows[0]["Size"] == 100


@pytest.mark.parametrize("version", [None, "12.9"], ids=["default", "12.9"])
def test_cuda_gdb_records_until_it_is_turned_off(built, tmp_path, version):
    (tmp_path / "hook").write_text("define hook-run\necho mine\\n\nend\n")
    commands = {
        "hook": f"source {tmp_path}/hook",
        "theirs": f"set environment LD_PRELOAD {built}/hook.so",
        "main": "start",
        "early": "cudainfo arrays",
        "break": "break puts",
        "run": "run",
        "page": "cudainfo allocations --format json",
        "where": "cudainfo record",
        "off": "cudainfo record off",
        "again": "run",
        "none": "cudainfo allocations",
        "left": "show environment LD_PRELOAD",
    }
    outputs = debug(*commands.values(), start=[built / "linked"], debugger=cuda_gdb(version))
    seen = dict(zip(commands, outputs, strict=True))
    assert (seen["run"].err.count(ANNOUNCED), seen["run"].out[:5]) == (1, "mine\n")
    assert "has seen no call" in seen["early"].err
    assert [row["Size"] for row in seen["page"].rows] == [100, 0]
    assert seen["where"].out.endswith(".record\n")
    assert "cudainfo" not in seen["again"].err
    assert "recording is off (`cudainfo record on`" in seen["none"].err
    assert seen["left"].out == f"LD_PRELOAD = {built}/hook.so\n"
    assert not switch.is_on()


def test_an_attached_process_says_how_to_get_a_record():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        # Where there is no driver, 13.1 quits after attaching.
        attached, page = debug(f"attach {process.pid}", "cudainfo allocations", debugger=cuda_gdb("12.9"))
    if "ptrace" in attached.err:
        pytest.skip("this machine allows no attaching")
    assert "has no record (start it in this debugger, or with `cudainfo run`)" in page.err


def test_run_records_unless_it_is_told_not_to(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ours = {name: os.environ[name] for name in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME")}
    assert f"LD_PRELOAD=libm.so.6:{building.library()}\n" in run("--", "env", LD_PRELOAD="libm.so.6", **ours).out
    assert "CUDAINFO_RECORD_FOLDER=\n" in run("--no-record", "--", "env", CUDAINFO_RECORD_FOLDER="/outer", **ours).out
    assert cudainfo("record", "off").out == "Programs started from now on are not recorded.\n"
    assert {"CUDAINFO_RECORD_FOLDER=", f"LD_PRELOAD={building.library()}"} < set(run("env", **ours).out.splitlines())


@pytest.mark.parametrize(
    ("variables", "phrase"),
    [
        ({"PATH": "/nowhere"}, "no C compiler; `apt install gcc`"),
        ({"CC": "ccache false -O2"}, "cannot build the recorder"),
        ({"ASAN_OPTIONS": "verify_asan_link_order=1"}, "forbids a preloaded library"),
    ],
)
def test_run_refuses_without_a_recorder(tmp_path, monkeypatch, variables, phrase):
    monkeypatch.chdir(tmp_path)
    output = run(
        "--no-record", "/bin/echo", "ran", **{"XDG_CACHE_HOME": str(tmp_path / "empty"), "CC": "", **variables}
    )
    assert_one_sentence(output, 1, "could hide a fault", phrase)
    assert list(tmp_path.glob("cudainfo-*")) == []


@pytest.mark.parametrize(
    ("text", "is_on"), [('{"format": 1, "record": {"on": false}}', False), ("\ufeff{\r\n}\r\n", True), ("", True)]
)
def test_settings_of_format_1(settings, text, is_on):
    settings.mkdir(parents=True)
    (settings / "settings.json").write_text(text)
    assert switch.is_on() == is_on


@pytest.mark.parametrize("text", ["{", '{"record": {"on": "no"}}', '{"record": false}'])
def test_damaged_settings_are_kept_and_record_nothing(settings, text):
    settings.mkdir(parents=True)
    (settings / "settings.json").write_text(text)
    assert_one_sentence(cudainfo("record"), 1, "is damaged")
    assert "is damaged" in with_recorder({}, str).reason
    assert (settings / "settings.json").read_text() == text


def test_after_a_gcore_that_failed_there_is_no_advice_to_save(built, dump, tmp_path):
    """The stand-in is no GPU, so each gcore fails, and leaves the file as it is here."""
    shutil.copy(dump("hang"), whole := tmp_path / "whole")
    (stub := tmp_path / "stub").write_bytes(whole.read_bytes()[:100_000])
    with Terminal(built / "linked") as terminal:
        for command in ("start", "break puts", "continue"):
            terminal.type(command)
        said = [terminal.type(f"gcore --no-cpu --cuda-core-file {path}") for path in (whole, stub, tmp_path / "none")]
        refusal = terminal.type(f"cudainfo record save {stub}")
    assert [f"record save {tmp_path}" in each for each in said] == [True, False, False]
    assert ["did not finish" in each for each in (*said, refusal)] == [False, True, False, True]
    assert "disk" not in refusal
    assert not list(tmp_path.glob("*.record"))
