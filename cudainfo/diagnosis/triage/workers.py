"""Reads many files on this machine's cores, or on a Dask cluster's."""

from __future__ import annotations

import gc
import os
import re
import signal
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from itertools import islice
from multiprocessing import active_children, get_context
from typing import TypeVar

from cudainfo.diagnosis.triage.digests import Outcome, unreadable
from cudainfo.errors import CudainfoError, UsageError
from cudainfo.model.triage import Unreadable
from cudainfo.support.children import die_with_parent
from cudainfo.support.ending import ENDING_SIGNALS, not_ignored

_T = TypeVar("_T")
Reader = Callable[..., list[_T]]
"""Takes a path and, on a cluster, the folder that it is relative to."""
_LARGEST_BATCH = 32
_CONNECT_SECONDS = 10
_WORKER_SECONDS = 60


def read_here(read: Reader[_T], paths: Sequence[str], jobs: int) -> Iterator[Sequence[_T | Unreadable]]:
    """The outcomes of each file, in any order."""
    if jobs == 1 or len(paths) == 1:
        yield from map(read, paths)
        return
    size = max(1, min(_LARGEST_BATCH, len(paths) // (16 * jobs)))
    batches = deque(paths[start : start + size] for start in range(0, len(paths), size))
    while batches:
        suspects: list[str] = []
        yield from _run_pool(read, batches, min(jobs, len(batches)), suspects)
        for path in suspects:
            killed: list[str] = []
            yield from _run_pool(read, deque([[path]]), 1, killed)
            if killed:
                yield [_killed(path)]


def _killed(path: str) -> Unreadable:
    return unreadable(path, f"The worker that read {path} was killed; check that it is whole, and that memory is free.")


def _run_pool(read: Reader[_T], batches: deque[Sequence[str]], jobs: int, suspects: list[str]) -> Iterator[list[_T]]:
    """Stops when a worker dies, and adds the files that were in flight to `suspects`."""
    pending: dict[Future[list[list[_T]]], Sequence[str]] = {}
    # Python 3.14's default runs `python -c`, which imports from the working folder.
    scratch, others = tempfile.TemporaryDirectory(prefix="cudainfo-"), set(active_children())
    pool = ProcessPoolExecutor(jobs, get_context("fork"), initializer=_prepare_worker, initargs=(scratch.name,))
    try:
        while pending or (batches and not suspects):
            while batches and not suspects and len(pending) < 2 * jobs:
                batch = batches.popleft()
                try:
                    pending[pool.submit(_read_batch, read, batch)] = batch
                except BrokenProcessPool:
                    suspects += batch
            for future in wait(pending, return_when=FIRST_COMPLETED).done:
                batch = pending.pop(future)
                try:
                    yield from future.result()
                except BrokenProcessPool:
                    suspects += batch
    finally:
        for worker in set(active_children()) - others if pending else ():
            worker.kill()
        pool.shutdown(cancel_futures=True)
        scratch.cleanup()


def _prepare_worker(scratch: str) -> None:
    """The parent reports a signal, and removes what the workers leave in `scratch`."""
    for number in not_ignored(ENDING_SIGNALS):
        signal.signal(number, signal.SIG_DFL)
    die_with_parent()
    tempfile.tempdir = scratch
    gc.freeze()
    gc.disable()


def _read_batch(read: Reader[_T], paths: Sequence[str]) -> list[list[_T]]:
    outcomes = []
    for path in paths:
        outcomes.append(read(path))
        # What one file leaves is all young, and a full collection takes longer than reading a summary.
        gc.collect(0)
    gc.collect()
    return outcomes


def read_on_cluster(read: Reader[Outcome], paths: Sequence[str], address: str) -> Iterator[Sequence[Outcome]]:
    """The workers need this cudainfo, and the files under the same paths."""
    # Dask takes 20 s to give up on an address that it cannot parse.
    if not re.fullmatch(r"((tcp|tls|ucx|wss?)://)?([\w.-]+|\[[\w:.%]+\])(:\d{1,5})?", address):
        raise UsageError(f"{address!r} is not a scheduler's address", "write it as tcp://HOST:PORT")
    try:
        import distributed
    except ImportError:
        raise CudainfoError("--scheduler needs Dask", "install it with `pip install distributed`") from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError):
        raise CudainfoError(f"No Dask scheduler answers at {address}", "start one, or correct the address") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except (TimeoutError, distributed.TimeoutError):
            raise CudainfoError(f"The scheduler at {address} has no workers", "start some with `dask worker`") from None
        remaining, running = iter(paths), distributed.as_completed(loop=client.loop)
        started: dict[object, str] = {}
        try:
            while True:
                room = max(64, 4 * sum(client.nthreads().values())) - len(started)
                for path in islice(remaining, max(0, room)):
                    future = client.submit(read, path, os.getcwd(), pure=False)
                    started[future] = path
                    running.add(future)
                if not started:
                    return
                for future in running.next_batch():
                    path = started.pop(future)
                    try:
                        yield future.result()
                    except distributed.KilledWorker:
                        yield [_killed(path)]
        except Exception as error:  # Dask passes on whatever a worker, the scheduler or a connection raised.
            remedy = "check that the scheduler and its workers run, and have this version of cudainfo"
            raise CudainfoError(f"The cluster failed ({type(error).__name__})", remedy) from None
