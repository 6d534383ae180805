"""Runs the program, plainly or under cuda-gdb, and sees to it that each run ends and leaves no process."""

from __future__ import annotations

import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from cudainfo.capture.dumping import is_alive
from cudainfo.errors import CudainfoError, SourceError, Unavailable
from cudainfo.model.recorded import Record
from cudainfo.race import jobs
from cudainfo.race.agent import Ended
from cudainfo.race.campaign import OUT_OF_BUDGET, PlainRun
from cudainfo.race.effects import Outcome
from cudainfo.race.findings import Findings, Reproducer
from cudainfo.race.invocation import Invocation
from cudainfo.recorder.finding import SUFFIX as RECORD_SUFFIX
from cudainfo.recorder.preloading import with_recorder
from cudainfo.recorder.reading import read_record
from cudainfo.support import log
from cudainfo.support.children import die_with_parent
from cudainfo.support.ending import ENDING_SIGNALS
from cudainfo.support.extension import restoring, with_extension
from cudainfo.support.tools import user_environment

_POLL_SECONDS, _GRACE_SECONDS = 0.05, 3.0
_MARK = "CUDAINFO_RACE_RUN"
_LOG = "log"
_PYTHON_FAILED = re.compile("Error (while executing|occurred in) Python")
_NOT_READ = Unavailable("a plain run's device memory is not read")
_RECORDING_OFF = Unavailable("recording is off", remedy="`cudainfo record on`")
STUCK = Unavailable("cuda-gdb stopped answering, as when a warp loops or another debugger shares the GPU")


