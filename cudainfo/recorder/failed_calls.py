"""Reads the calls that failed. Each is a resource, which points to its details among the names."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping

from cudainfo.model.failed_calls import DeviceLimits, FailedCall, KernelNeeds, RefusedAllocation, RefusedLaunch
from cudainfo.recorder.layout import C, form_of
from cudainfo.recorder.structures import Entry

MEMORY_TYPES = {C.DEVICE_MEMORY: "Device", C.HOST_MEMORY: "Host", C.MANAGED_MEMORY: "Managed"}


def read_failures(
    resources: Iterable[Entry], names: bytes, name_at: Callable[[int], str | None], kernels: Mapping[int, str | None]
) -> Iterator[FailedCall]:
    form = form_of("Failure")
    for resource in resources:
        if (offset := resource.values[0]) + form.size <= len(names):
            it = form.unpack_at(names, offset)
            yield FailedCall(
                RefusedAllocation(MEMORY_TYPES[it.kind], it.size, it.in_tensors if it.is_of_pytorch else None)
                if it.kind in MEMORY_TYPES
                else _launch(it, kernels.get(it.kernel)),
                name_at(resource.made_by),
                it.status,
                it.times,
                it.time,
                resource.context or None,
                resource.made_from,
                it.native_stack,
                it.free,
                it.total,
                bool(it.has_later_launch),
                bool(it.retried & (C.FROM_SAME_STACK | C.OF_SAME_KERNEL)),
                bool(it.retried & C.FOR_SAME_VARIABLE),
            )


def _launch(it: Entry, kernel: str | None) -> RefusedLaunch:
    sizes = it.static_shared, it.local, it.registers, it.most_dynamic
    needs = KernelNeeds(it.kernel_threads, *sizes, it.required_cluster, bool(it.allows_large_cluster))
    limits = DeviceLimits(it.most_threads, it.most_block, it.most_grid, it.most_registers, it.sms, it.most_shared)
    return RefusedLaunch(
        kernel,
        it.grid,
        it.block,
        it.cluster if any(it.cluster) else None,
        it.shared,
        needs if needs.most_threads else None,
        limits if limits.threads else None,
        it.blocks_per_sm,
    )
