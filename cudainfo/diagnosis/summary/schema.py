"""The JSON form of a summary, which users store and from which its text is made."""

from typing import TypedDict

from cudainfo.diagnosis.notes import Process
from cudainfo.diagnosis.summary.host_schema import HostFrameJson, HostJson, OriginJson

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


class _LaterFault(OriginJson, total=False):
    """Summaries that were saved earlier lack these."""

    cause: str | None
    cause_text: str | None
    cause_assumption: str | None
    likely: LikelyJson | None
    assertion: AssertionJson | None
    message: str | None
    arguments: list[ArgumentJson]
    tensor_copy: TensorCopyJson | None
    sanitizer: str | None
    allocated_from: list[HostFrameJson] | None
    freed_from: list[HostFrameJson] | None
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


class UnstartedJson(TypedDict):
    count: int
    sms: int
    per_sm: int | None
    """None unless every SM holds as many of the blocks as fit."""
    limited_by: list[str]
    shared_memory: int | None
    registers: int | None


class _LaterKernel(OriginJson, total=False):
    unstarted: UnstartedJson | None


class KernelJson(_LaterKernel):
    name: str | None
    full_name: str | None
    device: int
    grid: int
    blocks: int
    launched_blocks: int
    warps: int
    exited_warps: int


class ConditionJson(TypedDict):
    comparison: str
    value: int


class ReadJson(TypedDict):
    space: str
    address: int
    size: int
    variable: str | None
    allocation_size: int | None
    offset: int | None
    """Within the variable or the allocation."""
    value: int | None
    is_current: bool
    is_certain: bool
    until: ConditionJson | None


class _LaterGroup(TypedDict, total=False):
    reads: list[ReadJson]
    reads_more: bool


class GroupJson(_LaterGroup):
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


class _LaterMbarrier(TypedDict, total=False):
    pending_bytes: int
    awaited_parity: int | None
    variable: str | None


class MbarrierJson(_LaterMbarrier):
    offset: int
    expected: int
    pending: int
    phase: int


class MasksJson(TypedDict):
    mask: int
    needed: int


class WarpSyncJson(TypedDict):
    operation: str | None
    masks: list[MasksJson]


class RegistersJson(TypedDict):
    wanted: int
    held: int
    launched_with: int
    free: int


class _LaterWait(TypedDict, total=False):
    details: list[str]
    warp_sync: WarpSyncJson | None
    registers: RegistersJson | None


class WaitJson(_LaterWait):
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


class DeadlockJson(TypedDict):
    kernel: str | None
    blocks: int
    text: str
    held: list[str]
    command: str


class QueuedJson(TypedDict):
    most: int | None
    kernels: list[str | None]
    unavailable: str | None


class _LaterSummary(HostJson, total=False):
    damage: str
    """Why parts of the dump are left out."""
    deadlocks: list[DeadlockJson]
    queued: QueuedJson | None


class Summary(_LaterSummary):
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
