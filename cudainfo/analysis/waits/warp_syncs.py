"""Finds the lanes that wait for others of their own warp.

A shuffle, a vote, a match or a reduction does not block by itself: where lanes may have diverged, the compiler puts a
WARPSYNC with its mask before it, as it does for `__syncwarp()` and for barriers.

The hardware's "blocked" state is not enough: whenever the other lanes yield, the waiting ones become ready and
active for a moment, to try their WARPSYNC again. So the instruction and its mask come first.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from cudainfo.analysis.code import CodeMap
from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.waits.lane_reader import LaneReader
from cudainfo.model import ALL_LANES, Certainty, Source, Unavailable, lanes_of, lowest_lane
from cudainfo.model.waits import LaneMasks, Wait, WaitKind
from cudainfo.sass.cfg import Cfg, reachable
from cudainfo.sass.instruction import INSTRUCTION_SIZE, Instruction, Op

_OPERATIONS = {
    "SHFL": "shuffle",
    "VOTE": "vote",
    "VOTEU": "vote",
    "MATCH": "match",
    "REDUX": "reduction",
    "CREDUX": "reduction",
    "ELECT": "election",
    "BAR": "barrier",
    "UCGABAR_ARV": "barrier",
    "UCGABAR_WAIT": "barrier",
}
_MOST_BETWEEN = 8
_HARMLESS = (Op.ARITHMETIC, Op.IDLE, Op.BRANCH, Op.RECONVERGE, Op.OTHER)


def held_lanes(source: Source, code: CodeMap, warp: ResidentWarp, pcs: Mapping[int, int]) -> dict[int, Wait]:
    raw = warp.raw
    masks: dict[int, int] = {}
    for lane, pc in pcs.items():
        masks[pc] = masks.get(pc, 0) | 1 << lane
    cfgs = {pc: code.cfg(raw.device, pc) for pc in masks}
    known = {pc: cfg.at(pc) for pc, cfg in cfgs.items() if not isinstance(cfg, Unavailable)}
    syncs = {pc: instruction for pc, instruction in known.items() if instruction.op is Op.WARP_SYNC}
    at_any_sync = sum(masks[pc] for pc, instruction in known.items() if instruction.op in (Op.WARP_SYNC, Op.RECONVERGE))
    at_collectives = sum(masks[pc] for pc, sync in syncs.items() if sync.is_collective)
    in_unknown_code = sum(mask for pc, mask in masks.items() if pc not in known)
    needs: dict[int, LaneMasks] = {}
    for pc, sync in syncs.items():
        absent = raw.valid_mask & ~(at_collectives if sync.is_collective else masks[pc]) & ~in_unknown_code
        for group, mask in () if sync.is_conditional else _by_mask(source, code, warp, sync, masks[pc]):
            if mask & absent:
                needs |= dict.fromkeys(lanes_of(group), LaneMasks(mask, mask & absent))
    certain, probable = sum(1 << lane for lane in needs), 0
    # Asking a live debugger is slow, so it is asked only about what is still open.
    if undecided := (at_any_sync | in_unknown_code) & ~certain:
        blocked = source.blocked_lanes(raw)
        if blocked is None:
            probable = undecided & at_any_sync & ~raw.active_mask
        else:
            certain |= blocked & undecided
    return {
        lane: Wait(
            WaitKind.WARP,
            pcs[lane],
            lane,
            Certainty.PROVED if certain >> lane & 1 else Certainty.LIKELY,
            needs.get(lane),
        )
        for lane in lanes_of(certain | probable)
    }


def _by_mask(
    source: Source, code: CodeMap, warp: ResidentWarp, sync: Instruction, lanes: int
) -> Iterator[tuple[int, int]]:
    """Splits the lanes at one WARPSYNC by their masks. Each tile of a warp can have a mask of its own."""
    while lanes:
        lane = lowest_lane(lanes)
        mask = LaneReader(source, code, warp, lane).read(sync.sync_mask) or 0
        group = lanes & (mask | 1 << lane)
        yield group, mask
        lanes &= ~group


def next_whole_warp_syncs(cfg: Cfg, start: int) -> set[int]:
    """The WARPSYNCs of all 32 lanes, such as a barrier's, that end every way on from `start`.

    Empty if a lane can first exit, call, meet others at another WARPSYNC, or do anything else that may end a wait.
    """

    def is_harmless(pc: int) -> bool:
        opcode = cfg.at(pc).opcode
        return cfg.at(pc).op in _HARMLESS and opcode.defs is not None and opcode.name != "SYNCS"

    def gathers_all(sync: Instruction) -> bool:
        return (
            sync.op is Op.WARP_SYNC and sync.sync_mask == ALL_LANES and not (sync.is_collective or sync.is_conditional)
        )

    ends = {pc for pc in reachable(start, cfg.successors, is_harmless) if not is_harmless(pc)}
    return ends if all(gathers_all(cfg.at(pc)) for pc in ends) else set()


def operation_at(code: CodeMap, device: int, sync_pc: int) -> str | None:
    """What a WARPSYNC gathers the lanes for. Outside a collective, only its line tells that from `__syncwarp()`."""
    cfg, frames = code.cfg(device, sync_pc), code.frames(device, sync_pc)
    if isinstance(cfg, Unavailable) or isinstance(frames, Unavailable) or cfg.at(sync_pc).op is not Op.WARP_SYNC:
        return None
    for step in range(1, _MOST_BETWEEN + 2):
        instruction = cfg.at(pc := sync_pc + step * INSTRUCTION_SIZE)
        if operation := _OPERATIONS.get(instruction.opcode.name):
            is_same_line = isinstance(frames[0].line, int) and code.frames(device, pc) == frames
            # Before sm_90, a subroutine of the compiler's serves as the collective.
            is_collective = cfg.at(sync_pc).is_collective or "__cuda_sm70_" in frames[0].symbol
            return operation if is_same_line or is_collective else None
        if instruction.op in (Op.BRANCH, Op.CALL, Op.LEAVE, Op.WARP_SYNC) or instruction.opcode.name == "ENDCOLLECTIVE":
            break
    return None
