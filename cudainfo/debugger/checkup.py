"""The checks of `cudainfo doctor` that must run inside cuda-gdb."""

from __future__ import annotations

import json
import os
import re

import gdb

from cudainfo.debugger import capabilities, private_api
from cudainfo.diagnosis.doctor import machine
from cudainfo.diagnosis.doctor.checks import Checks, Found, Lost, as_data
from cudainfo.model import Unavailable
from cudainfo.support.extension import INSTALL_CUDA_GDB

_PACKAGES = {
    **dict.fromkeys(("prompt_toolkit", "wcwidth"), "`tui`"),
    "pygments": "`tui` and reports as HTML",
    "elftools": "the names and members of arguments",
    "tomlkit": "saved bookmarks",
    "tabulate": "aligned tables of `help`",
}


def checks() -> Checks:
    release = re.search(r"(?:cuda-gdb|release) ([.\d]+)", gdb.execute("show version", to_string=True))
    yield Found("cuda-gdb", f"{release[1] if release else 'of unknown version'}, {os.path.realpath('/proc/self/exe')}")
    yield Found("cuda-gdb's Python", machine.python_version())
    for name, loss in capabilities.losses().items():
        yield Lost.because(loss, capabilities.why(name))
    if isinstance(missing := private_api.load(), Unavailable):
        yield Lost("freezing at full speed (warps are stepped instead)", missing.reason, INSTALL_CUDA_GDB)
    yield from machine.packages(_PACKAGES, "`pip install` cudainfo, and start with `cudainfo gdb`", " in cuda-gdb")


def print_checks() -> None:
    """Called by `cudainfo doctor` in a shell, which starts cuda-gdb and parses this JSON."""
    gdb.write(json.dumps(as_data(checks())) + "\n")
