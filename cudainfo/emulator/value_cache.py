"""Computes each value once, since the warps and blocks of a launch mostly repeat each other's arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from cudainfo.sass.values import Rule, Value, apply


class ValueCache:
    """Values with the same numbers and origins are one object, so none can be traced or solved for."""

    def __init__(self) -> None:
        values: dict[tuple[Any, int], Value] = {}

        # These do not refer to `self`, since the collector of cycles would take long to free all values.
        def intern(value: Value) -> Value:
            lanes = value.lanes
            return values.setdefault((tuple(lanes) if type(lanes) is list else lanes, value.origins), value)

        @cache
        def function(rule: Rule) -> Callable[..., Value]:
            """Gives the function that applies a rule, and remembers its results."""
            return cache(lambda *inputs: intern(apply(rule, inputs)))

        self.intern, self.function = intern, function

    def apply(self, rule: Rule, inputs: Sequence[Value]) -> Value:
        return self.function(rule)(*inputs)
