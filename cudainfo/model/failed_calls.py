"""The allocations and launches that failed, as a record keeps them."""

from typing import NamedTuple

from cudainfo.model.records import Dim3

OUT_OF_MEMORY = 2


class KernelNeeds(NamedTuple):
    most_threads: int
    """In a block, by its registers and its launch bounds."""
    static_shared: int
    local: int
    registers: int
    most_dynamic_shared: int
    required_cluster: Dim3
    allows_large_cluster: bool


class DeviceLimits(NamedTuple):
    threads: int
    block: Dim3
    grid: Dim3
    registers: int
    sms: int
    shared: int


class RefusedLaunch(NamedTuple):
    kernel: str | None
    """The mangled name."""
    grid: Dim3
    block: Dim3
    cluster: Dim3 | None
    shared: int
    needs: KernelNeeds | None
    limits: DeviceLimits | None
    blocks_per_sm: int
    """Asked only for a cooperative launch that was too large."""


class RefusedAllocation(NamedTuple):
    type: str
    """Device, Host or Managed."""
    size: int
    in_tensors: int | None
    """By PyTorch's own count. None unless it was its allocator that gave up."""


class FailedCall(NamedTuple):
    """The latest of the calls that failed alike from one stack."""

    what: RefusedLaunch | RefusedAllocation
    function: str | None
    status: int
    times: int
    time: int
    context: int | None
    stack: int
    native_stack: int
    free: int
    total: int
    """The device's bytes, or 0 unless it was out of memory."""
    has_later_launch: bool
    is_repeated: bool
    """Whether the same stack has since got memory, or the same kernel been launched next or with the same arguments."""
    is_replaced: bool
    """Whether the variable that was to get the address has since got one."""