class ProgramRunner:
    clock = staticmethod(time.monotonic)

    def __init__(self, invocation: Invocation, debugger: str, on_wait: Callable[[], None]) -> None:
        self._invocation, self._debugger, self._on_wait = invocation, debugger, on_wait
        self._has_answered = False
        self.runs = 0

    def plain(self, deadline: float) -> PlainRun:
        with tempfile.TemporaryDirectory(prefix="cudainfo-race-") as folder:
            preload, began = with_recorder(os.environ, lambda: folder) or _RECORDING_OFF, self.clock()
            environment = {**user_environment(), **({} if isinstance(preload, Unavailable) else preload)}
            words, given = self._invocation.words, self._invocation.input
            pid, status = self._run(words, environment, folder, given, jobs.OUTPUT, lambda: self.clock() >= deadline)
            too_long = Unavailable(
                f"a plain run did not end in {max(1, deadline - began):.0f} s", "--budget gives more"
            )
            outcome = too_long if status is None else Outcome(_lines(folder, jobs.OUTPUT), status, _NOT_READ)
            return PlainRun(outcome, pid, preload if isinstance(preload, Unavailable) else _records(folder))

    def search(self, findings: Findings, deadline: float) -> Unavailable | None:
        # It gets the time to say what it has found.
        result = self._debug(jobs.SearchJob(self._invocation, findings, deadline - 1), deadline, findings)
        return result if isinstance(result, Unavailable) else None

    def in_order(self, reproducer: Reproducer, first: int, deadline: float) -> Outcome | Unavailable:
        result = self._debug(jobs.OrderJob(self._invocation, reproducer, first), deadline, None)
        assert result is not None
        return result

    def _debug(
        self, job: jobs.SearchJob | jobs.OrderJob, deadline: float, findings: Findings | None
    ) -> Outcome | Unavailable | None:
        answer: jobs.Answer | None = None

        def take_answer() -> None:
            nonlocal answer
            if newer := jobs.take_answer(folder):
                answer, self._has_answered = newer, True
                if findings and newer.findings:
                    vars(findings).update(vars(newer.findings))

        def is_over() -> bool:
            take_answer()
            busy_until = findings.busy_until if findings else None
            is_stuck = busy_until is not None and self.clock() > busy_until + _GRACE_SECONDS
            return self.clock() >= deadline or is_stuck or bool(answer and answer.is_final)

        with tempfile.TemporaryDirectory(prefix="cudainfo-race-") as folder:
            jobs.write(folder, job)
            serve = f"python from cudainfo.debugger.racing import serve; serve({folder!a})"
            # gdb gives the program its own size of a screen and Python's locale, which a plain run does not have.
            restored = restoring("LINES", "COLUMNS", "LC_CTYPE")
            words = ["-nx", "-q", "-batch", "-iex", "set debuginfod enabled off", *restored, "-ex", serve]
            try:
                _, status = self._run(*with_extension(self._debugger, words), folder, None, _LOG, is_over)
            finally:
                take_answer()
                said = [line for line in _lines(folder, _LOG) if line.strip() and not _PYTHON_FAILED.match(line)]
                log.debug(__name__, "cuda-gdb said:\n%s", "\n".join(said))
            if answer and answer.is_final:
                result = answer.result
                return Outcome(_lines(folder, jobs.OUTPUT), *result) if isinstance(result, Ended) else result
        if status is None:
            return OUT_OF_BUDGET if self.clock() >= deadline else STUCK
        ending = f"cuda-gdb ended with status {status}" + (f', saying "{said[-1][:200]}"' if said else "")
        if self._has_answered:
            return Unavailable(ending, remedy="CUDAINFO_LOG=debug shows its output")
        # The loader has a whole sentence for a debugger that is too old, or has no Python.
        if refusal := next((line for line in said if line.startswith("cudainfo needs ")), None):
            raise CudainfoError(refusal)
        raise CudainfoError(ending, "`cudainfo doctor` says what it lacks")

    def _run(
        self,
        words: Sequence[str],
        environment: Mapping[str, str],
        folder: str,
        given: str | None,
        output: str,
        is_over: Callable[[], bool],
    ) -> tuple[int, int | None]:
        """Returns the pid, and the exit status unless the run was cut short."""
        self.runs += 1
        try:
            with open(given or os.devnull, "rb") as stdin, open(os.path.join(folder, output), "wb") as stdout:
                child = subprocess.Popen(
                    words,
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stdout,
                    env={**environment, _MARK: folder},
                    start_new_session=True,
                    preexec_fn=die_with_parent,
                )
        except OSError as error:
            raise CudainfoError(f"{words[0]} does not start ({error.strerror})", "check that it runs here") from None
        try:
            while (code := child.poll()) is None and not is_over():
                self._on_wait()
                time.sleep(_POLL_SECONDS)
        finally:
            # A second Ctrl-C must not cut this short.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)
            _kill_all(child.pid, folder)
            child.poll()
            # A cuda-gdb that is killed leaves its copies of the modules here.
            shutil.rmtree(Path(os.environ.get("TMPDIR") or "/tmp", "cuda-dbg", str(child.pid)), ignore_errors=True)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return child.pid, code if code is None or code >= 0 else 128 - code


def _kill_all(session: int, folder: str) -> None:
    """Kills a run's processes. A daemon has left the session, but still has the mark in its environment."""

    def is_ours(process: psutil.Process) -> bool:
        with suppress(psutil.Error, OSError):
            return is_alive(process) and (os.getsid(process.pid) == session or process.environ().get(_MARK) == folder)
        return False

    give_up = time.monotonic() + _GRACE_SECONDS
    while (left := list(filter(is_ours, psutil.process_iter()))) and time.monotonic() < give_up:
        for process in left:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(_POLL_SECONDS / 5)


def _lines(folder: str, name: str) -> list[str]:
    with suppress(FileNotFoundError):
        return Path(folder, name).read_text(errors="replace").splitlines()
    return []


def _records(folder: str) -> list[Record] | Unavailable:
    try:
        return [read_record(str(path)) for path in sorted(Path(folder).glob(f"*{RECORD_SUFFIX}"))]
    except SourceError as error:
        return Unavailable.because_of(error)
