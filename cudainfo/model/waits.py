"""What lanes do and what they wait on, with the labels in the `Waiting On` column."""

from enum import Enum, IntEnum, auto
from functools import cache
from typing import NamedTuple

from cudainfo.model import Certainty


class Activity(Enum):
    """The likeliest cause of trouble comes first. The values are those of a summary's JSON."""

    FAULTED = "faulted"
    ASSERTED = "asserted"
    """Has failed an assert, though it carries no exception."""
    BREAKPOINT = "breakpoint"
    POLLING = "polling"
    LOOPING = "looping"
    RUNNING = "running"
    UNKNOWN = "unknown"
    """In code that cannot be decoded."""
    WAITING = "waiting"


AT_WORK = (Activity.LOOPING, Activity.RUNNING)
"""The activities of lanes that make progress."""


class WaitKind(Enum):
    __hash__ = object.__hash__  # Enum's own is slow.

    BLOCK = auto()
    CLUSTER = auto()
    MBARRIER = auto()
    WARP = auto()
    WARP_GROUP = auto()
    GRID = auto()
    REGISTERS = auto()
    TENSOR_MEMORY = auto()
    EARLIER_GRID = auto()


class Comparison(IntEnum):
    """Of a stream's wait for a value, as the driver numbers them."""

    AT_LEAST = 0
    EQUAL = 1
    ANY_BIT = 2
    NOR = 3

    def to_json(self) -> str:
        return self.name.lower()

    @classmethod
    def from_json(cls, name: str) -> "Comparison":
        return cls[str(name).upper()]


class LaneMasks(NamedTuple):
    mask: int
    """That of a warp's synchronisation."""
    needed: int
    """Its lanes that have neither come nor exited."""


class Wait(NamedTuple):
    kind: WaitKind
    pc: int
    """The barrier's own instruction where that is known."""
    lane: int
    certainty: Certainty = Certainty.PROVED
    masks: LaneMasks | None = None
    """For a wait within the warp whose mask is known."""


class Barrier(NamedTuple):
    kind: WaitKind
    id: int | None
    """Tells it from others of its kind: a block barrier's number, or the PC of its instruction."""


class WaitingOn(NamedTuple):
    barrier: Barrier
    certainty: Certainty

    def to_json(self) -> str:
        return label(self)

    @staticmethod
    def from_json(text: str) -> "WaitingOn":
        return BY_LABEL[text]


NAMES = {
    WaitKind.BLOCK: "block barrier",
    WaitKind.CLUSTER: "cluster barrier",
    WaitKind.MBARRIER: "mbarrier",
    WaitKind.WARP: "warp",
    WaitKind.WARP_GROUP: "warp group barrier",
    WaitKind.GRID: "grid barrier",
    WaitKind.REGISTERS: "registers",
    WaitKind.TENSOR_MEMORY: "tensor memory",
    WaitKind.EARLIER_GRID: "earlier grid",
}
SPINS = (WaitKind.MBARRIER, WaitKind.REGISTERS, WaitKind.TENSOR_MEMORY)
"""The waits that are loops, which repeat one instruction until it succeeds."""
_MAY_BE_UNSURE = (WaitKind.BLOCK, WaitKind.WARP, WaitKind.EARLIER_GRID)


@cache
def label(waiting_on: WaitingOn) -> str:
    (kind, number), certainty = waiting_on
    suffix = "" if kind is not WaitKind.BLOCK else " (number unknown)" if number is None else f" {number}"
    return NAMES[kind] + suffix + ("" if certainty is Certainty.PROVED else " (probably)")


_POSSIBLE = (
    WaitingOn(Barrier(kind, number if kind is WaitKind.BLOCK else None), certainty)
    for certainty in Certainty
    for number in (*range(16), None)
    for kind in (WaitKind if certainty is Certainty.PROVED else _MAY_BE_UNSURE)
)
BY_LABEL = {label(waiting_on): waiting_on for waiting_on in _POSSIBLE}
