"""The host's memory mappings, which a saved record keeps as lines of text after its tables."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from cudainfo.model.recorded import HostMapping

MARK = b"\nCUDAIMAP\n"
_LINE = re.compile(r"^(\w+)-(\w+) r.(.). \S+ \S+ \S+ *(.*)$", re.MULTILINE)
_SAVED = re.compile(rb"^([0-9a-f]{1,16}) ([0-9a-f]{1,16}) ([a-z]{1,16})$", re.MULTILINE)


def of_process(pid: int, record: str) -> list[HostMapping] | None:
    """None unless the process is still writing that record. The GPU's addresses, which cannot be read, are left out."""
    with suppress(OSError), open(f"/proc/{pid}/maps", errors="replace") as maps:
        lines = [line for line in _LINE.findall(maps.read()) if not line[3].startswith("/dev/nvidia")]
        if os.path.realpath(record) not in {line[3] for line in lines}:
            return None
        return [
            HostMapping(int(start, 16), int(end, 16), _kind(runs, name)) for start, end, runs, name in lines
        ] or None
    return None


def _kind(runs: str, name: str) -> str:
    if name in ("[heap]", "[stack]"):
        return name.strip("[]")
    return "code" if runs == "x" else "data" if name.startswith("/") and not name.startswith("/dev/") else "memory"


def pack(mappings: list[HostMapping] | None) -> bytes:
    return MARK + "".join(f"{start:x} {end:x} {kind}\n" for start, end, kind in mappings).encode() if mappings else b""


def unpack(tail: bytes) -> list[HostMapping] | None:
    found = _SAVED.findall(tail) if tail.startswith(MARK) else ()
    return [HostMapping(int(start, 16), int(end, 16), kind.decode()) for start, end, kind in found] or None
