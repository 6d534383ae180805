"""Finds the limits that a refused launch broke."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from cudainfo.model.failed_calls import DeviceLimits, KernelNeeds, RefusedLaunch
from cudainfo.model.summary.failures import BrokenLimit, Limit

_AXES = "xyz"
_PORTABLE_CLUSTER, _LARGEST_CLUSTER = 8, 16
_REGISTER_UNIT, _THREAD_UNIT = 8, 128
"""A thread gets its registers in eights, and each of an SM's four partitions holds whole warps."""


def broken_limits(launch: RefusedLaunch) -> Iterator[BrokenLimit]:
    if launch.limits is None:
        return
    yield from _of_shape(launch, launch.limits)
    if launch.needs:
        yield from _of_kernel(launch, launch.needs, launch.limits)
        yield from _of_cluster(launch, launch.needs)
    if 0 < (resident := launch.blocks_per_sm * launch.limits.sms) < prod(launch.grid):
        yield BrokenLimit(Limit.COOPERATIVE_BLOCKS, prod(launch.grid), resident)


def _of_shape(launch: RefusedLaunch, limits: DeviceLimits) -> Iterator[BrokenLimit]:
    if 0 in (*launch.grid, *launch.block):
        yield BrokenLimit(Limit.EMPTY, 0, 1)
    yield from _over(Limit.GRID_DIMENSION, launch.grid, limits.grid)
    if prod(launch.block) > limits.threads:
        yield BrokenLimit(Limit.THREADS, prod(launch.block), limits.threads)
    else:
        yield from _over(Limit.BLOCK_DIMENSION, launch.block, limits.block)


def _over(limit: Limit, asked: tuple[int, ...], allowed: tuple[int, ...]) -> list[BrokenLimit]:
    return [BrokenLimit(limit, *each) for each in zip(asked, allowed, _AXES, strict=True) if each[0] > each[1]]


def _of_kernel(launch: RefusedLaunch, needs: KernelNeeds, limits: DeviceLimits) -> Iterator[BrokenLimit]:
    if needs.most_threads < (threads := prod(launch.block)) and needs.most_threads < limits.threads:
        registers = _rounded(needs.registers, _REGISTER_UNIT) * _rounded(threads, _THREAD_UNIT)
        if registers > limits.registers:
            yield BrokenLimit(Limit.REGISTERS, registers, limits.registers)
        else:
            yield BrokenLimit(Limit.LAUNCH_BOUNDS, threads, needs.most_threads)
    if (shared := launch.shared + needs.static_shared) > limits.shared:
        yield BrokenLimit(Limit.SHARED_MEMORY, shared, limits.shared)
    elif launch.shared > needs.most_dynamic_shared:
        yield BrokenLimit(Limit.SHARED_MEMORY_OPT_IN, launch.shared, needs.most_dynamic_shared)


def _of_cluster(launch: RefusedLaunch, needs: KernelNeeds) -> Iterator[BrokenLimit]:
    cluster = launch.cluster or needs.required_cluster
    for axis, size, required, blocks in zip(_AXES, cluster, needs.required_cluster, launch.grid, strict=True):
        if required not in (0, size):
            yield BrokenLimit(Limit.REQUIRED_CLUSTER, size, required, axis)
        elif size and blocks % size:
            yield BrokenLimit(Limit.CLUSTER_DIVIDES_GRID, blocks, size, axis)
    if prod(cluster) > (most := _LARGEST_CLUSTER if needs.allows_large_cluster else _PORTABLE_CLUSTER):
        yield BrokenLimit(Limit.CLUSTER_SIZE, prod(cluster), most)


def _rounded(number: int, unit: int) -> int:
    return -(-number // unit) * unit
