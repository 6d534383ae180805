"""Reads summaries that `--format json` wrote."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints, is_typeddict

from cudainfo.diagnosis.summary.schema import FORMAT, SUMMARY_KIND, Summary
from cudainfo.dump.files import opened, start_of
from cudainfo.errors import SourceError
from cudainfo.recorder import finding

SUFFIX = ".summary.json"
_LONGEST, _LOOKED_AT = 16 << 20, 1 << 16
_DOCUMENT = re.compile(r'\{\s*"')


def name_beside(dump: str) -> str:
    return finding.name_beside(dump, SUFFIX)


def names_beside(dump: str) -> list[str]:
    """Whoever compresses a folder of dumps compresses their summaries too."""
    return [name_beside(dump) + ending for ending in ("", ".gz", ".xz", ".zst")]


def save_beside(dump: str, summary: Summary) -> None:
    """The dump is of use without it, so a folder that cannot be written to is no error."""
    from cudainfo.support.files import PRIVATE, write_atomically

    with suppress(OSError):
        write_atomically(name_beside(dump), json.dumps(summary).encode() + b"\n", PRIVATE)


def read_beside(dump: str) -> Summary | None:
    """None if there is none, or if the dump may have been replaced since."""
    for path in names_beside(dump):
        with suppress(OSError, SourceError, ValueError):
            if os.path.getmtime(path) >= os.path.getmtime(dump):
                (summary,) = load(path, lambda _problem: None)
                if os.path.basename(name_beside(summary["dump"] or "")) == os.path.basename(name_beside(dump)):
                    return summary
    return None


def _text(data: bytes) -> str:
    return data.decode(json.detect_encoding(data), "replace")


def starts_as_json(start: bytes) -> bool:
    return _text(start).lstrip().startswith(("{", "["))


def has_summary(path: str) -> bool:
    start = start_of(path, _LOOKED_AT)
    # Tools that rewrite JSON reorder its keys.
    is_long_json = len(start) == _LOOKED_AT and starts_as_json(start)
    return f'"{SUMMARY_KIND}"' in _text(start_of(path, _LONGEST) if is_long_json else start)


def is_json(path: str) -> bool:
    start = start_of(path, 256)
    is_named_so = re.search(r"\.json(\.\w+)?$", path) and os.path.isfile(path)
    return not start.startswith(b"\x7fELF") and bool(is_named_so or starts_as_json(start) or has_summary(path))


def load(path: str, on_cut: Callable[[str], None]) -> list[Summary]:
    """There are several in the joined output of several processes. Damage spoils only those from there on."""
    found = []
    try:
        with opened(path) as file:
            text = _text(file.read())
    except Exception as error:  # Each decompressor has its own error class.
        why = getattr(error, "strerror", None) or error
        raise SourceError(f"{path} cannot be read ({why})", "check the path and its permissions") from None
    try:
        for document in _documents(text):
            found.append(document)
    except (ValueError, RecursionError):
        after = f" after its summary {len(found)}" if found else ""
        problem = f"{path} is not whole JSON{after}; save it again with `cudainfo summary --format json`."
        if not found:
            raise SourceError(problem) from None
        on_cut(problem)
    summaries = [document for document in found if document.get("kind") == SUMMARY_KIND]
    if not summaries:
        what = (
            "is JSON but no summary"
            if found or starts_as_json(text[:256].encode())
            else "holds no summary"
            if text
            else "is empty"
        )
        raise SourceError(f"{path} {what}", "save one with `cudainfo summary --format json`")
    for summary in summaries:
        if summary.get("format") != FORMAT:
            raise SourceError(f"{path} is a summary of another format than {FORMAT}", "read it with a newer cudainfo")
        if not _fits(summary, Summary) or not _has_its_calls(summary):
            raise SourceError(f"{path} is a damaged summary", "save it again with `cudainfo summary --format json`")
    return summaries


def _has_its_calls(summary: Summary) -> bool:
    found = summary.get("collectives")
    if found and not 0 <= (found["last_time"] or 0) < 1 << 64:
        return False
    return not found or all(
        _are_within(channel["latest"], 0, len(found["calls"]) - 1)
        and _are_within(channel["running"], channel["called"] - len(channel["latest"]) + 1, channel["called"])
        and len(channel["latest"]) <= channel["called"]
        for channel in found["channels"]
    )


def _are_within(numbers: list[int], least: int, most: int) -> bool:
    return not numbers or (least <= min(numbers) and max(numbers) <= most)


def _documents(text: str) -> Iterator[Any]:
    """Text around them is passed over: ssh's warnings, or the rank that `srun --label` puts first."""
    decoder, end = json.JSONDecoder(), 0
    while start := _DOCUMENT.search(text, end):
        document, end = decoder.raw_decode(text, start.start())
        yield document


@cache
def _shape(kind: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any] | None]:
    return get_origin(kind), get_args(kind), get_type_hints(kind) if is_typeddict(kind) else None


def _fits(value: Any, kind: Any) -> bool:
    """Later versions may add keys."""
    if type(value) is kind:
        return True
    origin, parts, fields = _shape(kind)
    if fields is not None:
        if not isinstance(value, dict) or not kind.__required_keys__ <= value.keys():
            return False
        return all(_fits(value[key], part) for key, part in fields.items() if key in value)
    if origin is UnionType or (origin and type(None) in parts):
        return type(value) in parts or any(_fits(value, part) for part in parts)
    if origin is list and parts == (int,):
        return isinstance(value, list) and set(map(type, value)) <= {int, bool}
    if origin is list:
        return isinstance(value, list) and all(_fits(item, parts[0]) for item in value)
    if origin is dict:
        return isinstance(value, dict) and all(_fits(item, parts[1]) for item in value.values())
    return isinstance(value, (int, float) if kind is float else kind)
