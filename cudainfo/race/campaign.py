"""Spends the budget on runs of the program: a plain one, searches until no candidate is left, then both orders."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Protocol

from cudainfo.errors import SourceError, Unavailable
from cudainfo.model.recorded import Record
from cudainfo.race import kernels
from cudainfo.race.agent import NOT_LAUNCHED
from cudainfo.race.effects import Outcome, effect_of_order
from cudainfo.race.findings import Findings, KernelSearch, Reproducer
from cudainfo.race.sites import Conflict

_PLAIN_SHARE, _SEARCH_SHARE = 0.25, 0.7
"""Of the budget. The second holds once there is a race whose orders are to be run."""
OUT_OF_BUDGET = Unavailable("the budget ran out", "--budget gives more")
STUCK = Unavailable("cuda-gdb stopped answering, as when a warp loops or another debugger shares the GPU")
IN_ONE_WARP = Unavailable("both threads are in one warp, whose lanes a debugger cannot hold apart")
NOT_AWAITED = Unavailable(
    "the launch ran only once the host was made to wait for it", "synchronise before the program exits"
)


class PlainRun(NamedTuple):
    outcome: Outcome | Unavailable
    pid: int
    records: Sequence[Record] | Unavailable


class Runner(Protocol):
    """Runs the program once in each call, and returns by the deadline. Each STUCK in a row makes it more patient."""

    def clock(self) -> float: ...

    def plain(self, deadline: float) -> PlainRun: ...

    def search(self, findings: Findings, deadline: float) -> Unavailable | None:
        """Adds to the findings. Returns why the run ended before its work was done."""

    def in_order(self, reproducer: Reproducer, first: int, deadline: float) -> Outcome | Unavailable: ...


class Campaign:
    def __init__(self, runner: Runner, findings: Findings, seconds: float) -> None:
        """It fills in `findings`, which can be reported at any moment, as after Ctrl-C."""
        self._runner, self._findings, self._seconds, self._began = runner, findings, seconds, runner.clock()
        self._plain: list[Outcome | Unavailable] = []

    def run(self, names: Sequence[str] = (), launch: int = 1) -> None:
        first = self._runner.plain(self._after(_PLAIN_SHARE))
        self._plain.append(first.outcome)
        is_cut_short = isinstance(first.outcome, Unavailable)
        self._findings.kernels = kernels.choose(first.records, first.pid, names, launch, is_cut_short)
        if not self._findings.kernels:
            raise _nothing_launched(first.outcome)
        self._search()
        self._compare()

    def _after(self, share: float) -> float:
        return self._began + share * self._seconds

    def _search(self) -> None:
        findings, run_error = self._findings, None
        while any(kernel.is_pending for kernel in findings.kernels):
            deadline, before = self._after(_SEARCH_SHARE if _has_orders(findings) else 1), findings.progress
            if self._runner.clock() >= deadline:
                break
            earlier_error, run_error = run_error, self._runner.search(findings, deadline)
            current, findings.busy_with, findings.busy_until = findings.busy_with, None, None
            if self._runner.clock() >= deadline:
                break
            if findings.progress == before:
                # A kernel that waits for the host, or for a later kernel, never ends if its launch blocks.
                if run_error == STUCK and not (findings.needs_blocking and earlier_error == STUCK):
                    continue
                for kernel in findings.kernels:
                    if kernel.is_pending and current in (None, kernel.name):
                        _note_no_progress(kernel, run_error, is_reached=current is not None)
            elif run_error:
                findings.run_errors.append(run_error)
        for kernel in findings.kernels:
            kernel.why_ended = OUT_OF_BUDGET if kernel.is_pending else kernel.why_ended

    def _compare(self) -> None:
        races = [(kernel, race) for kernel in self._findings.kernels for race in kernel.races.values()]
        # Whether a volatile pair is reported at all depends on this.
        for kernel, race in sorted(races, key=lambda pair: pair[1].conflict is not Conflict.VOLATILE):
            if not race.conflict.may_count:
                continue
            # Blocking launches can change the output by themselves, as when they flush a kernel's printf.
            why_not = IN_ONE_WARP if race.trial.is_within_warp else NOT_AWAITED if kernel.needs_blocking else None
            plain = why_not or self._plain_outcome(0)
            run, is_volatile = partial(self._in_order, kernel.reproducer(race)), race.conflict is Conflict.VOLATILE
            kernel.effects[race.lines] = (
                plain if isinstance(plain, Unavailable) else effect_of_order(self._plain_outcome, run, is_volatile)
            )

    def _plain_outcome(self, number: int) -> Outcome | Unavailable:
        """Each plain run is made when it is first needed, and serves all races."""
        if number == len(self._plain):
            is_late = self._runner.clock() >= self._after(1)
            self._plain.append(OUT_OF_BUDGET if is_late else self._runner.plain(self._after(1)).outcome)
        return self._plain[number]

    def _in_order(self, reproducer: Reproducer, first: int) -> Outcome | Unavailable:
        """Runs one order. cuda-gdb can hang by chance, so a run that does is started again."""
        while self._runner.clock() < (end := self._after(1)):
            if (outcome := self._runner.in_order(reproducer, first, end)) != STUCK:
                return outcome
        return OUT_OF_BUDGET


def _note_no_progress(kernel: KernelSearch, run_error: Unavailable | None, is_reached: bool) -> None:
    """Ends a kernel's search, unless the program may only have exited without waiting for the launch."""
    if kernel.needs_blocking:
        kernel.why_ended = run_error if run_error and is_reached else NOT_LAUNCHED
    elif run_error:
        kernel.why_ended = run_error
    else:
        kernel.needs_blocking = True


def _has_orders(findings: Findings) -> bool:
    return any(race.has_orders for kernel in findings.kernels for race in kernel.races.values())


def _nothing_launched(outcome: Outcome | Unavailable) -> SourceError:
    if isinstance(outcome, Unavailable):
        return SourceError("The program launched no kernel in a quarter of the budget", "give more in --budget")
    last = f', after printing "{outcome.output[-1][:200]}"' if outcome.output else ""
    cause = f"The program launched no kernel, and ended with status {outcome.status}{last}"
    return SourceError(cause, "check that it runs by itself and finds a GPU")
