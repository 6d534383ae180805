"""Runs the real command and the real cuda-gdb."""

import contextlib
import io
import json
import os
import re
import shutil
import subprocess
from collections import Counter
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cli.shell import main
from cudainfo.dump import DumpSource
from cudainfo.pages import STATE_PAGES

ROOT = Path(__file__).resolve().parents[2]
LOADER = ROOT / "gdb_scripts" / "cudainfo.py"
SAMPLES = ROOT / "samples" / "dumps"
PROGRAMS = ROOT / "samples" / "programs"
TEST_PROGRAMS = ROOT / "tests" / "programs"
HELPERS = ROOT / "tests" / "helpers"
# Dumps that hold other people's kernels are kept outside the repository.
MORE_DUMPS = Path(os.environ.get("CUDAINFO_MORE_DUMPS", ROOT.parent / "shared" / "dumps"))
DUMPS = {path.name.split(".")[0]: path for folder in (MORE_DUMPS, SAMPLES) for path in folder.glob("*.nvcudmp.xz")}
WHOLE_DUMPS = sorted({*DUMPS, "embedding", "triton", "gemm"} - {"truncated"})
# The addresses and handles that the program of the `recorded` dump printed.
AT = {name: int(value, 0) for name, value in re.findall(r"(\w+)=(\w+)", (SAMPLES / "recorded.printed").read_text())}
RECORD_OF_FORMAT_2 = ROOT / "tests/compatibility/formats/format-2.record"
"""Made with stand-ins for the driver and NCCL, and stamped to go with the dump of graph_stale."""
_MARK = "@@@next\n"
_ENVIRONMENT = dict(os.environ)
"""Before any test changes PATH or HOME."""


class Output(NamedTuple):
    out: str
    err: str
    status: int = 0

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)

    @property
    def rows(self):
        return self.json["rows"]


def cudainfo(*words):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([str(word) for word in words])
    return Output(out.getvalue(), err.getvalue(), status)


def page(name, dump, *options):
    output = cudainfo(name, "--core", dump, "--format", "json", *options)
    assert output.status == 0, output.err
    return output.json


def rows(name, dump, *options):
    return page(name, dump, *options)["rows"]


def all_pages(dump):
    return {name: rows(name, dump) for name in STATE_PAGES}


def tally(found, *columns):
    """How many rows have each combination of values."""

    def cell(value):
        return tuple(value) if isinstance(value, list) else value

    keys = (tuple(cell(row[column]) for column in columns) for row in found)
    return dict(Counter(key[0] if len(key) == 1 else key for key in keys))


def of_program(found):
    """The allocations that the program made itself."""
    return [(r["MemoryAllocationType"], r["API"], r["Device Ptr"], r["Size"]) for r in found if r["API"] != "module"]


def assert_one_sentence(output, status, *phrases):
    assert (output.status, output.out) == (status, "")
    assert output.err.count("\n") == 1, output.err
    for phrase in phrases:
        assert phrase in output.err


def missing(what):
    if os.environ.get("CI"):
        pytest.fail(f"{what} is missing, and CI must not skip the tests that need it")
    pytest.skip(f"NOT TESTED: {what} is missing")


def _has_python(debugger):
    command = [debugger, "-nx", "-batch", "-ex", "python gdb.cuda.warp"]
    return subprocess.run(command, capture_output=True, timeout=60).returncode == 0


@cache
def _install(name):
    """Returns why the tool is missing, or None."""
    result = subprocess.run([ROOT / "scripts/tool", name], capture_output=True, text=True, env=_ENVIRONMENT)
    return " ".join(result.stderr.split()[-60:]) if result.returncode else None


def tool(name):
    """The folder of a tool from conda-forge, which is installed when a test first needs it."""
    return missing(f"{name} ({problem})") if (problem := _install(name)) else ROOT / ".tools" / name


def _debuggers():
    yield os.environ.get("CUDAINFO_GDB")
    yield None if _install("cuda-gdb-13.1") else ROOT / ".tools/cuda-gdb-13.1/bin/cuda-gdb"
    yield "cuda-gdb"


@cache
def _default_debugger():
    return next((path for name in _debuggers() if name and (path := shutil.which(name)) and _has_python(path)), None)


def cuda_gdb(version=None):
    """That version from conda-forge; with none, any cuda-gdb that has Python."""
    if version:
        return str(tool(f"cuda-gdb-{version}") / "bin/cuda-gdb")
    return _default_debugger() or missing(f"cuda-gdb with Python ({_install('cuda-gdb-13.1')})")


def debug(*commands, start=(), debugger=None, env=None, timeout=300):
    """Types the commands into one cuda-gdb, and returns what each printed."""
    marker = f"python gdb.write({_MARK!r}); gdb.flush(); gdb.write({_MARK!r}, gdb.STDERR)"
    # A debugger that hangs must be killed along with its program, and leave what it has printed.
    line = ["timeout", "-s", "KILL", str(timeout), debugger or cuda_gdb(), "-nx", "-q", "-batch", "-x", LOADER]
    for command in commands:
        line += ["-ex", marker, "-ex", command]
    result = subprocess.run(
        [*line, "-ex", marker, *start],
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
        env={**os.environ, "LC_ALL": "C.UTF-8", **(env or {})},
    )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    assert "Python Exception" not in result.stderr, result.stderr[-3000:]
    outs, errs = result.stdout.split(_MARK)[1:-1], result.stderr.split(_MARK)[1:-1]
    assert len(outs) == len(commands)
    return [Output(out, err) for out, err in zip(outs, errs, strict=True)]


def debug_dump(dump, *commands, **options):
    return debug(f"target cudacore {dump}", *commands, **options)[1:]


PAGE_COMMANDS = tuple(f"cudainfo {name} --format json" for name in STATE_PAGES)


def pages_of(outputs):
    """The rows that PAGE_COMMANDS printed, by page."""
    return {name: output.rows for name, output in zip(STATE_PAGES, outputs, strict=True)}


def without(found, *columns):
    return [{name: value for name, value in row.items() if name not in columns} for row in found]


def kernel_symbol(path):
    """The mangled name of a dump's first grid."""
    gpu = Snapshot(DumpSource(str(path)))
    return gpu.kernel(gpu.grids[0]).function.name


def leading_line(stack):
    """Of a host stack in a report's JSON."""
    return next(frame["line"] for frame in stack if frame["leads"])
