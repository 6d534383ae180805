"""What freezing does where there is no GPU to run: its refusals, its hooks, and finding the fast engine."""

import re
import shutil
import subprocess
import sys

import pytest
from live import Terminal
from support import assert_one_sentence, cuda_gdb, cudainfo, debug, debug_dump, missing

from cudainfo.debugger import private_api

COMMANDS = ("freeze", "freeze --list", "thaw --all", "freeze-mode resume-warp", "continue", "next 3", "until 9", "c")


@pytest.fixture(scope="module")
def host_program(tmp_path_factory):
    source = tmp_path_factory.mktemp("host") / "host.c"
    source.write_text("int main() {\n  int a = 1;\n  a++;\n  a++;\n  a++;\n  a++;\n  return 0;\n}\n")
    subprocess.run([shutil.which("cc") or missing("cc"), "-g", "-o", source.with_suffix(""), source], check=True)
    return source.with_suffix("")


def test_nothing_runs_in_a_dump(dump):
    for output in debug_dump(dump("breakpoint"), *(f"cudainfo {command}" for command in COMMANDS)):
        assert_one_sentence(output, 0, "Nothing runs in a dump")
    for command in COMMANDS:
        assert_one_sentence(cudainfo(*command.split(), "--core", dump("breakpoint")), 1, "Nothing runs in a dump")


def test_without_a_program():
    for output in debug(*(f"cudainfo {command}" for command in COMMANDS)):
        assert_one_sentence(output, 0, "No program is running")
    assert_one_sentence(cudainfo("freeze"), 2, "cudainfo gdb PROGRAM")


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ("freeze-mode resume-blok", "did you mean resume-block?"),
        ("freeze-mode off", "the modes are native, resume-all"),
        ("freeze --all --block 1", "only one of"),
        ("freeze --warp 3-1", "a range such as 0-3"),
        ("freeze --warp 1 --thread 3", "give only one"),
        ("unfreeze", "cudainfo thaw"),
        ("freeze all", "write --all"),
        ("thaw --list", "has no option --list"),
    ],
)
def test_mistakes(words, phrase):
    assert_one_sentence(cudainfo(*words.split()), 2, phrase)


def test_tables_have_a_frozen_column_only_when_it_matters(dump):
    def heading(*options):
        return cudainfo("warps", "--core", dump("hang"), *options).out.splitlines()[0]

    assert "Frozen" not in heading()
    assert "Frozen" in heading("--filter", "!Frozen")


@pytest.mark.parametrize("version", ["12.9", "13.1"])
def test_with_nothing_on_the_gpu_gdbs_commands_and_the_users_hooks_work_as_ever(host_program, tmp_path, version):
    early, late, script = (tmp_path / name for name in ("early", "late", "script"))
    early.write_text('define hook-next\nif 1\npython\nif True:\n    print("early")\nend\nend\nend\n')
    late.write_text("define hook-step\necho late\\n\nend\n")
    script.write_text("next 2\nstep\nprint a\n")
    commands = {
        "early": f"source {early}",
        "start": "start",
        "mode": "cudainfo freeze-mode resume-warp",
        "late": f"source {late}",
        "script": f"source {script}",
        "hook": "show user hook-step",
        "ours": "cudainfo next",
        "freeze": "cudainfo freeze",
        "end": "continue",
        "again": "start",
        "reset": "cudainfo freeze-mode",
    }
    outputs = debug(*commands.values(), start=[host_program], debugger=cuda_gdb(version))
    seen = dict(zip(commands, outputs, strict=True))
    assert "IDE" in seen["mode"].err
    assert "stepped" not in seen["mode"].err
    assert [line for line in seen["script"].out.splitlines() if "\t" not in line] == ["early", "late", "$1 = 3"]
    assert seen["hook"].out.split()[-4:] == ["echo", "late\\n", "_cudainfo_guard", "hook-step"]
    assert seen["ours"].out == "early\n6\t  a++;\n"
    assert "No kernel is running" in seen["freeze"].err
    assert "exited normally" in seen["end"].out
    assert seen["reset"].out.startswith("Mode native")


def test_commands_for_a_stop_hand_back_their_run_command_or_are_refused(host_program, tmp_path):
    cases = {
        "echo a\\n\nif 1\nconti 2\nend\necho b\\n": "a\n(<Verb.CONTINUE: 'continue'>, '2')\n",
        "python\nn = 3\nprint(n)\nend\nn": "3\n(<Verb.NEXT: 'next'>, '')\n",
        "outer": "refused\n",
        "python gdb.execute('c')": "refused\n",
        "with print pretty -- continue": "refused\n",
        "harmless": "harmless\nNone\n",
    }
    script = tmp_path / "script"
    script.write_text(
        "define inner\nc\nend\ndefine outer\ninner\nend\ndefine harmless\necho harmless\\n\nend\n"
        "python\n"
        "from cudainfo.debugger.control.freezer import Freezer, UsageError, Verb\n"
        "import gc\n"
        "scripts = next(thing for thing in gc.get_objects() if isinstance(thing, Freezer))._scripts\n"
        "scripts.hooked = Verb.CONTINUE\n"
        "def attempt(text):\n"
        "    try: print(scripts.run(text.split('\\n')))\n"
        "    except UsageError: print('refused')\n"
        "end\n"
    )
    attempts = (f"python attempt({text!r})" for text in cases)
    outputs = debug("start", "cudainfo freeze-mode", f"source {script}", *attempts, "frame", start=[host_program])
    assert [output.out for output in outputs[3:-1]] == list(cases.values())
    assert "int a = 1" in outputs[-1].out


