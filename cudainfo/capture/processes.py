"""Finds the processes under a pid that can be dumped, and where their dumps belong."""

from __future__ import annotations

import json
import os
import stat
from collections.abc import Mapping
from contextlib import suppress

import psutil

from cudainfo.capture import variables
from cudainfo.capture.dumping import Target
from cudainfo.capture.folder import folder_behind, stem_of
from cudainfo.diagnosis.notes import DUMP_SUFFIX, describe
from cudainfo.errors import SourceError
from cudainfo.model.process import Process

UNDER_MPS = "it is a client of MPS, where a dump would fault the server's other clients"
_DRIVERS_HELPER = "NvDebugAgent"
_HOW_TO_START = "start it with `cudainfo run -- COMMAND`"


def tree_of(pid: int) -> list[psutil.Process]:
    try:
        root = psutil.Process(pid)
        root.environ()
        return [root, *root.children(recursive=True)]
    except (psutil.NoSuchProcess, OverflowError):
        raise SourceError(f"There is no process {pid} on this machine", "find its pid with `nvidia-smi`") from None
    except psutil.AccessDenied:
        raise SourceError(f"Process {pid} belongs to another user", "run this as that user") from None


def uses_gpu(process: psutil.Process) -> bool:
    """A context maps this device. A forked child, such as a data loader's worker, inherits only the others."""
    with suppress(OSError, psutil.Error), open(f"/proc/{process.pid}/maps", "rb") as maps:
        return b"/dev/nvidia-uvm" in maps.read() and process.name() != _DRIVERS_HELPER
    return False


def is_mps_client(process: psutil.Process) -> bool:
    """The driver joins MPS whenever its control daemon listens in this folder."""
    with suppress(psutil.Error):
        folder = _environment(process).get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps")
        return os.path.exists(os.path.join(process.cwd(), folder, "control"))
    return False


def dumps_on_fault(process: psutil.Process) -> bool:
    """Naming a file is enough to turn dumps on."""
    with suppress(psutil.Error):
        environment = _environment(process)
        return environment.get(variables.ON_EXCEPTION, "1" if variables.FILE in environment else "") not in ("", "0")
    return False


def gpu_users_under(pid: int) -> list[psutil.Process]:
    found = list(filter(uses_gpu, tree_of(pid)))
    if not found:
        raise SourceError(
            f"Process {pid} is not using a GPU", f"wait until it does, or for a dump at a crash, {_HOW_TO_START}"
        )
    return found


def dump_path(process: psutil.Process, folder: str | None) -> str:
    """Uses `folder` if given, else the process's `cudainfo run` folder, else the current one."""
    return stem_of(folder or run_folder(process) or os.curdir, about(process)) + DUMP_SUFFIX


def run_folder(process: psutil.Process) -> str | None:
    with suppress(psutil.Error):
        incoming, name = os.path.split(_environment(process).get(variables.FILE, ""))
        return folder_behind(incoming) if name == variables.FILE_NAME and os.path.isabs(incoming) else None
    return None


def about(process: psutil.Process) -> Process:
    rank = size = started = None
    with suppress(psutil.Error):
        started = int(process.create_time())
        rank, size = variables.rank_in(process.environ())
    return describe(process.pid, rank, size, started)


def listeners_under(pid: int) -> dict[str, Target]:
    """Returns those of the process and its descendants whose driver listens for dump requests, by pipe."""
    found: dict[str, Target] = {}
    is_enabled = False
    for process in tree_of(pid):
        with suppress(psutil.Error):
            environment = _environment(process)
            if environment.get(variables.ON_REQUEST) == "1":
                is_enabled = True
                # If the pipe's name has no pid, parents and children share it; the innermost is assumed to read it.
                found |= _listener(process, environment)
    if not is_enabled:
        raise SourceError(f"Process {pid} was not started with dumps enabled", _HOW_TO_START)
    if not found:
        raise SourceError(f"Process {pid} has dumps enabled but no dump pipe yet", "wait until it uses CUDA")
    return found


def _environment(process: psutil.Process) -> Mapping[str, str]:
    """Setting a title (as vLLM does) wipes the environment; then use what `cudainfo run` saved, or the parent's."""
    environment = process.environ()
    parent = process.parent()
    if parent is None or any(environment.values()):
        return environment
    with suppress(psutil.Error, OSError, ValueError):
        for file in parent.open_files():
            if os.path.basename(file.path) == variables.SAVED_VARIABLES_FILE:
                with open(file.path) as saved:
                    return dict(json.load(saved))
    return _environment(parent)


def _listener(process: psutil.Process, environment: Mapping[str, str]) -> dict[str, Target]:
    folder, pid = process.cwd(), process.pid
    names = (environment[variables.PIPE],) if variables.PIPE in environment else variables.DEFAULT_PIPES
    pipes = [path for name in names for path in variables.matches(name, folder, pid) if _is_pipe(path)]
    if not pipes:
        return {}
    files = (environment[variables.FILE],) if variables.FILE in environment else variables.DEFAULT_FILES
    if files[0].startswith("|") or any(map(_is_pipe, variables.matches(files[0], folder, pid))):
        raise SourceError(
            f"Process {pid} sends its dumps to another program", f"ask for one with `echo 1 > {pipes[-1]}`"
        )
    final = dump_path(process, None) if run_folder(process) else None
    return {pipes[-1]: Target(process, files, folder, final)}


def _is_pipe(path: str) -> bool:
    try:
        return stat.S_ISFIFO(os.stat(path).st_mode)
    except OSError:
        return False
