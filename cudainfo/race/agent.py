"""What happens inside the debugger during one run of the program: a search, a run in one order, or a replay."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Protocol

from cudainfo.analysis.code import CodeLocation
from cudainfo.analysis.hierarchy import ResidentGrid
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.errors import SourceError, Unavailable
from cudainfo.race import kernels
from cudainfo.race.findings import Findings, KernelSearch, Reproducer
from cudainfo.race.launch import Launch, WarpController, disassembling
from cudainfo.race.search import LaunchSearch, attempt
from cudainfo.race.trials import Held, let_go_first, time_limit
from cudainfo.support import log
from cudainfo.support.collection import collecting

_LEAST_SECONDS = 10.0
"""The least share of the budget that a launch gets."""
_MOST_BYTES = 64 << 20
"""How much of each allocation is compared."""
_MOST_RELEASES, _MOST_STARTS = 20, 5
NOT_LAUNCHED = Unavailable("the program ended under cuda-gdb without that launch")
NOT_REPEATED = Unavailable("the two threads did not come to the same accesses again")
REBUILT = Unavailable("the kernel has been rebuilt, and its instructions have changed", remedy="search again")


class Debuggee(WarpController, Protocol):
    def watch(self, kernels: Collection[str], releases: bool = False) -> None:
        """Sets where `resume` stops: at the start of these kernels, or before the host frees memory or exits."""

    def resume(self) -> int | None:
        """Starts the program, or lets all of it run on. Returns its exit status if it ends."""

    def kill(self) -> None:
        """Ends the program, so that `resume` starts it anew."""

    def blocking_launches(self) -> AbstractContextManager[None]:
        """Within it, `resume` starts the program anew, and the host waits for each launch. It must have ended."""


class Ended(NamedTuple):
    status: int
    memory: Mapping[int, str] | Unavailable
    """By argument: a digest of the allocation that it points into."""


class HeldRace(NamedTuple):
    """A launch in which the threads of a race stand before their accesses, and only their trial has moved a warp."""

    reproducer: Reproducer
    launch: Launch
    held: list[Held]


def _launches(debuggee: Debuggee, wanted: Mapping[str, int]) -> Iterator[tuple[str, ResidentGrid, CodeLocation]]:
    """Runs the program, and yields each wanted launch at its first stop. `wanted` has its number, by kernel."""
    wanted, grids = dict(wanted), defaultdict(set)
    debuggee.watch(wanted)
    while wanted and debuggee.resume() is None:
        if (grid := _stopped_grid(gpu := debuggee.snapshot())) and isinstance(code := gpu.kernel(grid), CodeLocation):
            for name in [name for name in wanted if kernels.is_named(code.function.name, name)][:1]:
                grids[name].add(grid.raw.key)
                if len(grids[name]) == wanted[name]:
                    del wanted[name]
                    debuggee.watch(wanted)
                    log.debug(__name__, "stopped in %s", name)
                    yield name, grid, code


@collecting(is_wanted=False)
def _stopped_grid(gpu: Snapshot) -> ResidentGrid | None:
    """Of several grids at a breakpoint, the one launched first, since the focus depends on which SMs they got."""
    if gpu.focus_warp is None:
        return None
    return next((warp for warp in gpu.warps if warp.raw.broken), gpu.focus_warp).block.grid


def search(debuggee: Debuggee, findings: Findings, deadline: float, save: Callable[[], None]) -> HeldRace | None:
    """Adds to the findings. If the run's only trial has found a race, the run can go on as one of its orders."""
    is_blocking, trials_before = findings.needs_blocking, findings.trials
    with debuggee.blocking_launches() if is_blocking else nullcontext():
        held = _search_launches(debuggee, findings, deadline, save)
    return held if findings.trials == trials_before + 1 and not is_blocking else None


def _search_launches(
    debuggee: Debuggee, findings: Findings, deadline: float, save: Callable[[], None]
) -> HeldRace | None:
    def checkpoint(limit: float | None) -> None:
        findings.busy_until = limit
        save()

    pending, held = {kernel.name: kernel for kernel in findings.kernels if kernel.is_pending}, None
    for name, grid, code in _launches(debuggee, {name: kernel.launch for name, kernel in pending.items()}):
        kernel, findings.busy_with, now, held = pending.pop(name), name, debuggee.clock(), None
        checkpoint(None)
        if kernel.must_be_own and (why := kernels.why_not_own(code, kernel.is_from_python)):
            kernel.left_out = why
        else:
            until = min(deadline, now + max(_LEAST_SECONDS, (deadline - now) / (len(pending) + 1)))
            with disassembling(code.cubin, next(iter(pending), None)):
                held = _search_launch(debuggee, kernel, grid, code, findings.seed, until, checkpoint)
        findings.busy_with = None
        checkpoint(None)
        if debuggee.clock() >= deadline:
            break
    return None if pending else held


