"""Checks the plugin's options, and sets xdist's."""

from __future__ import annotations

import os
import sys
from argparse import ArgumentTypeError
from typing import NamedTuple

import pytest

from cudainfo.capture.records import Recording, recorder_variables
from cudainfo.cli.checks import IGNORE
from cudainfo.errors import CudainfoError
from cudainfo.model.checks import GuardedEnd, RunChecks, Sought
from cudainfo.recorder import switch


class Options(NamedTuple):
    checks: RunChecks
    is_full: bool
    output: str | None
    quotes_source: bool


def use_workers(config: pytest.Config) -> None:
    option, start = config.option, "--cudainfo runs the tests in pytest-xdist's workers, since a fault ends its process"
    if not hasattr(option, "numprocesses"):
        raise pytest.UsageError(f"{start}; `pip install pytest-xdist`, and do not disable it.")
    if option.numprocesses == 0 or getattr(option, "usepdb", False):
        flag = "-n 0" if option.numprocesses == 0 else "--pdb"
        raise pytest.UsageError(f"{start}; leave out {flag}, or use `cudainfo run -- pytest` instead.")
    if option.dist == "each":
        raise pytest.UsageError("With --dist each, xdist loses the tests that follow a crash; use another mode.")
    if option.numprocesses is None and not (option.tx and (option.dist != "no" or option.distload)):
        option.numprocesses = 1
    if option.maxworkerrestart is None:
        option.maxworkerrestart = str(sys.maxsize)


def checked_options(config: pytest.Config) -> Options:
    option = config.option
    if option.cudainfo_ignore and not option.cudainfo_nan:
        raise pytest.UsageError("--cudainfo-ignore passes over NaNs, and none are looked for; add --cudainfo-nan.")
    try:
        ignored = tuple(map(IGNORE.convert, option.cudainfo_ignore or ()))
        if not switch.is_on():
            raise CudainfoError("--cudainfo needs the record, and recording is off", "`cudainfo record on`")
        # Builds the recorder once for all workers, or says why there is none.
        recorder_variables(os.environ, Recording.OFF, "", print)
    except ArgumentTypeError as error:
        raise pytest.UsageError(f"{error}; give one of those in --cudainfo-ignore.") from None
    except CudainfoError as error:
        raise pytest.UsageError(str(error)) from None
    guard, nan = option.cudainfo_guard, option.cudainfo_nan
    checks = RunChecks(guard and GuardedEnd(guard), nan and Sought(nan), ignored)
    return Options(checks, option.cudainfo_full, option.cudainfo_output, not option.cudainfo_no_source)
