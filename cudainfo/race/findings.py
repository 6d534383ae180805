"""What a search plans and finds. It passes from one run of the program to the next, so it holds no PC or grid id."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Annotated, NamedTuple

from cudainfo.model import Dim3, Unavailable
from cudainfo.race.sites import CodePoint, Conflict, Unjudged
from cudainfo.sass.opcodes import Space
from cudainfo.support.codec import Json, decode


class Line(NamedTuple):
    """A line of the user's source. Where there is none, `path` is a function's symbol and `number` an offset in it."""

    path: str
    number: int
    is_source: bool


LinePair = frozenset[Line]


class WarpId(NamedTuple):
    block: Dim3
    warp_index: int

    def to_json(self) -> list[int]:
        return [*self.block, self.warp_index]

    @classmethod
    def from_json(cls, numbers: object) -> WarpId:
        x, y, z, index = decode(tuple[int, int, int, int], numbers)
        return cls((x, y, z), index)


class HoldPoint(NamedTuple):
    """Where a trial holds a warp."""

    block: Dim3
    warp_index: Annotated[int, Json("warp")]
    point: Annotated[CodePoint, Json(is_inline=True)]
    lane: int | None
    """The lane whose visits are counted, or None for the warp's."""
    visit: int
    """From 1."""
    helpers: tuple[WarpId, ...]
    """The warps that must run for it to get there."""

    @property
    def warp(self) -> WarpId:
        return WarpId(self.block, self.warp_index)


class Trial(NamedTuple):
    holds: Annotated[tuple[HoldPoint, ...], Json("parties")]
    """Two in one warp stand for two of its lanes, which run in lockstep."""
    is_staged: Annotated[bool, Json("staged")] = False
    """Whether the first warp has to arrive before the others start, since they compete for a lock or a counter."""

    @property
    def is_within_warp(self) -> bool:
        return len({hold.warp for hold in self.holds}) == 1

    @property
    def is_lockstep(self) -> bool:
        """Whether lanes of one warp make the accesses one after the other."""
        return self.is_within_warp and len(self.holds) > 1


class Candidate(NamedTuple):
    trial: Trial
    orders: tuple[int, ...]
    """For each hold point, the place of its access in its warp's path."""
    expected: Conflict
    is_guess: bool
    is_ordered: bool
    """Whether synchronisation lay between the accesses in the forecast. Another schedule may lack it."""

    @property
    def is_unlikely(self) -> bool:
        return self.is_guess or self.is_ordered


class Plan(NamedTuple):
    code_digest: str
    candidates: dict[LinePair, list[Candidate]]
    """The most promising first."""
    paths: Mapping[WarpId, Sequence[tuple[CodePoint, int]]]
    """The accesses that each held warp should come to, with the lanes that come."""
    waiting: frozenset[CodePoint]
    """Loads that the forecast showed to be part of a wait."""
    origins: Mapping[CodePoint, int]
    """What each access computes its address from, as in sass/values.py."""
    reached: frozenset[Line]
    guessed: frozenset[Line]
    """Where the forecast lacked an address, or had guessed at a branch."""
    unreached: frozenset[Line]
    unjudged: Mapping[Unjudged, frozenset[Line]]
    blocks_followed: int
    blocks: int
    is_cut_short: bool
    lacks_ptx: bool
    """Whether it has shared accesses that may be plain or volatile."""


class RacingAccess(NamedTuple):
    verb: str
    """read, write or atomic."""
    line: Line
    instruction: str
    block: Dim3
    thread: Dim3
    warp_index: int
    lane: int


class Target(NamedTuple):
    """The bytes that both accesses touch."""

    space: Space
    address: int
    size: int
    argument: int | None = None
    variable: str | None = None
    offset: int | None = None
    """From the argument's pointer, or in the variable."""


