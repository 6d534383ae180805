"""Explains the fault of a bulk tensor copy, by its coordinates and its tensor map."""

from __future__ import annotations

from cudainfo.analysis.arguments import Argument, passed, tensor_maps
from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.launch_constants import PARAMETERS_ADDRESS
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.tensor_maps import SIZE, TensorMap, tensor_map
from cudainfo.diagnosis.crash.causes import of_pointer
from cudainfo.diagnosis.crash.replays import Replayer, Subject
from cudainfo.model import known
from cudainfo.model.summary.faults import Cause, CauseKind, Fault, TensorCopy
from cudainfo.sass.statements import NoRule, address, following

_FIRST_COORDINATE = {"UTMALDG": 2, "UTMASTG": 1, "UTMAREDG": 1}
"""After the shared address and, for a load, the mbarrier's."""
COPY_ALIGNMENT = 16


def explain_copy(gpu: Snapshot, fault: Fault, replayer: Replayer, warp: ResidentWarp, pc: int) -> Fault | None:
    """None for another instruction. Only what the replay proves is filled in."""
    statement = replayer.program.statement(pc)
    if statement.name not in _FIRST_COORDINATE or "IM2COL" in statement.modifiers:
        return None
    try:
        block, rank = statement.operands[0].strip("[]"), int(statement.modifiers[0].removesuffix("D"))
        watched = [following(block, _FIRST_COORDINATE[statement.name] + axis) for axis in range(rank)]
        run = replayer.run(Subject.of(warp), pc, [*watched, address(statement.operands[1], is_wide=True)])
    except (NoRule, ValueError, IndexError):
        return None
    uses = [use for lane in range(32) for use in run.uses(lane) or ()]
    # Of several copies by one instruction, the latest is the one that the fault stopped.
    last = [use for use in uses if use.visit == max(other.visit for other in uses) and not use.assumptions]
    *coordinates, pointer = last[0].numbers if last and run.has_agreed else (None,) * (rank + 1)
    maps, layout = tensor_maps(gpu, warp.block.grid), known(passed(gpu, warp.block.grid))
    argument = next((each for each in maps if pointer == PARAMETERS_ADDRESS + each.offset), None)
    in_memory = gpu.source.global_memory(pointer, SIZE) if pointer and not argument else b""
    data = layout[1][argument.offset :][:SIZE] if argument and layout else in_memory
    signed = [None if number is None else number - (number >> 31 << 32) for number in coordinates]
    found = tensor_map(data) if len(data) == SIZE else None
    return fault._replace(
        threads=[warp.thread_idx(use.lane) or warp.raw.thread_idx for use in last] or fault.threads,
        tensor_copy=TensorCopy(signed, found.base, found.dimensions, found.element_size)
        if found
        else TensorCopy(signed),
        arguments=[argument.summarised] if argument else [],
        cause=found and _cause(gpu, found, signed[0], argument),
    )


def _cause(gpu: Snapshot, found: TensorMap, first: int | None, argument: Argument | None) -> Cause | None:
    """`first` is the first coordinate. `argument` is the map's first word, if the map is an argument."""
    if first is not None and found.element_size and first * found.element_size % COPY_ALIGNMENT:
        return Cause(CauseKind.MISALIGNED, None, argument and argument.summarised, size=COPY_ALIGNMENT)
    return None if gpu.addresses.holder(found.base) else of_pointer(gpu, found.base, argument)
