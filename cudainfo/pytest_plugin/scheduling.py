"""Has each of xdist's schedulers go on rightly after a crash."""

from __future__ import annotations

from contextlib import suppress
from typing import Any


def keep_new_workers_busy(scheduler: Any) -> None:
    """A worker begins a test only once it knows the next. Older schedulers by scope may give a new one just one."""
    if hasattr(scheduler, "assigned_work"):
        schedule = scheduler.schedule

        def schedule_twice() -> None:
            is_for_new_worker = scheduler.collection is not None
            schedule()
            if is_for_new_worker:
                schedule()

        scheduler.schedule = schedule_twice


def take_crashed_test(scheduler: Any, node: Any) -> str | None:
    """The schedulers by scope, file and group would give it to the next worker, and so on for ever.

    Under those, this returns the test that the node was in, and leaves it no work. Others do that themselves.
    """
    units: dict[str, dict[str, bool]] = getattr(scheduler, "assigned_work", {}).get(node, {})
    crashed = next((name for unit in units.values() for name, is_done in unit.items() if not is_done), None)
    for scope, unit in units.items():
        if crashed in unit:
            unit[crashed] = True
        if not all(unit.values()):
            scheduler.workqueue[scope] = unit
    units.clear()
    return crashed


def run_again(scheduler: Any, name: str) -> bool:
    """Returns whether the scheduler can."""
    if hasattr(scheduler, "assigned_work"):
        scheduler.workqueue.setdefault(scheduler._split_scope(name), {})[name] = False
        return True
    with suppress(NotImplementedError):
        scheduler.mark_test_pending(name)
        return True
    return False
