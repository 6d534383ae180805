"""Asks cuda-gdb which kind of barrier holds the focus warp."""

from __future__ import annotations

import re

import gdb

from cudainfo.model.records import FIRST_DRIVER_WITH_BARRIER_SCOPE, BarrierScope

_FIRST_RELEASE = (13, 1)


def are_reported() -> bool:
    """An older driver or cuda-gdb prints nothing for a warp at a barrier, just as for any other."""
    libraries = (re.search(r"/libcuda\.so\.(\d+)\.", objfile.filename or "") for objfile in gdb.objfiles())
    if not any(found and int(found[1]) >= FIRST_DRIVER_WITH_BARRIER_SCOPE for found in libraries):
        return False
    release = re.search(r"(?:cuda-gdb|release) (\d+)\.(\d+)", gdb.execute("show version", to_string=True))
    return release is not None and (int(release[1]), int(release[2])) >= _FIRST_RELEASE


def of_focus() -> BarrierScope | None:
    """Only the command's text has it, not its MI table. 13.1 says "is blocked on a", and 13.4 "is on a"."""
    text = gdb.execute("info cuda barriers", to_string=True)
    if found := re.search(r"^Focus is .*on a ([\w ]+) Barrier", text, re.MULTILINE):
        return BarrierScope.__members__.get(found[1].upper().replace(" ", "_"))
    # The warp's table comes first unless something is said about its barrier.
    return BarrierScope.NONE if text.startswith("Device ") else None
