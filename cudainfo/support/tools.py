"""Finds and runs other programs: cuda-gdb, nvdisasm, cuobjdump, the C compiler and c++filt."""

from __future__ import annotations

import glob
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress

from cudainfo.errors import Unavailable
from cudainfo.support import log
from cudainfo.support.progress import ProgressLine

_IN_PACKAGES = ("nvidia/*/bin", "triton/backends/nvidia/bin")


def cores() -> int:
    return len(os.sched_getaffinity(0))


def user_environment() -> dict[str, str]:
    """Where no locale is set, Python adds LC_CTYPE for itself. The kernel still has what the process started with."""
    found = dict(os.environ)
    with suppress(OSError), open("/proc/self/environ", "rb") as file:
        stated = re.search(rb"(?:^|\0)LC_CTYPE=([^\0]*)", file.read())
        found.pop("LC_CTYPE", None)
        found |= {"LC_CTYPE": os.fsdecode(stated[1])} if stated else {}
    return found


def in_toolkits(name: str) -> list[str]:
    """Returns the candidates for a program: on PATH, then in each CUDA toolkit."""
    toolkits = filter(None, (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"))
    return [name, *(os.path.join(toolkit, "bin", name) for toolkit in toolkits)]


def nvidia_candidates(name: str) -> Iterator[str]:
    """The candidates for a program that NVIDIA also ships in Python packages."""
    yield from in_toolkits(name)
    # Beside cuda-gdb, when that is the running program.
    yield os.path.join(os.path.dirname(os.path.realpath("/proc/self/exe")), name)
    for folder in _package_folders():
        for pattern in _IN_PACKAGES:
            yield from sorted(glob.glob(os.path.join(glob.escape(folder), pattern, name)))


def _package_folders() -> Iterator[str]:
    # Not the working folder: a dump may have come with other people's files.
    yield from (
        folder for folder in sys.path if os.path.isabs(folder) and os.path.basename(folder).endswith("packages")
    )
    # In cuda-gdb, cudainfo's environment is not on sys.path. The finder that lends its dependencies knows it.
    for finder in sys.meta_path:
        spec = finder.find_spec("prompt_toolkit", None) if hasattr(finder, "find_spec") else None
        if spec and spec.origin:
            yield os.path.dirname(os.path.dirname(spec.origin))


def find(
    candidates: Iterable[str], missing: Unavailable, variable: str = "", most: int | None = None
) -> tuple[str, ...] | Unavailable:
    """Returns the first `most` programs that exist. `variable`, if set, names the only candidate."""
    if named := os.environ.get(variable):
        candidates = [named]
        missing = Unavailable(f"{variable} names {named}, which is not a program", "correct or unset it")
    found = tuple(dict.fromkeys(filter(None, map(shutil.which, candidates))))[:most]
    log.debug(__name__, "found %s", found or missing)
    return found or missing


def run(
    command: Sequence[str],
    seconds: float,
    env: Mapping[str, str] | None = None,
    hint: str | None = None,
    folder: str | None = None,
    doing: str = "",
) -> subprocess.CompletedProcess[str] | Unavailable:
    """Never raises: a program that fails to start or times out gives an Unavailable."""
    return finish(start(command, env, hint, folder), seconds, hint, doing)


def start(
    command: Sequence[str], env: Mapping[str, str] | None = None, hint: str | None = None, folder: str | None = None
) -> subprocess.Popen[str] | Unavailable:
    """The first half of `run`, for a caller that has other work to do before it calls `finish`."""
    log.debug(__name__, "running %s", command)
    try:
        pipe = subprocess.PIPE
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, env=env, cwd=folder, errors="replace"
        )
    except OSError as error:
        return Unavailable(f"{command[0]} does not start: {error.strerror}", hint)


def finish(
    child: subprocess.Popen[str] | Unavailable,
    seconds: float,
    hint: str | None = None,
    doing: str = "",
) -> subprocess.CompletedProcess[str] | Unavailable:
    """With `doing`, the progress line has that and the seconds."""
    if isinstance(child, Unavailable):
        return child
    try:
        waited = 0
        # Quiet runs can be in other threads, where they must not take the line.
        with ProgressLine() if doing else nullcontext() as progress:
            while True:
                try:
                    output, errors = child.communicate(timeout=min(1, seconds - waited))
                    return subprocess.CompletedProcess(child.args, child.returncode, output, errors)
                except subprocess.TimeoutExpired as late:
                    if (waited := waited + 1) >= seconds:
                        return Unavailable(f"{late.cmd[0]} did not finish in {seconds:g} s", hint)
                if progress:
                    progress.update(f"{doing}: {waited} s")
    finally:
        stop(child)


def stop(child: subprocess.Popen[str] | Unavailable) -> None:
    if not isinstance(child, Unavailable):
        with child:
            child.kill()
