"""Decides which failed calls matter. No hook can see whether a program has looked at a status."""

from __future__ import annotations

from cudainfo.analysis.host.libraries import PYTORCH_ALLOCATOR, calling_library
from cudainfo.model.failed_calls import FailedCall, RefusedAllocation
from cudainfo.model.recorded import Record

_NOT_ITS_OWN = {3, 4, 214, 220, 226, 700, 702, 709, 710, *range(714, 720), 721, 901}
"""The statuses of every call after a fault, in a capture that is spoilt already, or with no driver running."""


def failed_calls(record: Record) -> list[FailedCall]:
    """The latest comes first."""
    return sorted((each for each in record.failures if each.status not in _NOT_ITS_OWN), key=lambda each: -each.time)


def is_of_pytorch(call: FailedCall) -> bool:
    return isinstance(call.what, RefusedAllocation) and call.what.in_tensors is not None


def library_of(record: Record, call: FailedCall) -> str | None:
    return PYTORCH_ALLOCATOR if is_of_pytorch(call) else calling_library(record, call.stack, call.native_stack)


def unsurvived(record: Record, only_unchecked: bool = False) -> list[FailedCall]:
    """A library looks at the status, so its failure counts only as the process's last act, and is no unchecked one.

    The program's own counts unless it was tried again. With no stack to tell them apart, a call is taken as checked.
    """
    calls = failed_calls(record)

    def matters(call: FailedCall) -> bool:
        if call.native_stack and not library_of(record, call):
            return True
        return not only_unchecked and call is calls[0] and not call.has_later_launch

    return [call for call in calls if not (call.is_repeated or call.is_replaced) and matters(call)]
