"""Shortens the lists of calls to NCCL in summaries' JSON before that is parsed.

Where sizes vary, such a list has thousands of entries that differ only in `elements`, and is nearly all of the file.
A quote within a JSON string is escaped, so none of these patterns can match inside one.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from itertools import count

_KEY, _FIRST, _END = b'"calls": ', b'[{"operation": ', b'], "channels": ['
_CALL = re.compile(rb'\{"operation": ("[^"]*"), "elements": (\d+),')


def with_call_tables(data: bytes) -> bytes:
    """Rewrites each list as the fields of a `CallTable`. One that is laid out otherwise, or damaged, stays as it is."""
    parts, done, view = list[bytes | memoryview](), 0, memoryview(data)
    while (start := data.find(_KEY + _FIRST, done)) >= 0 and (end := data.find(_END, start)) >= 0:
        start += len(_KEY)
        parts += view[done:start], _as_table(view[start + 1 : end]) or view[start : end + 1]
        done = end + 1
    return b"".join([*parts, view[done:]])


def _as_table(calls: memoryview) -> bytes | None:
    before, *parts = _CALL.split(calls)
    if before:
        return None
    parts[-1] += b", "
    numbers = defaultdict[tuple[bytes, bytes], bytes](map(b"%d".__mod__, count()).__next__)
    kind_of = b",".join(map(numbers.__getitem__, zip(parts[::3], parts[2::3], strict=True)))
    kinds = [(b'{"operation": %s, "elements": 0,%s' % kind).removesuffix(b", ") for kind in numbers]
    try:
        for kind in kinds:
            json.loads(kind)
    except (ValueError, RecursionError):
        return None
    return b'{"kinds": [%s], "kind_of": [%s], "elements": [%s]}' % (b",".join(kinds), kind_of, b",".join(parts[1::3]))
