"""Finds and runs NVIDIA's disassembler."""

from __future__ import annotations

import glob
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product

from cudainfo.model import Unavailable
from cudainfo.support.trust import refusal

VARIABLE = "CUDAINFO_NVDISASM"
SECONDS_AT_MOST = 60
_REMEDY = f"`pip install -U nvidia-cuda-nvdisasm`, or name one in {VARIABLE}"
_IN_PACKAGES = ("nvidia/*/bin/nvdisasm", "triton/backends/nvidia/bin/nvdisasm")
_LONGEST_COMPLAINT = 120


def find() -> tuple[str, ...] | Unavailable:
    """Every copy, in the order in which they are tried. One that the user names is the only one."""
    return _find(os.environ.get(VARIABLE), os.environ.get("PATH"), int(time.monotonic()))


@lru_cache(maxsize=1)
def _find(named: str | None, _path: str | None, _second: int) -> tuple[str, ...] | Unavailable:
    """Not repeated for each of a page's rows, but soon enough to see one that has just been installed."""
    if named:
        found = shutil.which(named)
        if found is None:
            return Unavailable(f"{VARIABLE} names {named}, which is no program (correct or unset it)")
        return _trusted([found])
    paths = [path for path in map(shutil.which, _candidates()) if path]
    return _trusted(paths) if paths else Unavailable(f"NVIDIA's nvdisasm is not installed ({_REMEDY})")


def _trusted(paths: Sequence[str]) -> tuple[str, ...] | Unavailable:
    programs = dict.fromkeys(os.path.realpath(path) for path in paths if refusal(path) is None)
    return tuple(programs) or Unavailable(f"{paths[0]} is not run, since {refusal(paths[0])}")


def _candidates() -> Iterator[str]:
    yield "nvdisasm"
    for toolkit in filter(None, (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda")):
        yield os.path.join(toolkit, "bin", "nvdisasm")
    # Beside cuda-gdb, when that is the running program.
    yield os.path.join(os.path.dirname(os.path.realpath("/proc/self/exe")), "nvdisasm")
    for folder in _package_folders():
        for pattern in _IN_PACKAGES:
            yield from sorted(glob.glob(os.path.join(glob.escape(folder), pattern)))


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


def printed_no(what: str) -> Unavailable:
    return Unavailable(f"nvdisasm printed no {what} (try a newer one: {_REMEDY})")


def run(programs: Sequence[str], options: Sequence[str], *forms: bytes) -> str | Unavailable:
    """What the first of them that accepts a form of the input prints. An old one may not know a new GPU."""
    failures = []
    try:
        for program, contents in product(programs, forms):
            with tempfile.NamedTemporaryFile(prefix="cudainfo-") as file:
                file.write(contents)
                file.flush()
                output = _run_one([program, *options, file.name])
            if isinstance(output, str):
                return output
            failures.append(output)
    except subprocess.TimeoutExpired:
        return Unavailable(f"nvdisasm did not finish in {SECONDS_AT_MOST} s (try a newer one: {_REMEDY})")
    except OSError as error:
        return Unavailable(f"nvdisasm's input cannot be written ({error.strerror}; name another folder in TMPDIR)")
    return failures[0]


def _run_one(command: list[str]) -> str | Unavailable:
    try:
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=SECONDS_AT_MOST)
    except OSError as error:
        return Unavailable(f"{command[0]} does not start ({error.strerror}; {_REMEDY})")
    if result.returncode == 0:
        return result.stdout.decode(errors="replace")
    said = re.search(r"(?:error|fatal)\s*: ([ -~]+)", result.stderr.decode(errors="replace"))
    complaint = said[1].replace(command[-1], "input")[:_LONGEST_COMPLAINT] if said else f"status {result.returncode}"
    return Unavailable(f'nvdisasm failed with "{complaint}" (try a newer one: {_REMEDY})')