def test_a_guarded_step_takes_the_count_that_was_typed(host_program, tmp_path):
    # With no GPU, the guard is told that warps are held, and the run that it starts that none are.
    held = (
        "python import itertools; from cudainfo.debugger.control.freezer import Freezer; "
        "answers = itertools.cycle([True, False]); Freezer._is_held = lambda *_: next(answers)"
    )
    (script := tmp_path / "script").write_text("next 2\n")
    with Terminal(host_program) as terminal:
        for command in ("start", "cudainfo freeze-mode resume-warp", held):
            terminal.type(command)
        assert "Ran as `cudainfo next 3`" in terminal.type("n 3")
        assert "= 3" in terminal.type("print a")
        assert "in a script, write `cudainfo next 3`" in terminal.type(f"source {script}")
        assert "= 4" in terminal.type("print a")
        assert "count" not in terminal.type("next")
        assert "= 5" in terminal.type("print a")


def test_no_run_command_is_hooked_until_something_is_held(host_program):
    outputs = debug("start", "cudainfo freeze-mode", "cudainfo thaw --all", "show user", start=[host_program])
    assert [name for name in ("continue", "next", "step", "detach") if f"hook-{name}" in outputs[-1].out] == []


def test_without_the_fast_engine_there_is_a_notice(host_program):
    hide = "python from cudainfo.debugger import private_api; private_api._FUNCTIONS['_Z4gonev'] = None"
    notice = debug("start", hide, "cudainfo freeze-mode step-warp", start=[host_program])[-1].err
    assert "Warps will be stepped" in notice
    assert "no function _Z4gonev" in notice


RESUME = "_ZL23cudbgResumeWarpsUntilPCjjmm"
RESUME_60 = "_ZL25cudbgResumeWarpsUntilPC60jjmm"


@pytest.mark.parametrize(("version", "resume"), [("12.9", RESUME), ("13.1", RESUME), ("13.2", RESUME_60)])
def test_the_fast_engines_functions_are_where_nm_says(version, resume):
    listing = subprocess.run([shutil.which("nm") or missing("nm"), cuda_gdb(version)], capture_output=True, text=True)
    addresses = {line.split()[-1]: line.split()[0] for line in listing.stdout.splitlines()}
    names = [resume if name == RESUME else name for name in private_api._FUNCTIONS]
    assert private_api.locate(cuda_gdb(version)) == [int(addresses[name], 16) for name in names]


def test_the_renamed_resume_call_sends_the_same_request():
    def constants(version, symbol):
        """The request's number and the size of each of its fields."""
        command = [shutil.which("objdump") or missing("objdump"), f"--disassemble={symbol}", cuda_gdb(version)]
        return re.findall(r"\tmovl? +\$(\w+),", subprocess.run(command, capture_output=True, text=True).stdout)

    assert constants("13.2", RESUME_60) == constants("13.1", RESUME) != constants("13.2", f"{RESUME}j")


@pytest.mark.parametrize("version", ["12.9", "13.1"])
def test_calls_into_cuda_gdb_have_their_effect(dump, version):
    mask = "python print(gdb.execute_mi('-cuda-info-devices')['InfoCudaDevicesTable'][0]['active_sms_mask'])"
    mark = "python from cudainfo.debugger import private_api; private_api.load().mark_active(0, 70, True)"
    before, _, after = debug_dump(dump("hang"), mask, mark, mask, debugger=cuda_gdb(version))
    assert int(after.out, 16) - int(before.out, 16) == 1 << 70


def test_a_function_with_other_arguments_is_not_taken(monkeypatch):
    monkeypatch.setattr(private_api, "_RENAMED", {})
    assert "cudbgResumeWarpsUntilPC" in private_api.locate(cuda_gdb("13.2")).reason
    assert private_api.locate(sys.executable).reason
    assert "cannot be read" in private_api.locate("/nonexistent").reason


def test_settings():
    shown, _, changed, wrong = debug("show cudainfo", "set cudainfo loop-bounds all", "show cudainfo", "set cudainfo x")
    assert ['"waits"' in shown.out, '"auto"' in shown.out, '"all"' in changed.out] == [True] * 3
    assert "two settings" in wrong.err
