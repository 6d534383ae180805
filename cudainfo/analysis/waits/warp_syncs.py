"""Finds the lanes that wait for others of their own warp.

The hardware's "blocked" state is not enough: whenever the other lanes yield, the waiting ones become ready and
active for a moment, to try their WARPSYNC again. So the instruction and its mask come first.
"""

from __future__ import annotations

from cudainfo.analysis.code import CodeMap
from cudainfo.analysis.waits.kinds import Wait, WaitKind
from cudainfo.model import Certainty, Source, Unavailable, Warp, lanes_of, lowest_lane
from cudainfo.sass.instruction import Instruction, Op


def held_lanes(source: Source, code: CodeMap, warp: Warp) -> dict[int, Wait]:
    pcs = source.lane_pcs(warp)
    masks: dict[int, int] = {}
    for lane, pc in pcs.items():
        masks[pc] = masks.get(pc, 0) | 1 << lane
    cfgs = {pc: code.cfg(warp.device, pc) for pc in masks}
    known = {pc: cfg.at(pc) for pc, cfg in cfgs.items() if not isinstance(cfg, Unavailable)}

    def lanes_at(*ops: Op) -> int:
        return sum(masks[pc] for pc, instruction in known.items() if instruction.op in ops)

    at_any_sync = lanes_at(Op.WARP_SYNC, Op.RECONVERGE)
    in_unknown_code = sum(mask for pc, mask in masks.items() if pc not in known)
    elsewhere = warp.valid_mask & ~lanes_at(Op.WARP_SYNC) & ~in_unknown_code
    certain = probable = 0
    for pc, instruction in known.items():
        if instruction.op is Op.WARP_SYNC and not instruction.guard:
            certain |= _awaiting(source, warp, instruction, masks[pc], elsewhere)
    # Asking a live debugger is slow, so it is asked only about what is still open.
    if undecided := (at_any_sync | in_unknown_code) & ~certain:
        blocked = source.blocked_lanes(warp)
        if blocked is None:
            probable = undecided & at_any_sync & ~warp.active_mask
        else:
            certain |= blocked & undecided
    return {
        lane: Wait(WaitKind.WARP, pcs[lane], lane, Certainty.PROVED if certain >> lane & 1 else Certainty.LIKELY)
        for lane in lanes_of(certain | probable)
    }


def _awaiting(source: Source, warp: Warp, sync: Instruction, lanes: int, absent: int) -> int:
    """Returns the `lanes` whose mask names an absent lane. Each tile of a warp can have a mask of its own."""
    fixed_mask, register = sync.sync_mask
    waiting = 0
    while lanes:
        lane = lowest_lane(lanes)
        mask = fixed_mask if fixed_mask is not None else source.register(warp, lane, register) or 0
        party = lanes & (mask | 1 << lane)
        waiting |= party if mask & absent else 0
        lanes &= ~party
    return waiting
