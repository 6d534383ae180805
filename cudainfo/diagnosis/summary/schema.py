"""What a summary holds. This is its JSON form, from which the text is made, and which users store."""

from __future__ import annotations

from typing import TypedDict

FORMAT = 1
SUMMARY_KIND = "cudainfo summary"


class Process(TypedDict):
    host: str
    pid: int
    rank: int | None
    world_size: int | None
    started: int | None
    """Tells apart processes that had the same pid."""


class FrameJson(TypedDict):
    function: str
    file: str | None
    line: int | None
    location: str
    inlined: bool
    repeats: int


class Use(TypedDict):
    thread: list[int]
    address: int


class Whereabouts(TypedDict):
    address: int
    text: str


class _FaultWithRecord(TypedDict, total=False):
    whereabouts: list[Whereabouts]
    """Where its addresses or candidates fall: the first of each kind of place."""


class Fault(_FaultWithRecord):
    """One kind of fault at one place in one block."""

    exception: str
    meaning: str
    detail: str | None
    kernel: str | None
    full_name: str | None
    function: str | None
    file: str | None
    path: str | None
    line: int | None
    location: str | None
    stack: list[FrameJson]
    pc: int | None
    instruction: str | None
    access: str | None
    device: int
    sm: int
    grid: int | None
    block: list[int] | None
    warps: list[int] | None
    threads: list[list[int]] | None
    addresses: list[int] | None
    """Of `threads`, one each."""
    address_problem: str | None
    candidates: list[Use]
    """Where the bad addresses cannot be picked out: those that the instruction is known to have used."""
    unjudged: int
    missing_blocks: list[list[int]] | None
    suspects: list[str]
    unavailable: dict[str, str]
    signature: str
    command: str


class Kernel(TypedDict):
    name: str | None
    full_name: str | None
    device: int
    grid: int
    blocks: int
    launched_blocks: int
    warps: int
    exited_warps: int


class Group(TypedDict):
    kernel: str | None
    full_name: str | None
    function: str | None
    file: str | None
    line: int | None
    location: str | None
    callers: list[str]
    loop: str | None
    """The outermost one around lanes at work."""
    activity: str
    waiting_on: str | None
    lanes: int
    warps: int
    blocks: int
    place: str | None
    """What processes are compared by; None for lanes whose wait comes and goes."""
    unavailable: dict[str, str]
    command: str


class Mbarrier(TypedDict):
    offset: int
    expected: int
    pending: int
    phase: int


class Blockage(TypedDict):
    kernel: str | None
    waiting_on: str
    text: str
    is_passing: bool
    """Whether it is only probable, and among warps that are at work."""
    mbarrier: Mbarrier | None
    command: str


class Standstill(TypedDict):
    text: str
    warps: int
    command: str


class Progress(TypedDict):
    seconds: float | None
    still: int
    undecided: int
    moved: int
    finished: int
    started: int
    groups: list[Standstill]


class _SummaryOfDump(TypedDict, total=False):
    damage: str
    """Why parts of the dump are left out."""


class Summary(_SummaryOfDump):
    kind: str
    format: int
    dump: str | None
    time: int | None
    process: Process | None
    devices: list[str]
    state: str
    """fault, running or idle."""
    signature: str
    faults: list[Fault]
    kernels: list[Kernel]
    groups: list[Group]
    waits: list[Blockage]
    progress: Progress | None
    notes: list[str]
