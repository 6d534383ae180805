"""Reads summaries that `--format json` wrote."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator
from functools import cache
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints, is_typeddict

from cudainfo.diagnosis.summary.schema import FORMAT, SUMMARY_KIND, Summary
from cudainfo.errors import SourceError


def is_json(path: str) -> bool:
    """A pipe is not looked into, since that would use its start up."""
    try:
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(256).lstrip().startswith(b"{")
    except OSError:
        pass
    return False


def load(path: str, on_cut: Callable[[str], None]) -> list[Summary]:
    """There are several in the joined output of several processes. Damage spoils only those from there on."""
    found = []
    try:
        with open(path, encoding="utf-8") as file:
            for document in _documents(file.read()):
                found.append(document)
    except OSError as error:
        raise SourceError(f"{path} cannot be read ({error.strerror})", "check the path and its permissions") from None
    except (ValueError, RecursionError):
        after = f" after its summary {len(found)}" if found else ""
        problem = f"{path} is not whole JSON{after}; save it again with `cudainfo summary --format json`."
        if not found:
            raise SourceError(problem) from None
        on_cut(problem)
    for summary in found:
        if not isinstance(summary, dict) or summary.get("kind") != SUMMARY_KIND:
            raise SourceError(f"{path} is JSON but no summary", "save one with `cudainfo summary --format json`")
        if summary.get("format") != FORMAT:
            raise SourceError(f"{path} is a summary of another format than {FORMAT}", "read it with a newer cudainfo")
        if not _fits(summary, Summary):
            raise SourceError(f"{path} is a damaged summary", "save it again with `cudainfo summary --format json`")
    return found


def _documents(text: str) -> Iterator[Any]:
    decoder = json.JSONDecoder()
    while text := text.lstrip():
        document, end = decoder.raw_decode(text)
        yield document
        text = text[end:]


_fields = cache(get_type_hints)


def _fits(value: Any, kind: Any) -> bool:
    """Later versions may add keys."""
    origin, parts = get_origin(kind), get_args(kind)
    if is_typeddict(kind):
        if not isinstance(value, dict) or not kind.__required_keys__ <= value.keys():
            return False
        return all(_fits(value[key], part) for key, part in _fields(kind).items() if key in value)
    if origin is UnionType or (origin and type(None) in parts):
        return any(_fits(value, part) for part in parts)
    if origin is list:
        return isinstance(value, list) and all(_fits(item, parts[0]) for item in value)
    if origin is dict:
        return isinstance(value, dict) and all(_fits(item, parts[1]) for item in value.values())
    return isinstance(value, (int, float) if kind is float else kind)
