"""A model of how the debugger API runs warps, as measured on an H100, for testing the scheduler's decisions.

That freezing works is shown by tests/gpu, not here.
"""

import random
from collections import Counter, defaultdict
from types import SimpleNamespace

from cudainfo.freeze.barrier_tracker import BarrierTracker
from cudainfo.freeze.goals import Goal
from cudainfo.freeze.scheduler import RunParts, Scheduler, starting_with
from cudainfo.freeze.spin_detector import LoopBounds, SpinDetector
from cudainfo.freeze.successors import Successors
from cudainfo.freeze.tasks import Hit
from cudainfo.model import ALL_LANES, Warp, WarpKey
from cudainfo.sass.cfg import Cfg

START = 0x1000
_DEVICE_SPAN = 0x100000
_ALWAYS = 7 << 12 | 7 << 87
_LONGEST_CALL = 200_000
_SECONDS_A_CALL = 0.015


class Endless(AssertionError):
    """A real GPU would hang here."""


def at(line, device=0):
    """Each device has its own copy of the program."""
    return START + device * _DEVICE_SPAN + 16 * line


def do(action=lambda warp, memory: None):
    return SimpleNamespace(kind="do", word=_ALWAYS | 0x386, action=action)


def barrier(warps=0, waits=True):
    return SimpleNamespace(
        kind="barrier", word=_ALWAYS | 0xB1D | 32 * warps << 42 | (not waits) << 77, warps=warps, waits=waits
    )


def jump(line, when, may_wait=False):
    return SimpleNamespace(kind="jump", word=7 << 87 | 0x947, line=line, when=when, may_wait=may_wait)


def end():
    return SimpleNamespace(kind="end", word=_ALWAYS | 0x94D)


class ToyWarp:
    def __init__(self, block, index, device, sm, slot):
        self.block, self.index, self.device, self.sm, self.slot = block, index, device, sm, slot
        self.key = WarpKey(device, 1, (block, 0, 0), index)
        self.line = self.count = self.executed = 0
        self.is_waiting = self.seems_waiting = self.is_broken = self.has_exited = False

    @property
    def pc(self):
        return at(self.line, self.device)

    def record(self):
        place = (self.device, self.sm, self.slot, 1, self.key.block_idx, None)
        return Warp(*place, ALL_LANES, ALL_LANES, 0, (32 * self.index, 0, 0), self.pc, self.is_broken, None, {})


class ToyRoutes(Successors):
    def __init__(self, gpu):
        words = (
            step.word | (4 * (step.line - line - 1) % (1 << 48) << 34 if step.kind == "jump" else 0)
            for line, step in enumerate(gpu.program)
        )
        code = b"".join(word.to_bytes(16, "little") for word in words)
        self._cfgs = [Cfg(code, at(0, device.id), 80, [at(0, device.id)]) for device in gpu.devices()]
        self._start = SimpleNamespace(source=gpu)
        self._probe = gpu
        self._loops = {
            line: step.may_wait for line, step in enumerate(gpu.program) if step.kind == "jump" and step.line <= line
        }

    def cfg(self, warp):
        return self._cfgs[warp.device]

    def _is_known(self, device, pc):
        return pc in self._cfgs[device].pcs

    def loops(self, warp):
        return {at(line, warp.device): may_wait for line, may_wait in self._loops.items()}

    def assert_calls(self, device, stops):
        return frozenset()

    def kernel_entries(self, device):
        return frozenset([at(0, device)])


class ToyBreakpoints:
    def __init__(self, gpu, conditions, ignores):
        self._gpu, self._conditions, self.ignores = gpu, conditions, Counter(ignores)
        self.addresses = frozenset(at(line, device.id) for line in conditions for device in gpu.devices())

    def hits(self, warp):
        line = (warp.pc - at(0, warp.device)) // 16
        return [Hit(line, 0)] if self._conditions[line](self._gpu.find(warp)) else []

    def is_ignored(self, number):
        self.ignores[number] -= 1
        return self.ignores[number] >= 0


