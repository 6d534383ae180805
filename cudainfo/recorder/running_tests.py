"""Reads which tests pytest was running, as native/pytest/tests.h declares them."""

from __future__ import annotations

import os
import re
from types import SimpleNamespace

from cudainfo.model.running_tests import Phase, RunningTest, Stretch
from cudainfo.recorder import layout
from cudainfo.recorder.structures import Entry, Form, parse

with open(os.path.join(os.path.dirname(__file__), "native/pytest/tests.h")) as _file:
    STRUCTURES, _constants = parse(_file.read())
C = SimpleNamespace(**_constants)
FORM = Form(STRUCTURES["TestEntry"], 1)


def read_stretches(resources: layout.Table, names: bytes) -> list[Stretch]:
    """In order. Older records have none."""
    for block in layout.block_entries(resources):
        if block.handle == layout.C.TESTS:
            data = names[block.values[0] :][: C.MOST_TESTS * FORM.size]
            ring = layout.Table(FORM.size, 0, data[: len(data) - len(data) % FORM.size], FORM)
            return [Stretch(entry.after, _test(entry)) for entry in ring.complete_entries()]
    return []


def _test(entry: Entry) -> RunningTest | None:
    text = entry.text.partition(b"\0")[0].decode(errors="replace")
    parts = re.fullmatch(r"(.*) \((setup|call|teardown)\)", text, re.DOTALL)
    name, phase = (parts[1], Phase(parts[2])) if parts else (text, None)
    return RunningTest(name, phase, bool(entry.flags & C.IS_INHERITED), bool(entry.flags & C.IS_CUT)) if text else None
