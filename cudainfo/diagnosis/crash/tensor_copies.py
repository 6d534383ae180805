"""Explains the fault of a bulk tensor copy, by its coordinates and its tensor map."""

from __future__ import annotations

from collections.abc import Sequence

from cudainfo.analysis.arguments import Argument, passed
from cudainfo.analysis.hierarchy import ResidentGrid, ResidentWarp
from cudainfo.analysis.launch_constants import PARAMETERS_ADDRESS
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.program import Program, register_bit
from cudainfo.cubin.tensor_maps import SIZE, TensorMap, tensor_map
from cudainfo.diagnosis.crash import causes
from cudainfo.diagnosis.crash.replays import Replayer, Subject
from cudainfo.emulator.replay import Use
from cudainfo.model import WARP_SIZE, Address, known
from cudainfo.model.assumptions import Assumption
from cudainfo.model.exceptions import UNMAPPED
from cudainfo.model.summary.faults import Cause, CauseKind, Fault, TensorCopy
from cudainfo.sass.cfg import reachable
from cudainfo.sass.statements import Expression, NoRule, address, following
from cudainfo.sass.values import FROM_MEMORY
from cudainfo.support.caching import cached_on_self

_FIRST_COORDINATE = {"UTMALDG": 2, "UTMASTG": 1, "UTMAREDG": 1}
"""After the shared address and, for a load, the mbarrier's."""
COPY_ALIGNMENT = 16


def explain_copy(
    gpu: Snapshot, fault: Fault, code: int, replayer: Replayer, warp: ResidentWarp, pc: int
) -> Fault | None:
    """Returns None for another instruction. What no replay proves is taken from the registers, as likely."""
    statement = replayer.program.statement(pc)
    if statement.name not in _FIRST_COORDINATE or "IM2COL" in statement.modifiers:
        return None
    try:
        block, rank = statement.operands[0].strip("[]"), int(statement.modifiers[0].removesuffix("D"))
        registers = [following(block, _FIRST_COORDINATE[statement.name] + axis) for axis in range(rank)]
        map_address = address(statement.operands[1], is_wide=True)
    except (NoRule, ValueError, IndexError):
        return None
    uses = _latest_uses(replayer, warp, pc, [*registers, map_address])
    proved = uses[0].numbers if uses else (None,) * (rank + 1)
    named = zip(registers, proved, strict=False)
    likely = [_kept(gpu, replayer, warp, pc, name) if number is None else number for name, number in named]
    pointer = proved[-1] or _first_map(replayer, pc, warp.index)
    assumptions = [] if (*likely, pointer) == proved else [Assumption.LATEST_COPY]
    coordinates = [None if number is None else number - (number >> 31 << 32) for number in likely]
    threads = [warp.thread_idx(use.lane) or warp.raw.thread_idx for use in uses]
    fault = fault._replace(threads=threads or fault.threads)
    if pointer is None or (located := _map_at(gpu, warp.block.grid, pointer)) is None:
        return fault._replace(tensor_copy=TensorCopy(coordinates, assumptions=assumptions))
    found, argument = located
    cause = _cause(gpu, fault.device, code, found, coordinates, argument)
    return fault._replace(
        tensor_copy=TensorCopy(
            coordinates, found.base, found.dimensions, found.element_size, found.strides, found.extent, assumptions
        ),
        arguments=[argument.summarised] if argument else [],
        cause=cause and causes.assuming(cause, *assumptions),
    )


def _latest_uses(replayer: Replayer, warp: ResidentWarp, pc: int, watched: Sequence[Expression]) -> list[Use]:
    """Of several copies by one instruction, the latest is the one that the fault stopped."""
    if replayer.budget.steps <= 0 or not (run := replayer.run(Subject.of(warp), pc, watched)).has_agreed:
        return []
    uses = [use for lane in range(WARP_SIZE) for use in run.uses(lane) or ()]
    latest = max((use.visit for use in uses), default=None)
    return [use for use in uses if use.visit == latest and not use.assumptions]


@cached_on_self
def _first_map(replayer: Replayer, pc: int, warp_index: int) -> int | None:
    """Returns the map of the instruction's first copy in a block, if it is among the arguments."""
    watched = address(replayer.program.statement(pc).operands[1], is_wide=True)
    found = replayer.first_value(Subject(replayer.grid.blocks[0].idx, warp_index), pc, watched)
    return found[0] if found and found[0] >= PARAMETERS_ADDRESS and not found[1] & FROM_MEMORY else None


def _kept(gpu: Snapshot, replayer: Replayer, warp: ResidentWarp, pc: int, register: str) -> int | None:
    """Reads a coordinate's register, if the warp stands where it can hold the last copy's or the next one's."""
    if warp.raw.pc not in _holding(replayer.program, pc, register):
        return None
    return gpu.source.uniform_register(warp.raw, int(register.removeprefix("UR")))


@cached_on_self
def _holding(program: Program, pc: int, register: str) -> set[int]:
    """Returns the PCs that a path joins with the copy, or an unrolled one like it, without replacing the register."""
    cfg, bit, operands = program.cfg(pc), register_bit(register), program.text[pc].partition("[")[2]
    copies = [at for at in cfg.pcs if "UTMA" in (text := program.text.get(at, "")) and text.endswith(operands)]

    def keeps(at: int) -> bool:
        return at in program.text and not program.written(at) & bit

    def keeps_or_advances(at: int) -> bool:
        return keeps(at) or (at in program.text and program.statement(at).operands[:2] == (register, register))

    after = {at for copy in copies for at in reachable(copy, cfg.successors, keeps)}
    before = {at for copy in copies for at in reachable(copy, cfg.predecessors, keeps_or_advances)}
    return {*copies, *after, *filter(keeps_or_advances, before)}


def _map_at(gpu: Snapshot, grid: ResidentGrid, pointer: int) -> tuple[TensorMap, Argument | None] | None:
    """Returns the map and, if it is an argument or within one, the word that has its tensor's address."""
    layout, data = known(passed(gpu, grid)) or (None, b"")
    offset = pointer - PARAMETERS_ADDRESS
    for parameter in layout.each if layout else ():
        if parameter.offset <= offset <= parameter.offset + parameter.size - SIZE:
            found = tensor_map(data[offset : offset + SIZE])
            return found, Argument(grid, parameter, offset, 8, None, parameter.type, Address(found.base))
    return (tensor_map(data), None) if len(data := gpu.source.global_memory(pointer, SIZE)) == SIZE else None


def _cause(
    gpu: Snapshot, device: int, code: int, found: TensorMap, at: Sequence[int | None], argument: Argument | None
) -> Cause | None:
    if at[0] is not None and found.element_size and at[0] * found.element_size % COPY_ALIGNMENT:
        return Cause(CauseKind.MISALIGNED, None, argument and argument.summarised, size=COPY_ALIGNMENT)
    if (holder := gpu.addresses.segment(found.base)) is None:
        return causes.of_pointer(gpu, found.base, argument) or causes.on_host(gpu, device, found.base, argument, None)
    # The hardware keeps a copy within the map's dimensions, so only a map that is too large leads outside.
    if code not in UNMAPPED or not found.extent or holder.offset_of(found.base + found.extent - 1) is not None:
        return None
    first = [number for number in at if number is not None]
    corners = (first, [number + size - 1 for number, size in zip(first, found.box, strict=False)])
    ends = (found.base + (found.offset_of(corner) or 0) for corner in corners if len(first) == len(at))
    unmapped = next((end for end in ends if holder.offset_of(end) is None), None)
    return causes.out_of_bounds(gpu, unmapped, argument, gpu.addresses.holder(found.base))
