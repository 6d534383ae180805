"""Relates a process's calls to NCCL with the kernels on its GPU."""

from __future__ import annotations

from bisect import bisect_left

from cudainfo.analysis.recorded import Recorded
from cudainfo.analysis.state import GpuState
from cudainfo.cubin.names import is_collective_kernel
from cudainfo.model import Unavailable
from cudainfo.model.collectives import Collective
from cudainfo.model.recorded import Action


def on_gpu(gpu: GpuState, recorded: Recorded) -> dict[Collective, bool]:
    """The calls that a resident kernel may be carrying out, each with whether that is proved."""
    calls = [call for call in recorded.collectives if not call.is_captured]
    marks = [call.last_launch for call in calls]
    found: dict[Collective, bool] = {}
    for grid in gpu.grids:
        kernel = gpu.kernel(grid)
        if not grid.blocks or isinstance(kernel, Unavailable) or not is_collective_kernel(kernel.function.name):
            continue
        _, launches, is_likely = recorded.queues.launches_of(grid)
        for launch in launches:
            # NCCL launches at the end of a call, or of a group of calls.
            end = bisect_left(marks, launch.number) if launch.action is Action.KERNEL else 0
            group = calls[bisect_left(marks, marks[end - 1]) : end] if end else []
            in_stream = [call for call in group if (call.stream_handle or launch.stream_handle) == launch.stream_handle]
            for call in in_stream or group:
                found[call] = found.get(call) or (len(launches) == 1 == len(in_stream or group) and not is_likely)
    return found
