"""Finds the processes in a worker's folder that a fault or a check has stopped."""

from __future__ import annotations

import os
from contextlib import suppress

from cudainfo.diagnosis.notes import DUMP_SUFFIX, stem
from cudainfo.errors import SourceError
from cudainfo.recorder.finding import SUFFIX as RECORD_SUFFIX


def names_in(folder: str) -> list[str]:
    """A test may have removed the folder."""
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def new_findings(folder: str, seen: set[str], has_hung: bool = False) -> list[str]:
    """Returns each one's dump, or else its record. Adds what it has looked at to `seen`."""
    paths = [os.path.join(folder, name) for name in names_in(folder)]
    files = {path.removesuffix(RECORD_SUFFIX): path for path in paths if path.endswith(RECORD_SUFFIX)}
    files |= {stem(path): path for path in paths if path.endswith((DUMP_SUFFIX, f"{DUMP_SUFFIX}.gz"))}
    new = [path for path in files.values() if path not in seen]
    seen.update(new)
    return [path for path in new if _was_stopped(path, has_hung)]


def _was_stopped(path: str, has_hung: bool) -> bool:
    # Most workers never get here, and are spared these imports.
    if not path.endswith(RECORD_SUFFIX):
        from cudainfo.diagnosis.summary.findings import is_without_fault

        return has_hung or not is_without_fault(path)
    from cudainfo.recorder.reading import read_record

    with suppress(SourceError):
        record = read_record(path, with_tensors=False)
        return bool(record.dump_began or record.slack_writes)
    return False
