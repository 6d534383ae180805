"""Recognises a warp that polls an mbarrier. It may be anywhere in the polling loop."""

from __future__ import annotations

from cudainfo.analysis.code import CodeMap
from cudainfo.cubin.image import Cubin
from cudainfo.model import Unavailable, Warp
from cudainfo.sass.instruction import Op
from cudainfo.sass.spins import attempt_in_idle_loop
from cudainfo.support.caching import cached_on_self


class Mbarriers:
    def __init__(self, code: CodeMap) -> None:
        self._code = code

    def polled_at(self, warp: Warp) -> int | None:
        """An address in the wait that the warp is in, if it is in one."""
        in_loop, has_poller = self._at(warp.device, warp.pc)
        return in_loop or (warp.pc if has_poller and self._is_called_by_poller(warp) else None)

    @cached_on_self
    def _at(self, device: int, pc: int) -> tuple[int | None, bool]:
        """An address in the polling loop around `pc`, and whether the module has a polling function."""
        place, cfg = self._code.place(device, pc), self._code.cfg(device, pc)
        if isinstance(place, Unavailable) or isinstance(cfg, Unavailable):
            return None, False
        is_library_loop = self._is_in_poller(device, pc) and cfg.is_in_loop(pc)
        test = attempt_in_idle_loop(cfg, pc, Op.MBARRIER_TEST)
        return test or (pc if is_library_loop else None), _has_poller(place.cubin)

    def _is_in_poller(self, device: int, pc: int) -> bool:
        frames = self._code.frames(device, pc)
        return not isinstance(frames, Unavailable) and any(_is_poller(frame.symbol) for frame in frames)

    def _is_called_by_poller(self, warp: Warp) -> bool:
        """A debug build spreads the loop over many functions."""
        calls = self._code.call_sites(warp, warp.lead_lane, warp.pc)
        return not isinstance(calls, Unavailable) and any(self._is_in_poller(warp.device, call) for call in calls)


@cached_on_self
def _has_poller(cubin: Cubin) -> bool:
    return any(_is_poller(function.name) for function in cubin.functions)


def _is_poller(symbol: str) -> bool:
    """Whether this is cuda::barrier's polling loop, which before sm_90 has no instruction of its own."""
    return "poll_with_backoff" in symbol and "barrier_poll_tester" in symbol
