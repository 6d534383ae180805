"""Environment variables: the driver's for dumps, and the launchers' for ranks and jobs."""

from __future__ import annotations

import glob
import os
import re
import shlex
import sys
from collections.abc import Mapping
from typing import NamedTuple

from cudainfo.diagnosis.notes import DUMP_SUFFIX

ON_EXCEPTION = "CUDA_ENABLE_COREDUMP_ON_EXCEPTION"
ON_REQUEST = "CUDA_ENABLE_USER_TRIGGERED_COREDUMP"
FILE = "CUDA_COREDUMP_FILE"
PIPE = "CUDA_COREDUMP_PIPE"
FLAGS = "CUDA_COREDUMP_GENERATION_FLAGS"
FILE_NAME = f"%h.%p{DUMP_SUFFIX}"
KEEPER_FILE = "keeper"
SAVED_VARIABLES_FILE = "cudainfo-variables"
# Driver 580 can cut a dump short if it is to skip global memory but not the constant banks.
# CUDA 13.5's flag to skip tensor memory is left out: cuda-gdb refuses an unknown flag, and an older driver may too.
LIGHT_DUMP_FLAGS = ("skip_global_memory", "skip_constbank_memory", "skip_local_memory", "skip_nonrelocated_elf_images")
DEFAULT_FILES = ("core_%t_%h_%p.nvcudmp", "core.cuda.%h.%p")
DEFAULT_PIPES = ("corepipe.cuda.%h.%p", "corepipe_%h_%p")
_OUTDATED = ("CUDA_ENABLE_LIGHTWEIGHT_COREDUMP", "CUDA_ENABLE_CPU_COREDUMP_ON_EXCEPTION")
# An inner launcher's rank comes first: under `srun torchrun`, all of a node's processes share one SLURM_PROCID.
_RANKS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("FLUX_TASK_RANK", "FLUX_JOB_SIZE"),
    ("PALS_RANKID", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
    # Launchers that set this also set one of the above, which has the size too.
    ("PMIX_RANK", ""),
)
_FOR_KEEPER = re.compile(
    r"PATH|HOME|TMPDIR|XDG_\w+|LD_LIBRARY_PATH|CUDA_(HOME|PATH|VISIBLE_DEVICES)|CUDAINFO_(LOG|NVDISASM)"
)
_JOBS = ("PMIX_NAMESPACE", "FLUX_JOB_ID", "PALS_APID", "SLURM_JOB_ID")
# Only those that a launcher sets for its tasks: a batch script has SLURM_NTASKS too, and WORLD_SIZE may count workers.
_TASKS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("FLUX_TASK_RANK", "FLUX_JOB_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


class Job(NamedTuple):
    name: str
    """What the launcher calls it, if anything."""
    task: int | None = None
    tasks: int = 1
    """How many copies of this command the launcher has started."""


def with_dumps(environment: Mapping[str, str], folder: str, pipes: str, is_full: bool) -> dict[str, str]:
    """Never sets skip_abort: driver 580 then hides the fault, and the program continues with wrong results."""
    return {
        **{name: value for name, value in environment.items() if name not in (FLAGS, *_OUTDATED)},
        ON_EXCEPTION: "1",
        ON_REQUEST: "1",
        FILE: os.path.join(folder, FILE_NAME),
        PIPE: os.path.join(pipes, "%h.%p"),
        **({} if is_full else {FLAGS: ",".join(LIGHT_DUMP_FLAGS)}),
    }


def keeper_script(environment: Mapping[str, str], *arguments: str) -> bytes:
    """What the recorder runs after a dump, with the pid. Without the program's variables, it makes no dump itself."""
    settings = [f"{name}={value}" for name, value in environment.items() if _FOR_KEEPER.fullmatch(name)]
    paths = list(map(os.path.abspath, sys.path))
    code = f"import sys; sys.path[:] = {paths!a}; from cudainfo.capture.keeping import main; main(*sys.argv[1:])"
    errors = "" if environment.get("CUDAINFO_LOG") else " 2>&1"
    start = shlex.join(["/usr/bin/env", *settings, sys.executable, "-I", "-c", code])
    return os.fsencode(f'exec {start} "$1" {shlex.join(arguments)} >/dev/null{errors}\n')


def rank_in(environment: Mapping[str, str]) -> tuple[int | None, int | None]:
    """Returns the rank and the world size, both from the same launcher."""
    pairs = ((_number(environment, rank), _number(environment, size)) for rank, size in _RANKS)
    return next((pair for pair in pairs if pair[0] is not None), (None, None))


def job_in(environment: Mapping[str, str]) -> Job:
    name = next(filter(None, map(environment.get, _JOBS)), "")
    # A shell that srun started on a terminal is the only task that is used.
    for task, tasks in _TASKS[:-1] if "SLURM_PTY_PORT" in environment else _TASKS:
        if count := _number(environment, tasks):
            return Job(name, _number(environment, task), count)
    return Job(name)


def _number(environment: Mapping[str, str], name: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text := environment.get(name, "")) else None


def matches(template: str, folder: str, pid: int) -> list[str]:
    """Returns the existing files that match a %p/%h/%t template, for a process whose working folder is `folder`.

    With the flag gzip_compress, which a program can also set through the API, the driver appends .gz to a dump's name.
    """
    pattern = glob.escape(template).replace("%p", str(pid)).replace("%h", glob.escape(os.uname().nodename))
    pattern = os.path.join(glob.escape(folder), pattern.replace("%t", "[0-9]" * 10))
    return sorted(glob.glob(pattern) + glob.glob(f"{pattern}.gz"))
