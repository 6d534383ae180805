"""The goals that run commands set, and their explanations, worked out on the state in real dumps."""

from types import SimpleNamespace

import pytest
from rewriting import Dump

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.dump import DumpSource
from cudainfo.errors import UsageError
from cudainfo.freeze.barrier_tracker import BarrierTracker
from cudainfo.freeze.events import Absence, Absent, Obstacle
from cudainfo.freeze.goals import GoalOrExit
from cudainfo.freeze.holds import Holds, Mode
from cudainfo.freeze.outcome import outcome_of
from cudainfo.freeze.requests import Request
from cudainfo.freeze.run import Run
from cudainfo.freeze.scheduler import RunParts, starting_with
from cudainfo.freeze.spin_detector import LoopBounds, SpinDetector
from cudainfo.freeze.successors import Successors
from cudainfo.freeze.verbs import Verb
from cudainfo.report.freezing import describe_events


class Stopped:
    """A dump as a Probe, with an Engine that refuses every call."""

    def __init__(self, path, mode=Mode.NATIVE, frozen=lambda warp: False):
        self.snapshot = Snapshot(DumpSource(path))
        self.successors = Successors(self.snapshot, self)
        self.holds = Holds()
        self.holds.mode = mode
        self.holds.frozen = {warp.key for warp in self.snapshot.warps if frozen(warp)}
        self._keys = {warp.raw.slot_id: warp.key for warp in self.snapshot.warps}

    def plan(self, verb):
        engine, points = SimpleNamespace(run=lambda *_: None), SimpleNamespace(addresses=frozenset(), is_ignored=None)
        parts = RunParts(
            self, engine, self.successors, points, SpinDetector(LoopBounds.WAITS, None, float), BarrierTracker()
        )
        return Run(self.snapshot, self.holds, Request(verb), parts)

    def lines(self, pcs):
        return sorted(self.snapshot.code.innermost_frame(0, pc).line for pc in pcs)

    def source(self):
        return self.snapshot.source

    def warps_on(self, device, sm):
        return [warp for warp in self.source().warps() if warp.sm_id == (device, sm)]

    def key(self, warp):
        return self._keys[warp.slot_id]

    def has_fault(self, device):
        return False


def test_a_step_stops_at_the_next_line_or_in_the_caller(dump):
    stopped = Stopped(dump("breakpoint"), Mode.STEP_WARP)
    (task,) = stopped.plan(Verb.NEXT).tasks.values()
    assert task.key == stopped.snapshot.focus_warp.key
    assert stopped.lines(task.goal.stops) == [5, 14]


def test_each_warp_of_a_block_takes_its_own_step(dump):
    stopped = Stopped(dump("breakpoint"), Mode.STEP_BLOCK, lambda warp: warp.index == 3)
    assert [stopped.lines(task.goal.stops) for task in stopped.plan(Verb.NEXT).tasks.values()] == [[5, 14], [18], [18]]


@pytest.mark.parametrize(("mode", "stopping_short"), [(Mode.NATIVE, 158), (Mode.RESUME_BLOCK, 0)])
def test_finished_warps_are_left_before_their_exit_only_when_many_sms_run(dump, mode, stopping_short):
    stopped = Stopped(dump("breakpoint"), mode, lambda warp: (warp.block.flat_idx, warp.index) == (0, 0))
    assert (
        sum(isinstance(task.goal, GoalOrExit) for task in stopped.plan(Verb.CONTINUE).tasks.values()) == stopping_short
    )


@pytest.mark.parametrize(
    ("mode", "sentence"),
    [
        (Mode.RESUME_BLOCK, "3 warps wait at the barrier of diverge.cu:16 for frozen warp 0 of block (0,1,0)."),
        (Mode.NATIVE, "In each of 40 blocks, 3 warps wait at the barrier of diverge.cu:16 for frozen warp 0."),
    ],
)
def test_a_stand_off_is_explained(dump, mode, sentence):
    stopped = Stopped(dump("breakpoint"), mode, lambda warp: warp.index == 0)
    run = stopped.plan(Verb.CONTINUE)
    events = outcome_of(run, run.go(starting_with(None), lambda: None), stopped.snapshot).events
    assert [(event.obstacle, event.awaited) for event in events] == [
        (Obstacle.ABSENT, (Absent(None, (0,), Absence.FROZEN, None),))
    ]
    assert describe_events(events, mode) == [sentence]


def test_the_sms_take_their_turns_in_the_order_given(dump):
    stopped = Stopped(dump("breakpoint"), frozen=lambda warp: warp.index == 0)
    read, warps_on = [], stopped.warps_on
    stopped.warps_on = lambda *sm: read.append(sm) or warps_on(*sm)
    stopped.plan(Verb.CONTINUE).go(lambda sms: sorted(sms, reverse=True), lambda: None)
    assert read == sorted({warp.raw.sm_id for warp in stopped.snapshot.warps}, reverse=True)


def test_the_polling_loop_of_a_real_hang_is_bounded(dump):
    stopped = Stopped(dump("hang"))
    loops = stopped.successors.loops(stopped.snapshot.warps[0].raw)
    assert (stopped.lines(loops), list(loops.values())) == ([7], [True])


@pytest.mark.parametrize(
    ("name", "verb", "frozen", "phrase"),
    [
        ("breakpoint", Verb.CONTINUE, lambda warp: True, "Every warp that could run is frozen"),
        ("breakpoint", Verb.NEXT, lambda warp: warp.index == 0, "The focus is on frozen warp 0"),
        ("illegal", Verb.CONTINUE, lambda warp: warp.index == 0, r"warp 1 of block \(5,0,0\) has faulted"),
    ],
)
def test_refusals(dump, name, verb, frozen, phrase):
    with pytest.raises(UsageError, match=phrase):
        Stopped(dump(name), frozen=frozen).plan(verb)


def test_each_device_gets_only_the_stops_in_its_own_code(dump, tmp_path):
    edited = Dump(dump("rank0"))
    edited.add_devices_of(Dump(dump("rank1")))
    stopped = Stopped(edited.save(tmp_path / "d"))
    first, second = {warp.raw.device: warp.raw.pc for warp in stopped.snapshot.warps}.values()
    in_no_module = 0x1000
    stops = frozenset([first, second, in_no_module])
    assert stopped.successors.for_device(0, stops) == {first, in_no_module}
    assert stopped.successors.for_device(1, stops) == {second, in_no_module}
    assert Stopped(dump("rank0")).successors.for_device(0, stops) == stops
