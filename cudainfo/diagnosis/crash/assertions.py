"""Counts the threads that failed an assert, and works out its call's arguments, which the driver has overwritten."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from cudainfo.analysis.arguments import Argument
from cudainfo.analysis.code import CodeLocation
from cudainfo.analysis.hierarchy import ResidentBlock, ResidentGrid, ResidentWarp
from cudainfo.analysis.lane_locations import LaneLocation, LaneLocator
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.stacks import stack_at, user_frames
from cudainfo.cubin.literals import Literal, literal_at
from cudainfo.diagnosis.crash.culprits import Culprits
from cudainfo.diagnosis.crash.replays import Subject
from cudainfo.emulator.replay import Stop
from cudainfo.model import Unavailable, known
from cudainfo.model.assumptions import Assumption
from cudainfo.model.summary.faults import Assertion, FailedThreads, Fault
from cudainfo.model.waits import Activity
from cudainfo.sass.instruction import INSTRUCTION_SIZE
from cudainfo.sass.statements import address

_ARGUMENTS = (address("[R4]", True), address("[R6]", True), "R8", address("[R10]", True))
"""The text, the file, the line and the function, where the ABI passes them."""
_LONGEST = 4096
_NOT_DUMPED = Unavailable("its text is in memory that this dump lacks", "`cudainfo run --full` keeps it")
_SHARED_CALL = Unavailable("several asserts share the call, and the way to it depends on data that is not there")


class FailedAssert(NamedTuple):
    assertion: Assertion | Unavailable
    arguments: Sequence[Argument] = ()
    """Those that the failed condition was computed from."""
    assumptions: Sequence[Assumption] = ()


def failing_call(gpu: Snapshot, warp: ResidentWarp, pcs: Sequence[int]) -> CodeLocation | None:
    """`pcs` is the lane's stack of calls. A build with -G goes through a wrapper."""
    places = (known(gpu.code.place(warp.raw.device, pc)) for pc in pcs)
    return next((place for place in places if place and not place.function.name.endswith("__assert_fail")), None)


def assertion_of(gpu: Snapshot, culprits: Culprits, warp: ResidentWarp, lane: int, pcs: Sequence[int]) -> FailedAssert:
    if (call := failing_call(gpu, warp, pcs)) is None:
        return FailedAssert(Unavailable("the call that failed it is in no module that can be read"))
    if isinstance(replayer := culprits.replayer(warp.block.grid, call.pc), Unavailable):
        return FailedAssert(replayer)

    def text_at(pointer: int | None) -> Literal | None:
        if pointer is None:
            return None
        text, end, _ = gpu.source.global_memory(pointer, _LONGEST).partition(b"\0")
        return Literal(text.decode(errors="replace"), True) if end else literal_at(call.cubin.elf, pointer)

    stops = {lane: Stop(call.pc + INSTRUCTION_SIZE, {})}
    for is_nearby in (True, False):
        run = replayer.run(Subject.of(warp), call.pc, _ARGUMENTS, is_nearby=is_nearby, mask=1 << lane, stops=stops)
        if (visit := run.first_values(lane)) is None or (visit[2] and not is_nearby):
            continue
        (text_pointer, file_pointer, line, function_pointer), origins, _ = visit
        text, file, function = map(text_at, (text_pointer, file_pointer, function_pointer))
        if text:
            is_proved = all(each.is_proved for each in (text, file, function) if each)
            found = Assertion(text.text, file and file.text, line, function and function.text)
            assumptions = [] if is_proved else [Assumption.USUAL_STRING_LAYOUT]
            return FailedAssert(found, replayer.arguments_in(origins), assumptions)
        if text_pointer is not None:
            return FailedAssert(_NOT_DUMPED)
    return FailedAssert(_SHARED_CALL)


def failed_threads(
    gpu: Snapshot, locator: LaneLocator, asserts: Sequence[tuple[Fault, ResidentBlock, Sequence[int]]]
) -> dict[str, FailedThreads]:
    """Counts by signature. `asserts` has the faults that the driver marked, each with its block and its call stack."""
    blocks = defaultdict[str, set[ResidentBlock]](set)
    marked, unmarked, undecided = Counter[str](), Counter[str](), Counter[str]()
    by_frames, by_return, by_grid = {}, {}, defaultdict[ResidentGrid, set[str]](set)
    for fault, block, pcs in asserts:
        marked[fault.signature] += len(known(fault.threads) or ())
        blocks[fault.signature].add(block)
        by_frames[gpu.kernel(block.grid), user_frames(stack_at(gpu.code, fault.device, pcs))] = fault.signature
        by_grid[block.grid].add(fault.signature)
        if fault.call_pc:
            by_return[fault.call_pc + INSTRUCTION_SIZE] = fault.signature

    @cache
    def signature_at(grid: ResidentGrid, location: LaneLocation) -> str | None:
        return by_frames.get((gpu.kernel(grid), location.frames))

    for warp in gpu.warps:
        for mask, pc, location, _ in locator.groups(warp):
            if location.activity is Activity.FAULTED:
                continue
            if not location.frames:
                undecided.update(dict.fromkeys(by_grid[warp.block.grid], mask.bit_count()))
            elif location.activity is Activity.ASSERTED:
                if signature := signature_at(warp.block.grid, location):
                    unmarked[signature] += mask.bit_count()
                    blocks[signature].add(warp.block)
            elif pc in by_return:
                undecided[by_return[pc]] += mask.bit_count()
    return {
        signature: FailedThreads(count + unmarked[signature], len(blocks[signature]), count, undecided[signature])
        for signature, count in marked.items()
    }
