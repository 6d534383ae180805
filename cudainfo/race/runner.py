"""Runs the program, plainly or under cuda-gdb, and ends each run by its deadline."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from cudainfo.errors import CudainfoError, SourceError, Unavailable
from cudainfo.model.recorded import Record
from cudainfo.race import jobs
from cudainfo.race.agent import Ended
from cudainfo.race.campaign import OUT_OF_BUDGET, STUCK, PlainRun
from cudainfo.race.effects import Outcome
from cudainfo.race.findings import Findings, Reproducer
from cudainfo.race.invocation import Invocation
from cudainfo.race.patience import Patience
from cudainfo.race.processes import Child
from cudainfo.recorder.finding import SUFFIX as RECORD_SUFFIX
from cudainfo.recorder.preloading import with_recorder
from cudainfo.recorder.reading import read_record
from cudainfo.support import log
from cudainfo.support.extension import restoring, with_extension
from cudainfo.support.tools import user_environment

_GRACE_SECONDS = 3.0
_LOG = "log"
_PYTHON_FAILED = re.compile("Error (while executing|occurred in) Python")
_NOT_READ = Unavailable("a plain run's device memory is not read")
_RECORDING_OFF = Unavailable("recording is off", remedy="`cudainfo record on`")


class ProgramRunner:
    """Only one copy of the program exists at a time, since two might share files or ports."""

    clock = staticmethod(time.monotonic)

    def __init__(self, invocation: Invocation, debugger: str, on_wait: Callable[[], None]) -> None:
        self._invocation, self._debugger, self._on_wait = invocation, debugger, on_wait
        self._has_answered = False
        self._children = ExitStack()
        self._spare: Child | None = None
        """A cuda-gdb that loads cudainfo during one run, and then waits for the job of the next."""
        self._holding: dict[Reproducer, Child] = {}
        """The cuda-gdb of the last search, if it still holds the threads of a race."""
        self._patience = Patience()
        self.runs = 0

    def close(self) -> None:
        self._children.close()

    def plain(self, deadline: float) -> PlainRun:
        self._begin_run()
        with closing(Child()) as child:
            preload, began = with_recorder(os.environ, lambda: child.folder) or _RECORDING_OFF, self.clock()
            environment = {**user_environment(), **({} if isinstance(preload, Unavailable) else preload)}
            pid = child.start(self._invocation.words, environment, self._invocation.input, jobs.OUTPUT)
            self._spare = self._spare or self._start_debugger()
            status = child.wait(lambda: self.clock() >= deadline, self._on_wait)
            self._patience.note_sleep(self.clock() - began)
            child.kill()
            too_long = Unavailable(
                f"a plain run did not end in {max(1, deadline - began):.0f} s", "--budget gives more"
            )
            outcome = too_long if status is None else Outcome(child.lines(jobs.OUTPUT), status, _NOT_READ)
            return PlainRun(outcome, pid, preload if isinstance(preload, Unavailable) else _records(child.folder))

    def search(self, findings: Findings, deadline: float) -> Unavailable | None:
        # It gets the time to say what it has found.
        job = jobs.SearchJob(self._invocation, findings, deadline - 1)
        result = self._debug(self._begin_debugged_run(), job, deadline, findings)
        return result if isinstance(result, Unavailable) else None

    def in_order(self, reproducer: Reproducer, first: int, deadline: float) -> Outcome | Unavailable:
        debugger = self._holding.pop(reproducer, None) or self._begin_debugged_run()
        result = self._debug(debugger, jobs.OrderJob(self._invocation, reproducer, first), deadline, None)
        assert result is not None
        return result

    def _begin_run(self) -> None:
        while self._holding:
            self._holding.popitem()[1].close()
        self.runs += 1
        log.debug(__name__, "run %d begins", self.runs)

    def _begin_debugged_run(self) -> Child:
        self._begin_run()
        debugger, self._spare = self._spare or self._start_debugger(), self._start_debugger()
        return debugger

    def _start_debugger(self) -> Child:
        child = self._children.enter_context(closing(Child()))
        serve = f"python from cudainfo.debugger.racing import serve; serve({child.folder!a})"
        # gdb gives the program its own size of a screen and Python's locale, which a plain run does not have.
        restored = restoring("LINES", "COLUMNS", "LC_CTYPE")
        words = ["-nx", "-q", "-batch", "-iex", "set debuginfod enabled off", *restored, "-ex", serve]
        child.start(*with_extension(self._debugger, words), None, _LOG)
        return child

    def _debug(
        self, debugger: Child, job: jobs.Job, deadline: float, findings: Findings | None
    ) -> Outcome | Unavailable | None:
        answer = jobs.Answer()
        self._patience.begin_run(self.clock())

        def take_answer() -> None:
            nonlocal answer
            if newer := jobs.take_answer(debugger.folder):
                answer, self._has_answered = newer, True
                if findings and newer.findings:
                    vars(findings).update(vars(newer.findings))

        def is_over() -> bool:
            take_answer()
            busy_until = findings.busy_until if findings else None
            is_late = busy_until is not None and self.clock() > busy_until + _GRACE_SECONDS
            is_stuck = is_late or self._patience.has_run_out(debugger.activity(), self.clock())
            return self.clock() >= deadline or is_stuck or answer.is_final

        jobs.write(debugger.folder, job)
        try:
            status = debugger.wait(is_over, self._on_wait)
        finally:
            if not answer.holding:
                debugger.kill()
            take_answer()
            said = [line for line in debugger.lines(_LOG) if line.strip() and not _PYTHON_FAILED.match(line)]
            log.debug(__name__, "cuda-gdb said:\n%s", "\n".join(said))
        self._patience.end_run(was_stuck=status is None and not answer.is_final)
        if answer.holding and debugger.is_running:
            self._holding[answer.holding] = debugger
            return None
        with closing(debugger):
            if isinstance(result := answer.result, Ended):
                return Outcome(debugger.lines(jobs.OUTPUT), *result)
        if answer.is_final:
            return result
        if status is None:
            return OUT_OF_BUDGET if self.clock() >= deadline else STUCK
        ending = f"cuda-gdb ended with status {status}" + (f', saying "{said[-1][:200]}"' if said else "")
        if self._has_answered:
            return Unavailable(ending, remedy="CUDAINFO_LOG=debug shows its output")
        # The loader has a whole sentence for a debugger that is too old, or has no Python.
        if refusal := next((line for line in said if line.startswith("cudainfo needs ")), None):
            raise CudainfoError(refusal)
        raise CudainfoError(ending, "`cudainfo doctor` says what it lacks")


def _records(folder: str) -> list[Record] | Unavailable:
    try:
        return [read_record(str(path)) for path in sorted(Path(folder).glob(f"*{RECORD_SUFFIX}"))]
    except SourceError as error:
        return Unavailable.because_of(error)
