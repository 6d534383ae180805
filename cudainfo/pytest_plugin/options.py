"""Checks the plugin's options, and sets xdist's."""

from __future__ import annotations

import os
import sys
from argparse import ArgumentTypeError
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import pytest

from cudainfo.capture.records import Recording, recorder_variables
from cudainfo.cli.checks import IGNORE
from cudainfo.cli.options import seconds
from cudainfo.errors import CudainfoError
from cudainfo.model.checks import GuardedEnd, RunChecks, Sought
from cudainfo.recorder import switch

_T = TypeVar("_T")


class Options(NamedTuple):
    checks: RunChecks
    is_full: bool
    kernel_timeout: float | None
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


def _converted(flag: str, convert: Callable[[str], _T], text: str) -> _T:
    try:
        return convert(text)
    except ArgumentTypeError as error:
        raise pytest.UsageError(f"{error}; give one in {flag}.") from None


def checked_options(config: pytest.Config) -> Options:
    option = config.option
    if option.cudainfo_ignore and not option.cudainfo_nan:
        raise pytest.UsageError("--cudainfo-ignore passes over NaNs, and none are looked for; add --cudainfo-nan.")
    ignored = tuple(_converted("--cudainfo-ignore", IGNORE.convert, each) for each in option.cudainfo_ignore or ())
    limit = option.cudainfo_kernel_timeout
    limit = _converted("--cudainfo-kernel-timeout", seconds, limit) if limit else None
    try:
        if not switch.is_on():
            raise CudainfoError("--cudainfo needs the record, and recording is off", "`cudainfo record on`")
        # Builds the recorder once for all workers, or says why there is none.
        recorder_variables(os.environ, Recording.OFF, "", print)
    except CudainfoError as error:
        raise pytest.UsageError(str(error)) from None
    guard, nan = option.cudainfo_guard, option.cudainfo_nan
    checks = RunChecks(guard and GuardedEnd(guard), nan and Sought(nan), ignored)
    return Options(checks, option.cudainfo_full, limit, option.cudainfo_output, not option.cudainfo_no_source)
