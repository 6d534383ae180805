"""Finds and runs NVIDIA's disassembler."""

from __future__ import annotations

import os
import re
import tempfile
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import lru_cache
from itertools import product
from subprocess import Popen

from cudainfo.model import Unavailable
from cudainfo.support import tools

VARIABLE = "CUDAINFO_NVDISASM"
SECONDS_AT_MOST = 60
_INSTALL = f"`pip install -U nvidia-cuda-nvdisasm`, or name one in {VARIABLE}"
_UPGRADE = f"try a newer one: {_INSTALL}"
_LONGEST_COMPLAINT = 120


def find() -> tuple[str, ...] | Unavailable:
    """Every copy, in the order in which they are tried. One that the user names is the only one."""
    return _find(os.environ.get(VARIABLE), os.environ.get("PATH"), int(time.monotonic()))


@lru_cache(maxsize=1)
def _find(_named: str | None, _path: str | None, _second: int) -> tuple[str, ...] | Unavailable:
    """Cached for a second: not searched again for each row of a page, yet a new installation is seen."""
    missing = Unavailable("NVIDIA's nvdisasm is not installed", _INSTALL)
    found = tools.find(tools.nvidia_candidates("nvdisasm"), missing, VARIABLE)
    return found if isinstance(found, Unavailable) else tuple(dict.fromkeys(map(os.path.realpath, found)))


def printed_no(what: str) -> Unavailable:
    return Unavailable(f"nvdisasm printed no {what}", _UPGRADE)


def run(programs: Sequence[str], options: Sequence[str], *forms: bytes) -> str | Unavailable:
    """The output of the first program that accepts a form of the input. An old one may not know a new GPU."""
    return start(programs, options, *forms)()


def start(programs: Sequence[str], options: Sequence[str], *forms: bytes) -> Callable[[], str | Unavailable]:
    """Begins `run`, and returns the function that waits for its result."""
    begun = [_Attempt(programs[0], options, forms[0])]

    def result() -> str | Unavailable:
        failures = []
        deadline = time.monotonic() + SECONDS_AT_MOST
        for program, contents in product(programs, forms):
            output = (begun.pop() if begun else _Attempt(program, options, contents)).output()
            if isinstance(output, str):
                return output
            failures.append(output)
            if time.monotonic() > deadline:
                break
        return failures[0]

    return result


class _Attempt:
    """One run of one program. It and its input file go away also if nothing waits for it."""

    def __init__(self, program: str, options: Sequence[str], contents: bytes) -> None:
        self._child: Popen[str] | Unavailable
        try:
            with ExitStack() as cleanup:
                file = cleanup.enter_context(tempfile.NamedTemporaryFile(prefix="cudainfo-"))
                file.write(contents)
                file.flush()
                self._input, self._child = file.name, tools.start([program, *options, file.name], hint=_UPGRADE)
                cleanup.callback(tools.stop, self._child)
                weakref.finalize(self, cleanup.pop_all().close)
        except OSError as error:
            why = f"nvdisasm's input cannot be written: {error.strerror}"
            self._child = Unavailable(why, "name another folder in TMPDIR")

    def output(self) -> str | Unavailable:
        result = tools.finish(self._child, SECONDS_AT_MOST, _UPGRADE, "Disassembling")
        if isinstance(result, Unavailable):
            return result
        if not result.returncode:
            return result.stdout
        said = re.search(r"(?:error|fatal)\s*: ([ -~]+)", result.stderr)
        why = said[1].replace(self._input, "input")[:_LONGEST_COMPLAINT] if said else f"status {result.returncode}"
        return Unavailable(f'nvdisasm failed with "{why}"', _UPGRADE)
