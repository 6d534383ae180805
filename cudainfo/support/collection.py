"""Pauses Python's collector of reference cycles."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collecting(is_wanted: bool) -> Iterator[None]:
    """Work that makes many objects and keeps them is faster without the collector, which walks them all repeatedly."""
    was_collecting = gc.isenabled()
    if not is_wanted:
        gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()
