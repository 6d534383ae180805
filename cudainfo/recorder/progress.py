"""Reads which work a process has not finished. It takes a few small reads, so a watchdog can do it often."""

from __future__ import annotations

import time

from cudainfo.errors import SourceError
from cudainfo.model.progress import Progress, Stage, Work, WorkKind
from cudainfo.model.recorded import SECOND
from cudainfo.recorder import layout
from cudainfo.recorder.layout import C

_KINDS = {getattr(C, kind.name): kind for kind in WorkKind}
_STAGES = {getattr(C, stage.name): stage for stage in Stage}
_ATTEMPTS = 3


def read_progress(path: str) -> Progress | None:
    """None if the record has none, or the process was stopped while it wrote that. Raises SourceError."""
    outer, inner, form = map(layout.form_of, ("Progress", "Streams", "Work"))
    for _ in range(_ATTEMPTS):
        if (block := layout.load_blocks(path).get(C.PROGRESS)) is None:
            return None
        if len(block) < outer.size:
            raise SourceError(f"{path} is damaged (it is cut off)", "copy it again")
        totals, seen = outer.unpack_at(block, 0), inner.unpack_at(block, outer.offsets["streams"])
        if seen.time == seen.check:
            start, kept = outer.offsets["streams"] + inner.offsets["oldest"], min(seen.busy, C.MOST_STREAMS)
            streams = [
                Work(
                    *(it.order, _KINDS[it.action], _STAGES[it.stage], it.lasted / SECOND, it.stream_handle),
                    *(it.unfinished, it.launch, it.collective, it.kernel, it.stack),
                )
                for it in map(form.entry, form.rows(block[start : start + kept * form.size]))
                if it.action in _KINDS and it.stage in _STAGES
            ]
            return Progress(seen.time, streams, seen.busy - kept, totals.allocated, totals.in_tensors)
        time.sleep(0.001)
    return None
