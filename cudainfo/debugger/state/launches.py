"""Reads the registers and shared memory that a grid was given, through cuda-gdb."""

from __future__ import annotations

import gdb

from cudainfo.model import LaunchResources, Unavailable, Warp, needs_driver

_NOT_TOLD = needs_driver(570, "do not tell cuda-gdb a launch's registers and shared memory")


def read_launch_resources(warp: Warp) -> LaunchResources:
    """The warp must be one of this stop's, whose grid_id has therefore been read. Costs one call into the driver."""
    try:
        theirs = gdb.cuda.warp(*warp.slot_id)
        registers, shared_memory = theirs.registers_allocated, theirs.shared_memory_size
    except (gdb.error, AttributeError) as error:
        failed = Unavailable(f"cuda-gdb cannot read a warp's registers and shared memory ({error})")
        return LaunchResources(None, failed, failed)
    # Where the driver lacks the call, cuda-gdb answers with zeros. Every warp has registers.
    return LaunchResources(None, registers, shared_memory) if registers else LaunchResources(None, _NOT_TOLD, _NOT_TOLD)
