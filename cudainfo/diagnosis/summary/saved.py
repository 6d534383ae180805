"""Reads summaries that `--format json` wrote."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from cudainfo.diagnosis.summary.call_lists import with_call_tables
from cudainfo.diagnosis.summary.earlier import upgrade
from cudainfo.dump.files import opened, start_of
from cudainfo.errors import SourceError
from cudainfo.model.summary import FORMAT, SUMMARY_KIND, Summary
from cudainfo.support import beside
from cudainfo.support.codec import Mismatch, decode

SUFFIX = ".summary.json"
_LONGEST, _LOOKED_AT = 16 << 20, 1 << 16
_LINES_AT_ONCE = 4 << 20
"""Bytes, and the rest of the last line."""
_DOCUMENT = re.compile(r'\{\s*"')


def name_beside(dump: str) -> str:
    return beside.name_beside(dump, SUFFIX)


def names_beside(dump: str) -> list[str]:
    """Whoever compresses a folder of dumps compresses their summaries too."""
    name = name_beside(dump)
    return [name + ending for ending in ("", ".gz", ".xz", ".zst")]


def save_beside(dump: str, document: object) -> None:
    """The dump is of use without it, so a folder that cannot be written to is no error."""
    from cudainfo.support.files import PRIVATE, write_atomically

    with suppress(OSError):
        write_atomically(name_beside(dump), json.dumps(document).encode() + b"\n", PRIVATE)


def read_beside(dump: str) -> Summary | None:
    """None if there is none, or if the dump may have been replaced since."""
    for path in names_beside(dump):
        with suppress(OSError, SourceError, ValueError):
            if os.path.getmtime(path) >= os.path.getmtime(dump):
                (summary,) = load(path, lambda _problem: None)
                if os.path.basename(name_beside(summary.dump or "")) == os.path.basename(name_beside(dump)):
                    return summary
    return None


def _text(data: bytes) -> str:
    return data.decode(json.detect_encoding(data), "replace")


def starts_as_json(start: bytes) -> bool:
    return _text(start).lstrip().startswith(("{", "["))


def has_summary(path: str) -> bool:
    start, mark = start_of(path, _LOOKED_AT), f'"{SUMMARY_KIND}"'
    if mark in _text(start):
        return True
    # Tools that rewrite JSON reorder its keys.
    return len(start) == _LOOKED_AT and starts_as_json(start) and mark in _text(start_of(path, _LONGEST))


def is_json(path: str) -> bool:
    start = start_of(path, 256)
    is_named_so = re.search(r"\.json(\.\w+)?$", path) and os.path.isfile(path)
    return not start.startswith(b"\x7fELF") and bool(is_named_so or starts_as_json(start) or has_summary(path))


def load(path: str, on_cut: Callable[[str], None], with_waits: bool = True, skip: int = 0) -> Iterator[Summary]:
    """There are several in the joined output of several processes. Damage spoils only those from there on."""
    for each in islice(_stored(path, on_cut), skip, None):
        yield _decoded(each if with_waits else each | {"waits": [], "deadlocks": []}, path)


def _stored(path: str, on_cut: Callable[[str], None]) -> Iterator[dict[str, Any]]:
    """Parses one summary at a time, since a file may have a whole job's."""
    try:
        with opened(path) as file:
            lines = iter(lambda: file.read(_LINES_AT_ONCE) + file.readline(), b"")
            text = _text(b"".join(map(with_call_tables, lines)))
    except Exception as error:  # Each decompressor has its own error class.
        why = getattr(error, "strerror", None) or error
        raise SourceError(f"{path} cannot be read ({why})", "check the path and its permissions") from None
    count, has_summaries = 0, False
    try:
        for document in _documents(text):
            count += 1
            if document.get("kind") == SUMMARY_KIND:
                has_summaries = True
                yield document
    except (ValueError, RecursionError):
        after = f" after its summary {count}" if count else ""
        problem = f"{path} is not whole JSON{after}; save it again with `cudainfo summary --format json`."
        if not count:
            raise SourceError(problem) from None
        on_cut(problem)
    if not has_summaries:
        is_json = count or starts_as_json(text[:256].encode())
        what = "is JSON but no summary" if is_json else "holds no summary" if text else "is empty"
        raise SourceError(f"{path} {what}", "save one with `cudainfo summary --format json`")


def _decoded(document: dict[str, Any], path: str) -> Summary:
    if isinstance(form := document.get("format"), int) and form != FORMAT:
        raise SourceError(f"{path} is a summary of another format than {FORMAT}", "read it with a newer cudainfo")
    try:
        if form != FORMAT:
            raise Mismatch("is not a whole number", "format")
        upgrade(document)
        return decode(Summary, document)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        why = f" ({error})" if isinstance(error, Mismatch) else ""
        remedy = "save it again with `cudainfo summary --format json`, or if a newer cudainfo wrote it, use that"
        raise SourceError(f"{path} is a damaged summary{why}", remedy) from None


def _documents(text: str) -> Iterator[Any]:
    """Text around them is passed over: ssh's warnings, or the rank that `srun --label` puts first."""
    decoder, end = json.JSONDecoder(), 0
    while start := _DOCUMENT.search(text, end):
        document, end = decoder.raw_decode(text, start.start())
        yield document
