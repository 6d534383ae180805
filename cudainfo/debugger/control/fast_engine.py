"""Runs warps at full speed, through the debugger API."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Sequence

import gdb

from cudainfo.debugger.control import interrupts
from cudainfo.debugger.control.probe import LiveProbe
from cudainfo.debugger.private_api import WARP_IS_AT_BARRIER, PrivateApi
from cudainfo.debugger.state.focus import FocusKeeper
from cudainfo.errors import SourceError
from cudainfo.freeze.gpu_lock import GpuLock
from cudainfo.model import Device, Warp
from cudainfo.sass.instruction import INSTRUCTION_SIZE

_LONG_SECONDS = 5


class FastEngine:
    has_announced_fault = False

    def __init__(self, api: PrivateApi, probe: LiveProbe, focus: FocusKeeper, devices: Iterable[Device]) -> None:
        self._api = api
        self._locks = {device.id: GpuLock(device.pci_bus) for device in devices}
        self._probe = probe
        self._focus = focus
        self._placed: set[tuple[int, int]] = set()
        self._changed_devices: set[int] = set()
        self._pid = gdb.selected_inferior().pid
        self._call: tuple[float, int] | None = None
        self._closed = threading.Event()
        # gdb's signals must go on coming to its own thread.
        with interrupts.blocked(*signal.valid_signals()):
            threading.Thread(target=self._mention_long_calls, daemon=True).start()

    def run(
        self, warps: Sequence[Warp], stops: frozenset[int], may_move: Callable[[Warp], bool]
    ) -> Sequence[Warp] | None:
        device, sm = warps[0].sm_id
        mask = sum(1 << warp.slot for warp in warps)
        # Leaving the call's own target is quicker than leaving a breakpoint, so it goes to the likeliest stop.
        target = min(stops, key=lambda stop: (stop < warps[0].pc, stop))
        if not self._call_on(device, sm, stops - {target}, self._api.resume_warps_until, mask, target):
            return None

        def judge(before: Warp, after: Warp) -> Warp:
            if after.pc in stops and after.pc == before.pc + INSTRUCTION_SIZE:
                return self._probe.after_step(before, after)
            return self._probe.with_traps(after, is_explained=after.pc in stops)

        return self._after(warps, judge)

    def step(self, warp: Warp, stops: frozenset[int]) -> Sequence[Warp]:
        if not self._call_on(warp.device, warp.sm, stops, self._api.step, warp.slot):
            _check(WARP_IS_AT_BARRIER, f"step a warp of SM {warp.sm}")
        return self._after([warp], self._probe.after_step)

    def _call_on(self, device: int, sm: int, stops: frozenset[int], call: Callable[..., int], *arguments: int) -> bool:
        """False if the driver refuses."""
        # cuda-gdb cannot drop its caches while the focus is on a warp that has exited.
        self._focus.leave_gpu()
        self._place({(device, stop) for stop in stops})
        with self._locks[device].held():
            self._call = time.monotonic(), sm
            status = call(device, sm, *arguments)
            self._call = None
        if status == WARP_IS_AT_BARRIER:
            return False
        self._probe.forget()
        self._changed_devices.discard(device)
        _check(status, f"run the warps of SM {sm}")
        self._changed_devices.add(device)
        self._api.reread(device)
        gdb.execute("maintenance flush register-cache", to_string=True)
        return True

    def _after(self, batch: Sequence[Warp], judge: Callable[[Warp, Warp], Warp]) -> list[Warp]:
        before = {warp.slot: warp for warp in batch}
        return [
            judge(before[warp.slot], warp) if warp.broken and warp.slot in before else warp._replace(broken=False)
            for warp in self._probe.warps_on(*batch[0].sm_id)
        ]

    def close(self) -> None:
        self._closed.set()
        self._place(set())
        for device in self._changed_devices:
            for sm in gdb.cuda.device(device).sms():
                self._api.mark_active(device, sm.sm_id, any(warp.is_valid for warp in sm.warps()))

    def _place(self, wanted: set[tuple[int, int]]) -> None:
        for stop in self._placed - wanted:
            self._api.unset_breakpoint(*stop)
            self._placed.remove(stop)
        for stop in wanted - self._placed:
            _check(self._api.set_breakpoint(*stop), f"put a stop at {stop[1]:#x}")
            self._placed.add(stop)

    def _mention_long_calls(self) -> None:
        mentioned = None
        while not self._closed.wait(1):
            call = self._call
            if call and call != mentioned and time.monotonic() - call[0] > _LONG_SECONDS:
                mentioned = call
                # Only gdb's own thread may use gdb.write, and that one is inside the call.
                text = (
                    f"\nSM {call[1]} has run for {_LONG_SECONDS} s without coming to a stop, and Ctrl-C must wait for "
                    f"one. If its loop cannot end, `kill -9 {self._pid}` ends the program.\n"
                )
                os.write(2, text.encode())


def _check(status: int, action: str) -> None:
    if status:
        raise SourceError(f"The driver would not {action} (error {status:#x})", "try `set cudainfo engine stepping`")
