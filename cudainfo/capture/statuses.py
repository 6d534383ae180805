"""Reads the status of a job: of processes on this machine, of other machines' through their folder, and of records."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import psutil

from cudainfo.capture import processes
from cudainfo.capture.dumping import has_ended, is_alive
from cudainfo.capture.host_threads import host_states
from cudainfo.capture.status_requests import ask, has_runs
from cudainfo.diagnosis.host_threads import read_state, recorded_state
from cudainfo.diagnosis.notes import read_note
from cudainfo.diagnosis.status.job import job_status
from cudainfo.diagnosis.status.process import Answer, Reading, read_status
from cudainfo.diagnosis.triage import workers
from cudainfo.errors import SourceError
from cudainfo.model.process import Process
from cudainfo.model.status import JobStatus
from cudainfo.model.triage import Unreadable
from cudainfo.recorder import layout
from cudainfo.recorder.finding import SUFFIX, record_of_process
from cudainfo.support import tools
from cudainfo.support.progress import ProgressLine

_FEW_RECORDS = 32


class Recorded(NamedTuple):
    """A running process's record, and who it is."""

    record: str
    about: Process


def read_running(running: Mapping[psutil.Process, Recorded], with_stacks: bool = True) -> Answer:
    hosts = host_states({process: each.record for process, each in running.items()}) if with_stacks else {}
    readings, unreadable = [], []
    for process, (record, about) in running.items():
        try:
            readings.append(read_status(record, about, hosts.get(process) or recorded_state(record), is_live=True))
        except SourceError as error:
            unreadable += [Unreadable(record, str(error), about.rank, about)] if is_alive(process) else []
    return Answer(readings, unreadable)


def status_of(pids: Sequence[int], paths: Sequence[str], with_stacks: bool) -> JobStatus:
    """A path is the folder of `cudainfo run`, or a record that it has kept. Raises SourceError."""
    running, unrecorded = _under(pids)
    folders = [path for path in paths if os.path.isdir(path)]
    answers = [read_running(running, with_stacks), Answer((), unrecorded)]
    answers += (answer for folder in folders for answer in ask(folder, with_stacks))
    own = filter(None, map(processes.run_folder, running))
    return with_kept(answers, {*folders, *own}, [path for path in paths if path not in folders])


def is_running(pids: Sequence[int], paths: Sequence[str]) -> bool:
    return not all(map(has_ended, pids)) or any(map(has_runs, paths))


def with_kept(answers: Sequence[Answer], folders: Iterable[str], records: Sequence[str] = ()) -> JobStatus:
    """Adds the records of processes that have ended. Beside live processes, only those of ranks matter."""
    live = [reading for answer in answers for reading in answer.readings]
    wanted = filter(os.path.isdir, folders if not live or any(each.calls for each in live) else ())
    kept = [path for folder in wanted for path in _records_in(folder) if not live or _uses_nccl(path)]
    problems = [problem for answer in answers for problem in answer.unreadable]
    return job_status([*live, *problems, *_read_all([*records, *kept])])


def _under(pids: Sequence[int]) -> tuple[dict[psutil.Process, Recorded], list[Unreadable]]:
    running, unrecorded = {}, []
    for process in dict.fromkeys(process for pid in pids for process in processes.tree_of(pid)):
        if record := record_of_process(process.pid):
            # The process may be in another container.
            running[process] = Recorded(f"/proc/{process.pid}/root{record}", processes.about(process))
        elif processes.uses_gpu(process):
            about = processes.about(process)
            reason = f"Process {process.pid} uses a GPU and keeps no record; start it with `cudainfo run -- COMMAND`."
            unrecorded.append(Unreadable(str(process.pid), reason, about.rank, about))
    return running, unrecorded


def _records_in(folder: str) -> list[str]:
    try:
        return [os.path.join(folder, name) for name in os.listdir(folder) if name.endswith(SUFFIX)]
    except OSError as error:
        raise SourceError(f"{folder} cannot be listed ({error.strerror})", "run this as the job's user") from None


def _uses_nccl(path: str) -> bool:
    with suppress(SourceError):
        return bool(layout.load_header(path).communicators[-1])
    return False


def _read_all(paths: Sequence[str]) -> Iterator[Reading | Unreadable]:
    jobs = tools.cores() if len(paths) > _FEW_RECORDS else 1
    with ProgressLine() as progress:
        for done, outcomes in enumerate(workers.read_here(_read_kept, paths, jobs), 1):
            yield from outcomes
            progress.update(f"Read {done:,} of {len(paths):,} records")


def _read_kept(path: str) -> list[Reading | Unreadable]:
    start = path.removesuffix(SUFFIX)
    try:
        about = read_note(start) or Process(os.path.basename(start), layout.load_header(path).pid)
        return [read_status(path, about, read_state(start, None), is_live=False)]
    except SourceError as error:
        return [Unreadable(path, str(error))]
