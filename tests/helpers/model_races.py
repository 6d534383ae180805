"""Runs the race search on the model GPU. That tests its decisions; that it works on a GPU is for tests/gpu."""

import copy
import json
import struct
import subprocess
import zlib
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from compiling import compile_cubin
from sass_gpu import SassGpu, load
from support import TEST_PROGRAMS
from toy_gpu import Endless

from cudainfo.errors import SourceError, Unavailable
from cudainfo.freeze.directed import DirectedRun
from cudainfo.race import agent
from cudainfo.race.campaign import STUCK, Campaign, PlainRun
from cudainfo.race.effects import Outcome
from cudainfo.race.findings import Findings
from cudainfo.race.kernels import is_named
from cudainfo.race.launch import Launch
from cudainfo.race.patience import Patience

LABELLED = TEST_PROGRAMS / "races"
_INTS = 16384
INPUT = struct.pack(f"{_INTS}I", *((i * 2654435761 % 2**32 >> 16) % 1024 for i in range(_INTS)))
ZEROS = bytes(4 * _INTS)
_SECONDS_A_START, _SECONDS_A_TIMEOUT = 2.5, 0.26
"""As measured on an H100."""
_MOST_STEPS = 400_000


def image_of(source, folder, flags):
    return load(compile_cubin(source, folder, 90, *flags.split()))


def labels(folder):
    subprocess.run(["nvcc", "-o", folder / "races", LABELLED / "main.cu"], check=True)
    return json.loads(subprocess.run([folder / "races", "--list"], capture_output=True, check=True).stdout)


def checksum(gpu):
    return [f"checksum {zlib.crc32(gpu.buffer(1))}"]


class ModelDebuggee:
    """A program that makes the launches one after the other, and then frees its memory."""

    def __init__(self, runner):
        self._runner, self._watched, self._stops_at_release = runner, (), False
        self.gpu, self._blocks, self._counted = None, False, 0
        self.kill()

    barriers = property(lambda self: self.gpu.barriers)

    def clock(self):
        return self._runner.seconds + self._gpu_seconds() - self._counted

    def _gpu_seconds(self):
        return self.gpu.clock() + _SECONDS_A_TIMEOUT * self.gpu.timeouts if self.gpu else 0

    def pass_time(self):
        """Adds the time that its GPU has taken to the runner's clock."""
        self._runner.seconds, self._counted = self.clock(), self._gpu_seconds()

    def snapshot(self):
        return self.gpu.snapshot()

    def watch(self, kernels, releases=False):
        self._watched, self._stops_at_release = list(kernels), releases

    def kill(self):
        self._runner.seconds, self.gpu, self._counted = self.clock(), None, 0
        self._launches, self._has_released = enumerate(self._runner.launches(), 1), False

    @contextmanager
    def blocking_launches(self):
        if self.gpu:
            self.kill()
        self._blocks = True
        yield
        self._blocks = False

    def resume(self):
        while True:
            if self.gpu:
                self.gpu.finish(_MOST_STEPS)
            if (following := next(self._launches, None)) is None:
                stops, self._has_released = self._stops_at_release and not self._has_released, True
                return None if stops else 0
            self._runner.seconds, (number, self.gpu), self._counted = self.clock(), following, 0
            self.gpu.grid = self.gpu.grid._replace(id=number)
            if self.gpu.kernel.name in self._runner.not_awaited and self._watched and not self._blocks:
                return 0
            if any(is_named(self.gpu.kernel.name, name) for name in self._watched):
                return None

    def move(self, goals, order):
        def places():
            return [warp.record()._replace(broken=False) for warp in held]

        start = self.gpu.snapshot()
        held = [warp for warp in self.gpu.live if self.gpu.key(warp.record()) not in goals]
        before, ending = places(), DirectedRun(start, goals, self.gpu.parts(start)).go(order, lambda: None)
        assert places() == before
        return ending


class ModelRunner:
    def __init__(self, launches, prints=checksum):
        """`launches` takes the number of the run, and gives a new SassGpu for each launch."""
        self._make, self._prints = launches, prints
        self.seconds, self.runs = 0.0, 0
        self._holding, self._patience = {}, Patience()
        self.not_awaited = set()
        """The symbols of kernels that the program exits before, unless its launches block."""

    def launches(self):
        self.runs, self._holding = self.runs + 1, {}
        return self._make(self.runs)

    def clock(self):
        return self.seconds

    def plain(self, deadline):
        debuggee, began, self.seconds = ModelDebuggee(self), self.seconds, self.seconds + 0.5
        try:
            debuggee.resume()
            outcome = Outcome(self._prints(debuggee.gpu), 0, Unavailable("it is not read"))
        except Endless:
            outcome, self.seconds = Unavailable("a plain run did not end"), deadline
        self._patience.note_sleep(self.seconds - began)
        return PlainRun(outcome, 0, Unavailable("the model keeps no record of launches"))

    def close(self):
        pass

    def _started(self):
        self.seconds += _SECONDS_A_START
        return ModelDebuggee(self)

    def _debug(self, debuggee, work, *arguments):
        try:
            found = work(debuggee, *arguments)
        except SourceError as error:
            found = Unavailable.because_of(error)
        except Endless:
            found, self.seconds = STUCK, self.seconds + self._patience.seconds
        debuggee.pass_time()
        self._patience.end_run(found is STUCK)
        return found

    def search(self, findings, deadline):
        def save():
            saved[:] = [copy.deepcopy(findings)]

        saved = []
        found = self._debug(debuggee := self._started(), agent.search, findings, deadline, save)
        if found is STUCK and saved:
            vars(findings).update(vars(*saved))
        if not isinstance(found, agent.HeldRace):
            return found
        self._holding[found.reproducer] = debuggee, found
        return None

    def in_order(self, reproducer, first, deadline):
        debuggee, race = self._holding.pop(reproducer, None) or (self._started(), reproducer)
        ended = self._debug(debuggee, agent.run_in_order, race, first)
        return ended if isinstance(ended, Unavailable) else Outcome(self._prints(debuggee.gpu), *ended)


def stopped_launch(runner, name):
    debuggee = ModelDebuggee(runner)
    debuggee.watch([name])
    debuggee.resume()
    (grid,) = (gpu := debuggee.snapshot()).grids
    return Launch(debuggee, grid, gpu.kernel(grid))


def search(runner, *names, launch=1, seconds=120, seed=0):
    findings = Findings([], seed)
    Campaign(runner, findings, seconds).run(names, launch)
    return findings


def runner_of(image, name, grid, block, arguments=(INPUT, ZEROS, ZEROS), prints=checksum, seed=0, **options):
    return ModelRunner(lambda run: [SassGpu(image, name, grid, block, arguments, seed + run, **options)], prints)


def search_kernel(image, name, *launch, seed=0, **options):
    runner = runner_of(image, name, *launch, seed=seed, **options)
    findings = search(runner, name, seed=seed)
    (kernel,) = findings.kernels
    return SimpleNamespace(findings=findings, kernel=kernel, races=[race for _, race in findings.races], runner=runner)


def marked(line):
    """Whether the source says that the line takes part in a race."""
    return Path(line.path).read_text().splitlines()[line.number - 1].endswith("// races")
