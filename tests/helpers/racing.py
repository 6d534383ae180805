"""Runs `cudainfo race` as a process of its own, on a machine that has a driver or none, whatever this one has."""

import os
import subprocess
import sys

from support import ROOT, Output

from cudainfo.race.findings import HoldPoint, Reproducer, Trial, WarpId
from cudainfo.race.invocation import Invocation
from cudainfo.race.replay_files import SavedRace
from cudainfo.race.sites import CodePoint

_MAIN = """import sys, cudainfo.diagnosis.doctor.machine as machine, cudainfo.cli.shell as shell
machine.loaded_driver = lambda: {!r}
sys.exit(shell.main())"""
REPRODUCER = Reproducer(
    "_Z5totalPi",
    2,
    "c0de" * 16,
    Trial(
        (
            HoldPoint(*WarpId((2, 1, 0), 3), CodePoint("_Z5totalPi", 0x90), 31, 4, (WarpId((2, 1, 0), 0),)),
            HoldPoint(*WarpId((0, 0, 0), 0), CodePoint("_Z3addPii", 0x40), None, 1, ()),
        ),
        is_staged=True,
    ),
)


def saved_race(program, *arguments):
    invocation = Invocation((str(program), *arguments), os.getcwd(), None)
    return SavedRace(invocation, invocation.digest(), REPRODUCER)


def start(*words, driver="580.65", stdin=subprocess.DEVNULL, **variables):
    command = [sys.executable, "-c", _MAIN.format(driver), "race", *map(str, words)]
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **variables}
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=stdin, stdout=pipe, stderr=pipe, text=True, env=environment)


def finish(process):
    """Leaves out the lines of progress, which depend on the machine's load."""
    with process:
        try:
            out, err = process.communicate(timeout=60)
        finally:
            process.kill()
    assert "Traceback" not in err, err
    lines = (line for line in err.splitlines(keepends=True) if " of the program, " not in line)
    return Output(out, "".join(lines), process.returncode)


def race(*words, **options):
    return finish(start(*words, **options))
