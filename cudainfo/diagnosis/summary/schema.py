"""The JSON form of a summary, which users store and from which its text is made."""

from typing import TypedDict

from cudainfo.diagnosis.notes import Process

FORMAT = 1
SUMMARY_KIND = "cudainfo summary"


class _LaterFrame(TypedDict, total=False):
    library: bool


class FrameJson(_LaterFrame):
    function: str
    file: str | None
    line: int | None
    location: str
    inlined: bool
    repeats: int


class UseJson(TypedDict):
    thread: list[int]
    address: int


class PlacedAddressJson(TypedDict):
    address: int
    text: str


class LikelyJson(TypedDict):
    block: list[int]
    threads: list[list[int]]
    addresses: list[int]
    problem: str
    assumption: str


class AssertionJson(TypedDict):
    text: str
    file: str | None
    line: int | None
    function: str | None


class ArgumentJson(TypedDict):
    index: int
    offset: int
    type: str | None
    value: int | None
    """None for a number that is no integer."""
    text: str


class TensorCopyJson(TypedDict):
    base: int | None
    coordinates: list[int | None]
    dimensions: list[int] | None
    element_size: int | None


class _LaterFault(TypedDict, total=False):
    """Summaries that were saved earlier lack these."""

    cause: str | None
    cause_text: str | None
    cause_assumption: str | None
    likely: LikelyJson | None
    assertion: AssertionJson | None
    arguments: list[ArgumentJson]
    tensor_copy: TensorCopyJson | None
    sanitizer: str | None
    whereabouts: list[PlacedAddressJson]
    """Only with a record. Where its addresses or candidates fall: the first of each kind of place."""


class FaultJson(_LaterFault):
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
    candidates: list[UseJson]
    """Where the bad addresses cannot be picked out: those that the instruction is known to have used."""
    unjudged: int
    missing_blocks: list[list[int]] | None
    suspects: list[str]
    unavailable: dict[str, str]
    signature: str
    command: str


class KernelJson(TypedDict):
    name: str | None
    full_name: str | None
    device: int
    grid: int
    blocks: int
    launched_blocks: int
    warps: int
    exited_warps: int


class GroupJson(TypedDict):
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


class MbarrierJson(TypedDict):
    offset: int
    expected: int
    pending: int
    phase: int


class WaitJson(TypedDict):
    kernel: str | None
    waiting_on: str
    text: str
    is_passing: bool
    """Whether it is only probable, and among warps that are at work."""
    mbarrier: MbarrierJson | None
    command: str


class StalledJson(TypedDict):
    text: str
    warps: int
    command: str


class ProgressJson(TypedDict):
    seconds: float | None
    still: int
    undecided: int
    moved: int
    finished: int
    started: int
    groups: list[StalledJson]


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
    faults: list[FaultJson]
    kernels: list[KernelJson]
    groups: list[GroupJson]
    waits: list[WaitJson]
    progress: ProgressJson | None
    notes: list[str]