class DebuggerApi:
    """The Probe and the Engine. A subclass fills `live`, executes instructions and checks where stops are put."""

    def __init__(self, seed):
        self._random = random.Random(seed)
        self.live = []
        self.calls = self.timeouts = self.drags = 0
        self.barriers = BarrierTracker()

    def clock(self):
        return self.calls * _SECONDS_A_CALL

    def source(self):
        return self

    def warps(self):
        return [warp.record() for warp in self.live]

    def warps_on(self, device, sm):
        return [warp.record() for warp in self.live if (warp.device, warp.sm) == (device, sm)]

    def find(self, record):
        return next(warp for warp in self.live if (warp.device, warp.sm, warp.slot) == record.slot_id)

    def has_fault(self, device):
        return False

    def run(self, records, stops, may_move):
        running = sorted(map(self.find, records), key=lambda warp: warp.slot)
        self._place(running[0].device, stops)
        if running[0].seems_waiting:
            return None
        self._begin_call()
        for _ in range(_LONGEST_CALL):
            able = [warp for warp in running if not (warp.has_exited or warp.is_waiting)]
            if not able:
                self.timeouts += 1
                break
            warp = self._random.choice(able)
            if warp.pc in stops:
                # Warps that come to a stop at the same moment all report it.
                for other in able:
                    other.is_broken = other.pc in stops and (other is warp or self._random.random() < 0.7)
                break
            self._execute(warp)
        else:
            raise Endless("The call never returns")
        for warp in running:
            warp.seems_waiting = warp.is_waiting
        return self.warps_on(running[0].device, running[0].sm)

    def step(self, record, stops):
        warp = self.find(record)
        self._place(warp.device, stops)
        self._begin_call()
        for other in self._dragged_by(warp):
            self.drags += 1
            self._execute(other)
        self._execute(warp)
        # The step may have been over a barrier.
        for other in self._dragged_by(warp):
            self._execute(other)
            other.seems_waiting = False
        warp.seems_waiting, warp.is_broken = False, True
        return self.warps_on(warp.device, warp.sm)

    def _dragged_by(self, warp):
        for _ in range(_LONGEST_CALL):
            if not warp.is_waiting:
                return
            able = [other for other in self.live if other.block == warp.block and not other.is_waiting]
            if not able:
                break
            yield self._random.choice(able)
        raise Endless("The call never returns")

    def _begin_call(self):
        self.calls += 1
        for warp in self.live:
            warp.is_broken = False

    def _retire(self, warp):
        warp.has_exited = True
        self.live.remove(warp)


class ToyGpu(DebuggerApi):
    """Probe, Source and Engine in one. Each block has an SM to itself, and the devices take the blocks in turn."""

    def __init__(self, program, blocks, warps, seed=0, devices=1):
        super().__init__(seed)
        self.program = program
        self._devices = [SimpleNamespace(id=device) for device in range(devices)]
        self.all = [
            ToyWarp(block, index, block % devices, block // devices, slot)
            for block in range(blocks)
            for index, slot in enumerate(self._random.sample(range(warps), warps))
        ]
        self.live = list(self.all)
        self.memory = Counter()
        self._arrived = defaultdict(list)

    def run_until_settled(
        self, frozen=(), goal=Goal, breakpoints=None, ignores=None, bounds=LoopBounds.WAITS, first=None
    ):
        """`frozen` holds pairs of a block and a warp index."""
        held = [warp for warp in self.live if (warp.block, warp.index) in frozen]
        before = [(warp.line, warp.executed) for warp in held]
        was_broken = {warp: warp.is_broken for warp in self.live}
        spins = SpinDetector(bounds, self.registers, self.clock)
        points = ToyBreakpoints(self, breakpoints or {}, ignores or {})
        self.scheduler = Scheduler(
            RunParts(self, self, ToyRoutes(self), points, spins, self.barriers), lambda key: goal()
        )
        self.scheduler.note_existing([warp.key for warp in self.live])
        for warp in self.live:
            if warp not in held:
                self.scheduler.assign(warp.key, warp.record(), goal())
        ending = self.scheduler.run(starting_with(first), self._limit_calls)
        assert [(warp.line, warp.executed) for warp in held] == before
        # As after a real run, which remembers the flags that the driver drops.
        for warp in self.live:
            task = self.scheduler.tasks.get(warp.key)
            warp.is_broken = bool(task.hits) if task and (task.runs or task.hits) else was_broken[warp]
        return ending

    def _limit_calls(self):
        assert self.calls < 20_000

    def devices(self):
        return self._devices

    def key(self, warp):
        return WarpKey(warp.device, 1, warp.block_idx, warp.thread_idx[0] // 32)

    def registers(self, warp):
        return self.find(warp).count

    def _place(self, device, stops):
        """Not measured: cudadebugger.h and cuda-gdb's source give this result for another device's address."""
        assert all(stop // _DEVICE_SPAN == device for stop in stops), "CUDBG_ERROR_INVALID_ADDRESS"

    def _execute(self, warp):
        step = self.program[warp.line]
        warp.executed += 1
        warp.line += 1
        if step.kind == "do":
            step.action(warp, self.memory)
        elif step.kind == "jump" and step.when(warp, self.memory):
            warp.line = step.line
        elif step.kind == "end":
            self._retire(warp)
            self._open_if_full(warp.block, 0)
        elif step.kind == "barrier":
            warp.is_waiting = step.waits
            self._arrived[warp.block, step.warps].append(warp)
            self._open_if_full(warp.block, step.warps)

    def _open_if_full(self, block, parties):
        arrived = self._arrived[block, parties]
        if len(arrived) >= (parties or sum(warp.block == block for warp in self.live)):
            while arrived:
                arrived.pop().is_waiting = False
