"""Faults whose bad value is no ordinary address: a call through a pointer, and a bulk tensor copy."""

from __future__ import annotations

from typing import NamedTuple

from cudainfo.analysis.arguments import Argument, arguments, passed, tensor_maps
from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.launch_constants import PARAMETERS_ADDRESS
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.calls import Calls
from cudainfo.cubin.tensor_maps import SIZE, TensorMap, tensor_map
from cudainfo.diagnosis.crash.causes import Cause, CauseKind, of_pointer
from cudainfo.diagnosis.crash.replays import Replayer, Subject
from cudainfo.model import known
from cudainfo.model.exceptions import OUTSIDE_CODE
from cudainfo.sass.instruction import INSTRUCTION_SIZE, Op
from cudainfo.sass.statements import NoRule, address, following

_FIRST_COORDINATE = {"UTMALDG": 2, "UTMASTG": 1, "UTMAREDG": 1}
"""After the shared address and, for a load, the mbarrier's."""
COPY_ALIGNMENT = 16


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
    argument = next(
        (
            each
            for each in known(arguments(gpu, warp.block.grid, False)) or ()
            if each.value == target and each.size == 8
        ),
        None,
    )
    cause = of_pointer(gpu, target, argument) or Cause(CauseKind.BAD_CALL, target, argument)
    return pcs, cause


class TensorCopy(NamedTuple):
    lanes: list[int]
    coordinates: list[int | None]
    map: TensorMap | None
    argument: Argument | None
    """The map's first word, if the map is an argument."""


def tensor_copy(gpu: Snapshot, replayer: Replayer, warp: ResidentWarp, pc: int) -> TensorCopy | None:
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
    return TensorCopy([use.lane for use in last], signed, tensor_map(data) if len(data) == SIZE else None, argument)


def cause_of_copy(gpu: Snapshot, copy: TensorCopy) -> Cause | None:
    if copy.map is None:
        return None
    first, size = copy.coordinates[0], copy.map.element_size
    if first is not None and size and first * size % COPY_ALIGNMENT:
        return Cause(CauseKind.MISALIGNED, None, copy.argument, size=COPY_ALIGNMENT)
    return (
        None
        if isinstance(gpu.addresses.holder(copy.map.base), tuple)
        else of_pointer(gpu, copy.map.base, copy.argument)
    )