class Race(NamedTuple):
    conflict: Conflict
    accesses: tuple[RacingAccess, RacingAccess]
    target: Target
    trial: Trial
    """It has one hold point for each access, or one for both."""
    assumes_plain: bool
    """Whether a shared access may have been volatile."""

    @property
    def lines(self) -> LinePair:
        return frozenset(access.line for access in self.accesses)

    @property
    def has_orders(self) -> bool:
        """Whether the program is to be run with each access first."""
        return self.conflict.may_count and not self.trial.is_within_warp


class Reproducer(NamedTuple):
    """What is needed to hold a race's threads again."""

    kernel: str
    launch: int
    code_digest: Annotated[str, Json("code_sha256")]
    trial: Annotated[Trial, Json(is_inline=True)]


class Aspect(Enum):
    OUTPUT = auto()
    STATUS = auto()
    MEMORY = auto()


class Difference(NamedTuple):
    aspect: Aspect
    first: int
    """The access that came first in the run that gave `found`."""
    found: str | int | None
    """A line of output, an exit status or an argument's index."""
    usual: str | int | None = None


class Effect(NamedTuple):
    """What running both orders showed."""

    differences: Sequence[Difference]
    varying: frozenset[Aspect]
    """What differed between the orders, but also varies by itself."""
    memory_unread: Unavailable | None


@dataclass
class KernelSearch:
    name: str
    """A symbol, or the name that the user gave."""
    launch: int = 1
    must_be_own: bool = False
    """Whether it is left out if its code shows it to be a library's."""
    is_from_python: bool = False
    needs_blocking: bool = False
    """Whether the program has ended before its launch ran, so that later runs make the host wait for each launch."""
    plan: Plan | None = None
    attempts: Counter[LinePair] = field(default_factory=Counter)
    begun: set[Trial] = field(default_factory=set)
    unlikely_trials: int = 0
    """Trials that found no race, of pairs that were guessed, or seemed ordered."""
    limits: set[Unavailable] = field(default_factory=set)
    settled: set[LinePair] = field(default_factory=set)
    races: dict[LinePair, Race] = field(default_factory=dict)
    effects: dict[LinePair, Effect | Unavailable] = field(default_factory=dict)
    left_out: Unavailable | None = None
    why_ended: Unavailable | None = None
    """Why its search ended early."""

    @property
    def open_pairs(self) -> list[LinePair]:
        return [pair for pair in self.plan.candidates if pair not in self.settled] if self.plan else []

    @property
    def is_pending(self) -> bool:
        return not (self.left_out or self.why_ended) and (self.plan is None or bool(self.open_pairs))

    def reproducer(self, race: Race) -> Reproducer:
        assert self.plan
        return Reproducer(self.name, self.launch, self.plan.code_digest, race.trial)

    def counts(self, race: Race) -> bool:
        """Whether it is reported as a race."""
        effect = self.effects.get(race.lines)
        changes_result = isinstance(effect, Effect) and any(d.aspect is not Aspect.MEMORY for d in effect.differences)
        return race.conflict is Conflict.RACE or (race.conflict is Conflict.VOLATILE and changes_result)


@dataclass
class Findings:
    kernels: list[KernelSearch]
    seed: int = 0
    run_errors: list[Unavailable] = field(default_factory=list)
    """Why runs ended before their work was done."""
    busy_with: str | None = None
    busy_until: float | None = None
    """On the monotonic clock. A debugger that is still in this trial then is stuck."""

    @property
    def races(self) -> list[tuple[KernelSearch, Race]]:
        return [(kernel, race) for kernel in self.kernels for race in kernel.races.values() if kernel.counts(race)]

    @property
    def needs_blocking(self) -> bool:
        return any(kernel.is_pending and kernel.needs_blocking for kernel in self.kernels)

    @property
    def trials(self) -> int:
        return sum(kernel.attempts.total() for kernel in self.kernels)

    @property
    def progress(self) -> int:
        """A number that grows with every step of the search."""
        steps = (len(k.begun) + len(k.settled) + bool(k.plan) + (not k.is_pending) for k in self.kernels)
        return self.trials + sum(steps)
