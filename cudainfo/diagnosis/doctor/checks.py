"""The results of checks: a component that was looked for, or a feature that is unavailable."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from cudainfo.errors import CudainfoError, Unavailable

FORMAT = 1


class Found(NamedTuple):
    name: str
    value: str | None
    """None if the component was not found."""


class Lost(NamedTuple):
    feature: str
    reason: str
    fix: str | None
    """None if the user cannot fix it."""

    @classmethod
    def because(cls, feature: str, why: Unavailable | CudainfoError) -> Lost:
        return cls(feature, why.cause, why.remedy)


Checks = Iterable[Found | Lost]


def as_data(checks: Checks) -> dict[str, Any]:
    results = list(dict.fromkeys(checks))
    return {
        "kind": "doctor",
        "format": FORMAT,
        "found": dict(each for each in results if isinstance(each, Found)),
        "unavailable": [each._asdict() for each in results if isinstance(each, Lost)],
    }
