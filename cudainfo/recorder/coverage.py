"""Reads the counters that the checks keep in a record, and adds them up over processes."""

from __future__ import annotations

from typing import TypeVar

from cudainfo.model.checks import Coverage, GuardCoverage, NanCoverage, RunChecks
from cudainfo.recorder import layout
from cudainfo.recorder.layout import C
from cudainfo.recorder.structures import Entry

_Counters = TypeVar("_Counters", GuardCoverage, NanCoverage)
_STRUCTURES = {C.GUARD_CHECK: "GuardCoverage", C.NAN_CHECK: "NanCoverage"}


def nothing_covered(checks: RunChecks) -> Coverage:
    return Coverage(checks, 0, GuardCoverage() if checks.guard else None, NanCoverage() if checks.nan else None)


def counters_in(path: str) -> dict[int, Entry]:
    """By check. Raises SourceError."""
    blocks = layout.load_blocks(path)
    forms = {check: layout.form_of(name) for check, name in _STRUCTURES.items() if check in blocks}
    return {check: form.unpack_at(blocks[check].ljust(form.size, b"\0"), 0) for check, form in forms.items()}


def with_record(total: Coverage, path: str) -> Coverage:
    """Adds one process's counters. Raises SourceError."""
    counters = counters_in(path)
    guard, nan = _added(total.guard, counters.get(C.GUARD_CHECK)), _added(total.nan, counters.get(C.NAN_CHECK))
    return total._replace(processes=total.processes + bool(counters), guard=guard, nan=nan)


def combined(one: Coverage, other: Coverage) -> Coverage:
    """Of two runs with the same checks."""
    nans = {each.kind: each for each in one.other_nans}
    for each in other.other_nans:
        first = nans.get(each.kind, each._replace(launches=0))
        nans[each.kind] = first._replace(launches=first.launches + each.launches)
    guard, nan = _added(one.guard, other.guard), _added(one.nan, other.nan)
    return Coverage(one.checks, one.processes + other.processes, guard, nan, list(nans.values()))


def _added(before: _Counters | None, more: _Counters | Entry | None) -> _Counters | None:
    if before is None or more is None:
        return before
    return type(before)(*(getattr(before, name) + getattr(more, name) for name in before._fields))
