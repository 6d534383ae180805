"""Caches results for as long as the object that they describe lives."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

_F = TypeVar("_F", bound=Callable[..., Any])


def cached_on_self(function: _F) -> _F:
    """Keeps the results on the first argument. `functools.cache` would refer to it, and so keep its dump mapped."""
    name = f"{function.__qualname__} results"

    @wraps(function)
    def cached(owner: object, *arguments: object) -> object:
        try:
            return owner.__dict__[name][arguments]
        except KeyError:
            pass
        result = owner.__dict__.setdefault(name, {})[arguments] = function(owner, *arguments)
        return result

    return cast(_F, cached)
