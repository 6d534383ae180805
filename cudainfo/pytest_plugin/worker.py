"""The plugin inside a worker. It makes a test's fault show before the test is reported; the controller explains it."""

from __future__ import annotations

import ctypes
import faulthandler
import os
from collections.abc import Generator, Iterator
from pathlib import Path
from time import sleep
from typing import Any

import pytest

from cudainfo.capture.dumping import POLL_SECONDS, STALL_SECONDS, has_ended
from cudainfo.diagnosis.notes import DUMP_SUFFIX
from cudainfo.pytest_plugin.findings import names_in, new_findings
from cudainfo.recorder import preloading
from cudainfo.recorder.finding import SUFFIX as RECORD_SUFFIX

_ABORTED = 134


class Worker:
    def __init__(self, allowing_mark: str, folder: str, log: str, collected: str) -> None:
        self._allowing_mark, self._folder, self._log, self._collected = allowing_mark, folder, log, collected
        self._records, self._pid = os.environ.get(preloading.FOLDER, ""), os.getpid()
        self._wait_for_gpu = ctypes.CDLL(None).cudainfo_wait_for_gpu
        self._seen: set[str] = set()

    def pytest_sessionstart(self) -> None:
        """Python's stack at the driver's abort would bury the output. It is shown if the GPU was not the cause."""
        if faulthandler.is_enabled():
            faulthandler.enable(os.open(self._log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_finish(self) -> Iterator[None]:
        self._end_after_fault()
        Path(self._collected).touch()
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, None]:
        report = (yield).get_result()
        # A fixture's work may be meant to overlap the test's, and its fault is that test's either way.
        if report.when == "setup" and report.passed:
            return
        self._end_after_fault()
        self._wait_for_subprocesses()
        found = new_findings(self._folder, self._seen)
        if found and item.get_closest_marker(self._allowing_mark):
            report.cudainfo_allowed = found
        elif found:
            report.longrepr = report.longrepr if report.failed else None
            report.outcome, report.cudainfo_found = "failed", found
            vars(report).pop("wasxfail", None)

    def _end_after_fault(self) -> None:
        """The driver ends the process, unless it loses the dump. No later test could then use the GPU."""
        if not self._wait_for_gpu():
            os._exit(_ABORTED)

    def _wait_for_subprocesses(self) -> None:
        """The supervisor removes a process's live record once it has filed it. Tests may have stopped the clock."""
        for _ in range(int(STALL_SECONDS / POLL_SECONDS)):
            live = (name.removesuffix(RECORD_SUFFIX) for name in names_in(self._records))
            others = [int(pid) for pid in live if pid.isdecimal() and int(pid) != self._pid]
            if not any(has_ended(pid) or self._is_dumped(pid) for pid in others):
                return
            sleep(POLL_SECONDS)

    def _is_dumped(self, pid: int) -> bool:
        return any(f".{pid}{DUMP_SUFFIX}" in name for name in names_in(self._folder))
