"""Starts nvdisasm on the code that crashed, from the dump's small tables alone.

It takes as long to start as the rest of a summary takes, so that rest is imported and run meanwhile.
"""

from __future__ import annotations

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.model import known
from cudainfo.model.exceptions import Code


def start_disassembly(gpu: Snapshot) -> None:
    """For the first fault, if it is plain which kernel had it. An assert has no PC, and an ended kernel no grid."""
    fault = None if gpu.is_live else next(iter(gpu.source.sm_faults()), None)
    if fault is None or not (fault.error_pc or fault.code == Code.ASSERT):
        return
    place = known(gpu.code.place(fault.device, fault.error_pc)) if fault.error_pc else None
    grids = (grid for grid in gpu.source.grids() if grid.device == fault.device)
    entries = {known(gpu.code.place(fault.device, grid.entry_pc or 0)) for grid in grids}
    kernels = [entry for entry in entries if entry and (place is None or entry.cubin is place.cubin)]
    if place and place.function.is_kernel:
        kernels = [place]
    if len(kernels) == 1:
        from cudainfo.cubin.program import prepare

        prepare(kernels[0].cubin, kernels[0].function, (place or kernels[0]).function)
