"""Keeps the breakpoints in step with the program, and decides at each hit whether to stop."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import gdb

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.breakpoints.conditions import Hit
from cudainfo.breakpoints.tracking import Phase, Request, Tracker
from cudainfo.debugger import capabilities
from cudainfo.debugger.breaking.point import BlockBreakpoint, Watcher
from cudainfo.debugger.breaking.recorder_calls import RecorderCalls
from cudainfo.debugger.output import notify, progress_line, warn
from cudainfo.debugger.state import recording
from cudainfo.debugger.state.stops import LiveControl, Stops
from cudainfo.errors import CudainfoError, SourceError, UsageError
from cudainfo.model import Source, Warp
from cudainfo.model.breakpoints import Ungated
from cudainfo.recorder.debugging import LAUNCHING, LOADING
from cudainfo.recorder.preloading import is_recorder
from cudainfo.report import breakpoints as wording
from cudainfo.support.progress import ProgressLine

_ALL_MAJORS = range(100)


class BlockBreakpoints:
    def __init__(self, stops: Stops) -> None:
        self.points: list[BlockBreakpoint] = []
        self._stops, self._control = stops, LiveControl(stops.focus)
        self._recorder = RecorderCalls()
        self._watchers: dict[str, Watcher] = {}
        self._hits: dict[BlockBreakpoint, Hit] = {}
        self._said: set[str] = set()
        self._until_stop = ExitStack()
        self._progress: ProgressLine | None = None
        self._held: Snapshot | None = None
        gdb.events.stop.connect(self._on_stop)
        gdb.events.exited.connect(self._on_exit)
        gdb.events.breakpoint_deleted.connect(self._on_deleted)
        gdb.events.new_objfile.connect(self._on_new_code)
        gdb.events.free_objfile.connect(self._forget_plans)

    def current_file(self) -> str | None:
        try:
            return str(gdb.decode_line()[1][0].symtab.filename)
        except (gdb.error, AttributeError, TypeError):
            return None

    def add(self, request: Request) -> None:
        capabilities.require(*capabilities.FOR_WARPS)
        is_running = bool(gdb.selected_inferior().pid)
        if request.launch and not recording.is_or_will_be_recorded():
            raise UsageError("--launch needs the recorder", "`cudainfo record on`, and start the program with `run`")
        tracker = Tracker(request, unseen=Ungated.LOADED_BEFORE if is_running else Ungated.NO_CUBIN_SEEN)
        try:
            point = BlockBreakpoint(tracker, self._decide, self._lane_that_hits)
        except (gdb.error, RuntimeError) as error:
            raise UsageError(str(error).rstrip("."), "give FILE:LINE or a kernel's name") from None
        self.points.append(point)
        line = request.location.line
        if not is_running and line and any(place.source and place.source[1] != line for place in point.locations):
            notify(
                f"That is the host's next line. The GPU's code is not loaded yet, and will stop at {request.location}."
            )
        if is_running and request.launch:
            tracker.has_new_kernels = True
            tracker.plan(self._stops.snapshot(), point.addresses)
            self._recorder.count_launches(self._trackers)
            if tracker.phase is Phase.AFTER:
                notify(f"Launch {request.launch} has been made already, so this stops only after the next `run`.")
        self._listen()

    @property
    def _trackers(self) -> list[Tracker]:
        return [point.tracker for point in self.points]

    def _listen(self) -> None:
        """Each call of the recorder that is listened for costs a stop of the whole program."""
        wants_launches = any(each.request.launch and each.phase is not Phase.AFTER for each in self._trackers)
        for name, is_wanted, answer in (
            (LOADING, any(each.wants_images for each in self._trackers), self._on_offer),
            (LAUNCHING, wants_launches, self._on_launch),
        ):
            if name in self._watchers:
                self._watchers[name].enabled = is_wanted
            # Before that, gdb would tell the user that the function is not defined.
            elif is_wanted and any(is_recorder(objfile.filename or "") for objfile in gdb.objfiles()):
                self._watchers[name] = Watcher(name, answer)

    @contextmanager
    def _warning_of(self, effect: str) -> Iterator[None]:
        """gdb would print a traceback for an error in a breakpoint's test, or in an event's handler."""
        try:
            yield
        except (CudainfoError, gdb.error) as error:
            warn(f"{effect}: {error}")
        finally:
            self._stops.focus.restore()

    def _on_offer(self) -> None:
        with self._warning_of("a module is loaded unchanged"):
            trackers = [point.tracker for point in self.points if point.is_wanted and point.tracker.wants_images]
            self._recorder.answer_offer(trackers, self._majors)

    def _majors(self) -> Collection[int]:
        devices = self._stops.source(None).devices()
        return {int(each.architecture.strip("sm_af")) // 10 for each in devices} or _ALL_MAJORS

    def _on_launch(self) -> None:
        with self._warning_of("launches are not counted"):
            self._recorder.take_notice()
            self._count_launches()

    def _count_launches(self) -> None:
        before = [point.tracker.phase for point in self.points]
        self._recorder.count_launches(self._trackers)
        for point, phase in zip(self.points, before, strict=True):
            if phase is not point.tracker.phase is Phase.DURING:
                point.open()
            elif phase is not point.tracker.phase:
                point.leave_gates()
                self._explain_miss(point)
        self._listen()

    def _decide(self, point: BlockBreakpoint) -> bool:
        """Whether to stop. A test that fails stops, as a condition of gdb's own does."""
        with self._warning_of(f"breakpoint {point.number} cannot be tested"):
            if self._stops.focus.focus() is None:
                # The host has a function of the kernel's name and lines, which launches it.
                point.close([gdb.selected_frame().pc()])
            elif point.tracker.phase is not Phase.DURING and point.plan:
                point.pause()
            elif hit := self._hit_or_wait(point, self._stops.at_breakpoint()):
                self._hits[point] = hit
                self._stops.focus.visit(hit.warp.focus_on(hit.lane))
                self._stops.focus.forget()
                return True
            return False
        return True

    def _hit_or_wait(self, point: BlockBreakpoint, gpu: Snapshot) -> Hit | None:
        tracker = point.tracker
        if point.plan is None:
            point.plan = tracker.plan(gpu, point.addresses)
            self._stops.gate_entries |= point.plan.entries
            self._count_launches()
        plan = point.plan
        arrived = [warp for warp in gpu.warps if warp.raw.pc in plan.addresses]
        if hit := tracker.hit(gpu, arrived, self._control):
            return hit
        if tracker.phase is not Phase.DURING:
            point.pause()
        elif plan.gated and not tracker.is_past_gate(gpu, plan):
            point.wait_at_gates(plan, self._open_all)
        elif arrived:
            self._progress = self._progress or self._until_stop.enter_context(progress_line())
            self._tell_if_slow(point)
            progress = tracker.progress(arrived[0].block.grid, time.monotonic())
            self._progress.update(wording.describe_progress(point.number, progress))
        # cuda-gdb reports one breakpoint at a time, and steps the warps at the others over them.
        for other in self.points:
            if other is not point and other.plan and other.is_at_gates and other.tracker.is_past_gate(gpu, other.plan):
                other.open()
                other.leave_gates()
        return None

    def _tell_if_slow(self, point: BlockBreakpoint) -> None:
        for slow in point.plan.slow[:1] if point.plan else ():
            if slow.why is not Ungated.CALLED_FROM_OUTSIDE and not self._recorder.find_record():
                slow = slow._replace(why=Ungated.NO_RECORDER)
            self._say_once(wording.describe_slow(point.number, slow))

    def _lane_that_hits(self, point: BlockBreakpoint, source: Source, warp: Warp) -> int | None:
        if not point.tracker.request.conditions.may_admit(warp.block_idx):
            return None
        if self._held is None or self._held.source is not source:
            self._held = self._stops.at_breakpoint(source)
        found = (each for each in self._held.warps if each.raw.slot_id == warp.slot_id)
        hit = point.tracker.hit(self._held, found, self._control)
        return hit.lane if hit else None

    def _open_all(self) -> None:
        for point in self.points:
            if point.tracker.phase is Phase.DURING:
                point.open()
                point.leave_gates()

    def _forget_plans(self, _event: object) -> None:
        for point in self.points:
            point.plan = None

    def _on_new_code(self, _event: object) -> None:
        for point in self.points:
            point.plan = None
            point.delete_gates([objfile.filename for objfile in gdb.objfiles()])
            if point.tracker.phase is Phase.DURING:
                point.open()
            elif point.tracker.may_learn_of_kernels:
                point.resume()
        if self.points:
            self._recorder.find_record()
            self._listen()

    def _on_stop(self, event: Any) -> None:
        self._end_progress()
        # A gate's hit may have come with this stop, and a run with warps held knows nothing of gates.
        self._open_all()
        for point in self.points:
            point.resume()  # The user must find it as they left it.
        hits, self._hits = self._hits, {}
        for point in filter(hits.__contains__, getattr(event, "breakpoints", ())):
            with self._warning_of("the focus has not moved"):
                if self._stops.focus.focus() != (focus := hits[point].warp.focus_on(hits[point].lane)):
                    self._stops.focus.set_focus(focus)
                notify(wording.describe_hit(point.number, point.tracker, hits[point]))

    def _on_deleted(self, deleted: gdb.Breakpoint) -> None:
        if deleted in self.points:
            self.points.remove(deleted)
            deleted.delete_gates()
            with self._warning_of("launches may still be waited for"):
                self._count_launches()

    def _on_exit(self, event: Any) -> None:
        self._end_progress()
        for point in self.points:
            if hasattr(event, "exit_code"):
                self._explain_miss(point)
            point.delete_gates()
            point.open()
            point.plan, point.tracker = None, Tracker(point.tracker.request, point.tracker.symbols)
        # After `detach`, the program must wait for no launch.
        with suppress(SourceError):
            self._recorder.count_launches(())
        self._recorder, self._said = RecorderCalls(), set()
        self._listen()

    def _explain_miss(self, point: BlockBreakpoint) -> None:
        if point.is_wanted and not point.tracker.hits:
            try:
                kernels = self._recorder.kernels()
            except SourceError:
                kernels = None
            self._say_once(wording.describe_miss(point.number, point.tracker.request, point.tracker.miss(kernels)))

    def _say_once(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            notify(line)

    def _end_progress(self) -> None:
        self._until_stop.close()
        self._progress = None