def _search_launch(
    debuggee: Debuggee,
    kernel: KernelSearch,
    grid: ResidentGrid,
    code: CodeLocation,
    seed: int,
    deadline: float,
    checkpoint: Callable[[float | None], None],
) -> HeldRace | None:
    try:
        launch = Launch(debuggee, grid, code)
    except SourceError as error:
        kernel.why_ended = Unavailable.because_of(error)
        return None
    if kernel.plan and kernel.plan.code_digest != launch.code_digest:
        kernel.why_ended = Unavailable("its code differs from one run of the program to the next")
    elif last := LaunchSearch(launch, kernel, seed, checkpoint).run(deadline):
        race, held = last
        return HeldRace(kernel.reproducer(race), launch, held)
    return None


def repeat(debuggee: Debuggee, reproducer: Reproducer) -> HeldRace | Unavailable:
    """Runs the program until the threads of a race are held again.

    Warps that run together get ahead of each other by chance, so an earlier race or a counter may lead them elsewhere.
    """
    for _ in range(_MOST_STARTS - 1):
        if (found := _repeat_once(debuggee, reproducer)) is not NOT_REPEATED:
            return found
        debuggee.kill()
    return _repeat_once(debuggee, reproducer)


def _repeat_once(debuggee: Debuggee, reproducer: Reproducer) -> HeldRace | Unavailable:
    for _, grid, code in _launches(debuggee, {reproducer.kernel: reproducer.launch}):
        launch, trial = Launch(debuggee, grid, code), reproducer.trial
        if launch.code_digest != reproducer.code_digest or any(p.point not in launch.pcs for p in trial.holds):
            return REBUILT
        held, races = attempt(launch, trial, debuggee.clock() + time_limit(trial), {}, stays=True)
        meet = any(len(race.trial.holds) == len(trial.holds) for race in races)
        return HeldRace(reproducer, launch, held) if meet or (trial.is_lockstep and held) else NOT_REPEATED
    return NOT_LAUNCHED


def run_in_order(debuggee: Debuggee, race: Reproducer | HeldRace, first: int) -> Ended | Unavailable:
    if isinstance(found := race if isinstance(race, HeldRace) else repeat(debuggee, race), Unavailable):
        return found
    reproducer, launch, held = found
    lookup = debuggee.snapshot().addresses
    holders = ((each.parameter.number, lookup.holder(int(each.value))) for each in launch.pointers)
    ranges = [(number, holder.address, min(holder.size, _MOST_BYTES)) for number, holder in holders if holder]
    if not let_go_first(launch, held, first, debuggee.clock() + time_limit(reproducer.trial)):
        return Unavailable("a thread could not make its access while the other was held")
    log.debug(__name__, "access %d has gone first", first)
    memory: Mapping[int, str] | Unavailable = Unavailable("the record has no allocation that an argument points to")
    status = None
    if ranges:
        memory, status = _memory_at_release(debuggee, ranges)
    debuggee.watch(())
    while status is None:
        status = debuggee.resume()
    return Ended(status, memory)


def _memory_at_release(
    debuggee: Debuggee, ranges: Sequence[tuple[int, int, int]]
) -> tuple[Mapping[int, str] | Unavailable, int | None]:
    """Digests memory at the first free or exit that finds the GPU idle. Also returns any exit status."""
    debuggee.watch((), releases=True)
    for _ in range(_MOST_RELEASES):
        if (status := debuggee.resume()) is not None:
            break
        gpu = debuggee.snapshot()
        if not gpu.source.warps():
            digests: dict[int, str] = defaultdict(str)
            for number, address, size in ranges:
                if len(data := gpu.source.global_memory(address, size)) < size:
                    return Unavailable("the memory could no longer be read once the GPU was idle"), None
                digests[number] += hashlib.sha256(data).hexdigest()
            return dict(digests), None
    return Unavailable("the program did not free memory or exit while the GPU was idle"), status
