"""The real recorder in real processes, with driver.c in the driver's place. tests/gpu has it meet the real one."""

import os
import resource
import shutil
import subprocess
import sys
from collections import Counter

import pytest
from running import run
from support import TEST_PROGRAMS, assert_one_sentence, cuda_gdb, cudainfo, debug, missing

from cudainfo.recorder import building, switch
from cudainfo.recorder.preloading import with_recorder
from cudainfo.recorder.reading import read_record

ANNOUNCED = "cudainfo records the program's allocations and launches; `cudainfo record off` stops that.\n"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """nvcc only passes these on to the C compiler, with the way to the real cuda.h."""
    folder, nvcc = tmp_path_factory.mktemp("driver"), shutil.which("nvcc") or missing("nvcc")
    library, linked = "-shared -Xcompiler -fPIC", f"-DLINKED -L{folder} -l:libcuda.so.1"
    recipes = {
        "libcuda.so.1": f"{library} -Xlinker -soname=libcuda.so.1,-Bsymbolic",
        "hook.so": f"{library} -DHOOK",
        "loading": "",
        "own_names.so": f"{library} -DOWN_NAMES",
        "plugin.so": f"{library} {linked}",
        "linked": linked,
        "sealed": f"{linked} -Xlinker -z,now,-z,relro -Xcompiler -fno-plt",
        "fixed": f"{linked} -Xcompiler -fno-pie,-no-pie",
        "thread": f"{linked} -Xcompiler -fsanitize=thread",
        "address": f"{linked} -Xcompiler -fsanitize=address",
    }
    for name, flags in recipes.items():
        source = TEST_PROGRAMS / ("driver.c" if name.startswith("lib") else "driver_user.c")
        command = [nvcc, "-cudart=none", "-o", folder / name, source, *flags.split(), "-ldl", "-lpthread"]
        subprocess.run([*command, "-Xlinker", f"-rpath={folder}"], check=True)
    return folder


@pytest.fixture
def recorded(built, tmp_path):
    """Runs a program, and gives its result and the records, the program's own first."""

    def start(name, *words, variables=None, **options):
        theirs = {**os.environ, **(variables or {})}
        environment = theirs | with_recorder(theirs, lambda: str(tmp_path))
        result = subprocess.run([built / name, *words], env=environment, capture_output=True, text=True, **options)
        records = map(read_record, map(str, tmp_path.glob("*.record")))
        return result, sorted(records, key=lambda record: record.started)

    return start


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
    assert (len(record.allocations), record.lost) == (65536, 70001 - 65536)
    assert os.path.getsize(record.path) < 17_000_000


def test_launches_go_round_a_ring_and_a_failed_one_takes_no_id(recorded):
    _, (record,) = recorded("linked", "launches")
    last = record.calls[-1]
    assert (len(record.calls), [old.kernel for old in record.overwritten]) == (8191, ["early"])
    assert (last.kernel, last.min_grid_id) == ("late", 10001)
    assert (last.may_overlap, record.calls[0].may_overlap) == (True, False)
    assert (last.grid_dim, last.block_dim, last.cluster_dim) == ((9, 2, 3), (4, 5, 6), (2, 1, 1))


def test_shared_memory_of_another_process_stays_while_it_is_open(recorded):
    assert live_sizes(recorded("linked", "ipc")[1][0]) == [100, 2]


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
    assert "LD_PRELOAD" not in run("--no-record", "--", "env", **ours).out
    assert cudainfo("record", "off").out == "Programs started from now on are not recorded.\n"
    assert "LD_PRELOAD" not in run("--", "env", **ours).out


@pytest.mark.parametrize(
    ("variables", "phrase"),
    [
        ({"PATH": "/nowhere"}, "no C compiler"),
        ({"CC": "ccache false -O2"}, "cannot build the recorder"),
        ({"ASAN_OPTIONS": "verify_asan_link_order=1"}, "forbids a preloaded library"),
    ],
)
def test_the_program_runs_all_the_same_where_nothing_can_be_recorded(tmp_path, monkeypatch, variables, phrase):
    monkeypatch.chdir(tmp_path)
    output = run("--", "/bin/echo", "ran", **{"XDG_CACHE_HOME": str(tmp_path / "empty"), "CC": "", **variables})
    assert (output.out, output.status, output.err.count("\n")) == ("ran\n", 0, 1)
    assert phrase in output.err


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
