"""Says what the warps wait for that could not go on."""

from __future__ import annotations

from collections import defaultdict

from cudainfo.analysis.hierarchy import ResidentBlock, ResidentWarp
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.waits.detection import Wait, WaitKind
from cudainfo.freeze.run import Run, has_ended
from cudainfo.freeze.scheduler import Ending
from cudainfo.freeze.tasks import State, party_of
from cudainfo.model import Unavailable
from cudainfo.sass.instruction import Op
from cudainfo.support.phrases import MOST_NAMED, counted, listed, spell

_MOST_SENTENCES = 6


class Standstill:
    def __init__(self, run: Run, ending: Ending, now: Snapshot) -> None:
        self._run = run
        self._ending = ending
        self._now = now
        self._holds = run.holds
        self._successors = run.successors
        self._blocked = [warp for warp in now.warps if self._state(warp) is State.BLOCKED]
        self._looping = [warp for warp in now.warps if self._loop_pc(warp) is not None]

    @property
    def stuck(self) -> list[ResidentWarp]:
        return self._looping + self._blocked

    def sentences(self) -> list[str]:
        found = self._about_barriers() + self._about_loops()
        if len(found) > _MOST_SENTENCES:
            found[_MOST_SENTENCES:] = ["Others wait too; see `cudainfo warps --group-by Line,WaitingOn,Frozen`."]
        if ended := sum(map(has_ended, self._run.tasks.values())):
            found.append(f"{counted(ended, 'warp')} ran to the end, and will exit when nothing is held.")
        return found

    def _state(self, warp: ResidentWarp) -> State | None:
        task = self._run.tasks.get(warp.key)
        if task is None:
            return None
        is_fetched = task.goal.ends_at_barrier and not task.goal.is_void
        return State.BLOCKED if is_fetched and task.state is State.ARRIVED else task.state

    def _loop_pc(self, warp: ResidentWarp) -> int | None:
        task = self._run.tasks.get(warp.key)
        if task is None or task.state not in (State.READY, State.ENDLESS):
            return None
        return warp.raw.pc if task.state is State.ENDLESS else task.loop_pc

    def _where(self, warp: ResidentWarp, pc: int) -> str:
        frame = self._now.code.own_frame(warp.raw, warp.raw.lead_lane, pc)
        return (None if isinstance(frame, Unavailable) else frame.file_and_line) or f"{pc:#x}"

    def _about_loops(self) -> list[str]:
        groups = defaultdict(list)
        for warp in self._looping:
            is_endless = self._state(warp) is State.ENDLESS
            groups[self._where(warp, self._loop_pc(warp) or warp.raw.pc), is_endless].append(warp)
        return [self._about_loop(place, warps, is_endless) for (place, is_endless), warps in groups.items()]

    def _about_loop(self, place: str, warps: list[ResidentWarp], is_endless: bool) -> str:
        who = warps[0].key.label.capitalize() if len(warps) == 1 else counted(len(warps), "warp")
        s = "s" * (len(warps) == 1)
        if is_endless:
            return f"{who} spin{s} in the loop at {place}, which reads nothing and so never ends."
        if self._ending is Ending.GAVE_UP:
            return (
                f"{who} keep{s} going round the loop at {place}, which may be waiting for a held warp; "
                "continue to give it longer, or `set cudainfo loop-bounds none` if it is sure to end."
            )
        return f"{who} wait{s} in the loop at {place}, polling memory that no running warp writes."

    def _about_barriers(self) -> list[str]:
        at_one_barrier: dict[tuple[ResidentBlock, int | None], list[ResidentWarp]] = defaultdict(list)
        for warp in self._blocked:
            at_one_barrier[warp.block, self._successors.barrier_near(warp.raw)].append(warp)
        blocks_by_sentence = defaultdict(list)
        for (block, pc), warps in at_one_barrier.items():
            blocks_by_sentence[self._about_barrier(warps, pc)].append(block)
        return [
            sentence.replace("{block}", f" of block {spell(blocks[0].idx)}")
            if len(blocks) == 1
            else f"In each of {len(blocks):,} blocks, {sentence.replace('{block}', '')}"
            for sentence, blocks in blocks_by_sentence.items()
        ]

    def _about_barrier(self, warps: list[ResidentWarp], pc: int | None) -> str:
        """With {block} where the block's name goes."""
        first, cfg = warps[0], self._successors.cfg(warps[0].raw)
        who, s = counted(len(warps), "warp"), "s" * (len(warps) == 1)
        if cfg is None:
            return f"{who}{{block}} cannot be stepped in the driver's own code, such as printf."
        if pc is None:
            return f"{who}{{block}} make{s} no headway at {self._where(first, first.raw.pc)}, for a reason unknown."
        in_cluster = cfg.at(pc).op is Op.CLUSTER_WAIT
        barrier = f"the {'cluster ' * in_cluster}barrier of {self._where(first, pc)}"
        party = party_of(first.raw)
        peers = [warp for warp in self._now.warps if party_of(warp.raw) == party] if in_cluster else first.block.warps
        absent = [warp for warp in peers if warp not in warps and not self._waits_at(warp, pc)]
        if absent:
            # A barrier for a number of threads does not say which.
            some = "some of " if not in_cluster and cfg.at(pc).barrier.threads != 0 and len(absent) > 1 else ""
            return f"{who} wait{s} at {barrier} for {some}{self._name(absent, first.block)}."
        if held := [warp for warp in peers if warp.key in self._run.held]:
            return f"{who} cannot be stepped over {barrier} without moving {self._name(held, first.block)}."
        return f"{who}{{block}} wait{s} at {barrier}, though no warp is left to come."

    def _waits_at(self, warp: ResidentWarp, barrier_pc: int) -> bool:
        if self._state(warp) is State.BLOCKED:
            return self._successors.barrier_near(warp.raw) == barrier_pc
        wait = self._now.waits.of_active_lanes(warp)
        return isinstance(wait, Wait) and wait.kind in (WaitKind.BLOCK, WaitKind.CLUSTER) and wait.pc == barrier_pc

    def _name(self, warps: list[ResidentWarp], home: ResidentBlock) -> str:
        groups = defaultdict(list)
        for warp in warps:
            groups[warp.block, self._reason(warp)].append(str(warp.index))
        phrases = []
        for (block, reason), indices in groups.items():
            phrase = f"warp{'s' * (len(indices) > 1)} {listed(indices)}"
            phrase += "{block}" if block is home else f" of block {spell(block.idx)}"
            phrases.append(f"frozen {phrase}" if reason is None else f"{phrase}, {reason}")
        return ", and for ".join(phrases[:MOST_NAMED]) + ", and others" * (len(phrases) > MOST_NAMED)

    def _reason(self, warp: ResidentWarp) -> str | None:
        """Why a warp does not come; None if it is frozen."""
        if warp.key in self._holds.frozen:
            return None
        if warp.key in self._run.held:
            return f"held by mode {self._holds.mode.value}"
        if (pc := self._loop_pc(warp)) is not None:
            return f"in the loop at {self._where(warp, pc)}"
        if self._state(warp) is State.BLOCKED and (pc := self._successors.barrier_near(warp.raw)):
            return f"at the barrier of {self._where(warp, pc)}"
        return f"stopped at {self._where(warp, warp.raw.pc)}"
