"""Explains a call through a pointer that led outside all code."""

from __future__ import annotations

from cudainfo.analysis.arguments import arguments
from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.calls import Calls
from cudainfo.diagnosis.crash.causes import host_pointer, of_pointer
from cudainfo.model import known
from cudainfo.model.exceptions import OUTSIDE_CODE
from cudainfo.model.summary.faults import Cause, CauseKind
from cudainfo.sass.instruction import INSTRUCTION_SIZE, Op


def bad_call(gpu: Snapshot, warp: ResidentWarp, lane: int, code: int) -> tuple[list[int], Cause] | None:
    """For a warp that is outside all code: its stack, if it starts with a call through a register, and the cause."""
    raw, kernel = warp.raw, known(gpu.kernel(warp.block.grid))
    if code not in OUTSIDE_CODE or kernel is None or raw.error_pc is None or gpu.code.contains(raw.error_pc):
        return None
    # A call within a section keeps its return address as an offset.
    returns = [
        at + kernel.pc if at < kernel.function.size else at for at in gpu.source.return_addresses(raw, lane) or ()
    ]
    pcs = [at - INSTRUCTION_SIZE for at in returns]
    if not pcs:
        return None
    place, cfg = known(gpu.code.place(raw.device, pcs[0])), known(gpu.code.cfg(raw.device, pcs[0]))
    if place is None or cfg is None:
        return None
    call = cfg.at(pcs[0])
    if call.op is not Op.CALL or call.form != 1 or Calls(place.cubin).named(place.function, cfg, pcs[0]):
        return None
    start = pcs[0] + INSTRUCTION_SIZE + call.branch_distance if call.opcode.name == "CALL.REL" else 0
    target = (raw.error_pc - start) % (1 << 64)
    passed = known(arguments(gpu, warp.block.grid, False)) or ()
    argument = next((each for each in passed if each.value == target and each.size == 8), None)
    cause = of_pointer(gpu, target, argument) or host_pointer(gpu, target, argument)
    cause = cause or Cause(CauseKind.BAD_CALL, target, argument and argument.summarised)
    return pcs, cause._replace(is_call=True)
