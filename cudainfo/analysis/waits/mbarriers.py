"""Recognises a warp that polls an mbarrier. It may be anywhere in the polling loop."""

from __future__ import annotations

from cudainfo.analysis.code import CodeLocation, CodeMap
from cudainfo.cubin.image import Cubin
from cudainfo.model import Unavailable, Warp
from cudainfo.sass.cfg import Cfg, reachable
from cudainfo.sass.instruction import Op

_DOES_NO_WORK = (Op.ARITHMETIC, Op.IDLE, Op.BRANCH, Op.WARP_SYNC, Op.RECONVERGE, Op.MBARRIER_TEST)


class Mbarriers:
    def __init__(self, code: CodeMap) -> None:
        self._code = code
        self._polled_at: dict[tuple[int, int], int | None] = {}
        self._has_poller: dict[Cubin, bool] = {}

    def polled_at(self, warp: Warp) -> int | None:
        """An address in the wait that the warp is in, if it is in one."""
        place, cfg = self._code.place(warp.device, warp.pc), self._code.cfg(warp.device, warp.pc)
        if isinstance(place, Unavailable) or isinstance(cfg, Unavailable):
            return None
        key = (warp.device, warp.pc)
        if key not in self._polled_at:
            is_library_loop = self._is_in_poller(*key) and cfg.is_in_loop(warp.pc)
            self._polled_at[key] = _test_in_idle_loop(cfg, warp.pc) or (warp.pc if is_library_loop else None)
        return self._polled_at[key] or (warp.pc if self._is_called_by_poller(warp, place) else None)

    def _is_in_poller(self, device: int, pc: int) -> bool:
        frames = self._code.frames(device, pc)
        return not isinstance(frames, Unavailable) and any(_is_poller(frame.symbol) for frame in frames)

    def _is_called_by_poller(self, warp: Warp, place: CodeLocation) -> bool:
        """A debug build spreads the loop over many functions."""
        if place.cubin not in self._has_poller:
            self._has_poller[place.cubin] = any(_is_poller(function.name) for function in place.cubin.functions)
        if not self._has_poller[place.cubin]:
            return False
        calls = self._code.call_sites(warp, warp.lead_lane, warp.pc)
        return not isinstance(calls, Unavailable) and any(self._is_in_poller(warp.device, call) for call in calls)


def _is_poller(symbol: str) -> bool:
    """Whether this is cuda::barrier's polling loop, which before sm_90 has no instruction of its own."""
    return "poll_with_backoff" in symbol and "barrier_poll_tester" in symbol


def _test_in_idle_loop(cfg: Cfg, pc: int) -> int | None:
    """A pipeline's main loop tests mbarriers too, but a loop that waits does nothing else."""

    def is_idle(other: int) -> bool:
        return cfg.at(other).op in _DOES_NO_WORK

    tests = cfg.pcs_of(Op.MBARRIER_TEST)
    if not tests or not is_idle(pc):
        return None
    loop = reachable(pc, cfg.successors, is_idle) & reachable(pc, cfg.predecessors, is_idle)
    return min(loop.intersection(tests), key=lambda test: abs(test - pc), default=None)
