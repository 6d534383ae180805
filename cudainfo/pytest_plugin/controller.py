"""The plugin in pytest's first process. It puts each worker under a supervisor, and reports what they find."""

from __future__ import annotations

import os
import shutil
import tempfile
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from itertools import count
from pathlib import Path
from typing import Any

import pytest

from cudainfo.cli.capturing import made_folder
from cudainfo.errors import CudainfoError
from cudainfo.model.summary.host import without_source
from cudainfo.pytest_plugin import scheduling
from cudainfo.pytest_plugin.findings import names_in, new_findings
from cudainfo.pytest_plugin.options import Options
from cudainfo.pytest_plugin.supervising import Task
from cudainfo.recorder.coverage import combined
from cudainfo.recorder.finding import SUFFIX as RECORD_SUFFIX
from cudainfo.report import coverage
from cudainfo.report.sections import as_text

_Location = tuple[str, int | None, str]


@dataclass
class _Worker:
    task: Task
    pid: int | None = None
    latest: pytest.TestReport | None = None
    finished: set[str] = field(default_factory=set)
    seen: set[str] = field(default_factory=set)
    """The dumps and records that have been dealt with."""


class Controller:
    def __init__(self, config: pytest.Config, options: Options) -> None:
        self._config, self._options = config, options
        self._workers: dict[str, _Worker] = {}
        """By their commands."""
        self._pythons: dict[int, str | None] = {}
        self._locations: dict[str, _Location] = {}
        self._root = self._scratch = ""
        self._is_root_new = self._has_findings = False

    @property
    def _xdist(self) -> Any:
        return self._config.pluginmanager.get_plugin("dsession")

    def _worker(self, node: Any) -> _Worker:
        return self._workers[node.cudainfo_command]

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session

    @pytest.hookimpl(trylast=True)
    def pytest_xdist_setupnodes(self, specs: Sequence[Any]) -> None:
        if not all(spec.popen and not spec.via for spec in specs):
            raise pytest.UsageError("--cudainfo supervises only this machine's workers; use -n, or --tx popen.")
        try:
            named = self._options.output or time.strftime(f"cudainfo-%Y%m%d-%H%M%S-{os.getpid()}")
            self._root, self._is_root_new = made_folder(named)
        except CudainfoError as error:
            raise pytest.UsageError(f"{error.cause}; name another folder in --cudainfo-output.") from None
        self._scratch = tempfile.mkdtemp(prefix="cudainfo-pytest-")
        for spec in specs:
            self._supervise(spec)

    def _supervise(self, spec: Any) -> None:
        """For the next worker that xdist starts from this specification."""
        made = (made_folder(os.path.join(self._root, f"gw{number}")) for number in count(len(self._workers)))
        folder = next(path for path, is_new in made if is_new)
        scratch = os.path.join(self._scratch, os.path.basename(folder))
        task = Task(folder, scratch, self._options.checks, self._options.is_full, self._options.kernel_timeout)
        spec.python = task.command(self._pythons.setdefault(id(spec), spec.python))
        self._workers[spec.python] = _Worker(task)

    def pytest_configure_node(self, node: Any) -> None:
        node.cudainfo_command = node.gateway.spec.python
        worker = self._worker(node)
        worker.pid, task = node.gateway._rinfo().pid, worker.task
        node.workerinput["cudainfo"] = {"folder": task.folder, "log": task.log, "collected": task.collected}

    @pytest.hookimpl(hookwrapper=True)
    def pytest_xdist_make_scheduler(self) -> Generator[None, Any, None]:
        scheduling.keep_new_workers_busy((yield).get_result())

    def pytest_runtest_logstart(self, nodeid: str, location: _Location) -> None:
        self._locations[nodeid] = location

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Iterator[None]:
        if node := getattr(report, "node", None):
            worker, found = self._worker(node), getattr(report, "cudainfo_found", ())
            worker.seen.update(found, getattr(report, "cudainfo_allowed", ()))
            # A subtest's report has a class of its own, and ends no phase.
            if type(report) is pytest.TestReport:
                worker.latest = report
            if report.when == "teardown":
                worker.finished.add(report.nodeid)
            if found:
                report.longrepr = "\n\n".join(filter(None, (self._explained(found)[0], report.longreprtext)))
        yield
        # xdist does not count crashes towards -x and --maxfail.
        self._xdist.shouldstop = self._xdist.shouldstop or self._session.shouldfail

    @pytest.hookimpl(trylast=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if not error:
            return
        self._supervise(node.gateway.spec)
        if hasattr(node, "workeroutput"):  # It was interrupted.
            return
        if not os.path.exists(self._worker(node).task.collected):
            self._report_error(node.gateway.id, self._crash(self._worker(node))[0])
            raise self._session.Interrupted("a worker crashed during collection, as the next one would")
        if crashed := scheduling.take_crashed_test(self._xdist.sched, node):
            self._xdist.handle_crashitem(crashed, node)

    @pytest.hookimpl(tryfirst=True)
    def pytest_handlecrashitem(self, crashitem: str, report: Any, sched: Any) -> None:
        worker = self._worker(report.node)
        report.longrepr, culprit = self._crash(worker)
        latest = worker.latest if worker.latest and worker.latest.nodeid == crashitem else None
        report.when = "teardown" if latest and (latest.when != "setup" or not latest.passed) else "call"
        report.location = self._locations.get(crashitem, report.location)
        if culprit and culprit != crashitem and culprit in worker.finished:
            self._pass_blame(report, culprit, sched)

    def _pass_blame(self, report: Any, culprit: str, scheduler: Any) -> None:
        """For an earlier test's kernel that has outlasted the wait for it."""
        late = pytest.TestReport(culprit, self._locations[culprit], {}, "failed", report.longrepr, "teardown")
        self._config.hook.pytest_runtest_logreport(report=late)
        report.outcome, report.longrepr = "passed", None
        if report.when == "call":
            again = ", so it is run again" if scheduling.run_again(scheduler, report.nodeid) else ""
            report.outcome = "skipped"
            report.longrepr = report.location[0], 0, f"A kernel of {culprit} ended its worker{again}"

    def _crash(self, worker: _Worker) -> tuple[str, str | None]:
        """Returns the message for a worker that has died, and the test that a dump blames."""
        task = worker.task
        ending, log = task.ending(), Path(task.log)
        has_hung = bool(ending and ending.has_timed_out)
        if found := new_findings(task.folder, worker.seen, has_hung):
            text, culprit = self._explained(found)
            return f"A launch has run for over {task.kernel_timeout:g} s.\n{text}" if has_hung else text, culprit
        parts = [f"The worker ended{f' with status {ending.status}' if ending else ''} and left no GPU dump."]
        parts += [log.read_text(errors="replace").strip()] if log.exists() else []
        own = [name for name in names_in(task.folder) if name.endswith(f".{worker.pid}{RECORD_SUFFIX}")]
        parts += (self._text(os.path.join(task.folder, name)) for name in own)
        return "\n\n".join(filter(None, parts)), None

    def _explained(self, paths: Sequence[str]) -> tuple[str, str | None]:
        # The diagnosis is most of cudainfo, and a run with no fault does without it.
        from cudainfo.pytest_plugin.explaining import explained

        found = [explained(path, self._options.quotes_source) for path in paths]
        self._has_findings = True
        culprit = next((each.test.name for each in found if each.test and not each.test.is_inherited), None)
        return "\n\n".join(each.text for each in found), culprit

    def _text(self, path: str) -> str:
        from cudainfo.pytest_plugin.explaining import explained

        return explained(path, self._options.quotes_source).text

    def _report_error(self, name: str, text: str) -> None:
        self._config.hook.pytest_collectreport(report=pytest.CollectReport(name, "failed", text, []))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """What is found as a worker exits belongs to no test, and has to come before JUnit's file is written."""
        if self._xdist and self._xdist.nodemanager:
            self._xdist.nodemanager.teardown_nodes()
        for worker in self._workers.values():
            if found := new_findings(worker.task.folder, worker.seen):
                self._report_error(os.path.basename(worker.task.folder), self._explained(found)[0])
                session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        endings = [ending for worker in self._workers.values() if (ending := worker.task.ending())]
        texts = [self._text(path) for ending in endings if not ending.status for path in ending.with_failed_calls]
        if self._has_findings:
            texts.append(f"The dumps and reports are in {self._root}.")
        elif self._options.checks.are_on and endings:
            covered = reduce(combined, (ending.coverage for ending in endings))
            covered = covered if self._options.quotes_source else without_source(covered)
            texts.append(as_text(coverage.as_sections(covered), False).rstrip("\n"))
        if texts:
            terminalreporter.write_sep("=", "cudainfo")
            terminalreporter.write_line("\n\n".join(texts))

    def pytest_unconfigure(self) -> None:
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)
        folders = [worker.task.folder for worker in self._workers.values()]
        for folder in (*folders, self._root) if self._is_root_new else folders:
            with suppress(OSError):
                os.rmdir(folder)
