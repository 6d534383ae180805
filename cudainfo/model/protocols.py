"""The interface that core dumps and live debuggers share, and the interfaces that only a debugger implements."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Protocol

from cudainfo.errors import Unavailable
from cudainfo.model.records import (
    AddressMap,
    BarrierScope,
    Context,
    Device,
    Dim3,
    Focus,
    Grid,
    LaunchResources,
    Module,
    Place,
    Region,
    SmFault,
    Value,
    Warp,
    WarpKey,
)


class Source(Protocol):
    """One unchanging state of the GPUs. A method that cannot answer at all raises SourceError."""

    def caveats(self) -> Sequence[str]:
        """Warnings that apply to everything read from this source."""

    def devices(self) -> Sequence[Device]: ...

    def sm_faults(self) -> Sequence[SmFault]: ...

    def contexts(self) -> Sequence[Context]: ...

    def modules(self) -> Sequence[Module]: ...

    def module_image(self, module: Module) -> bytes | memoryview | Unavailable:
        """The module's relocated cubin."""

    def grids(self) -> Sequence[Grid]: ...

    def warps(self) -> Sequence[Warp]: ...

    def launch_resources(self, warp: Warp) -> LaunchResources: ...

    def parameters(self, grid: Grid, start: int, size: int) -> bytes | None:
        """The grid's arguments, which are at `start` in its constant bank 0; None if they cannot be read."""

    def lane_pcs(self, warp: Warp) -> Mapping[int, int]:
        """The PC of each valid lane."""

    def blocked_lanes(self, warp: Warp) -> int | None:
        """The mask of lanes blocked until other lanes of their warp arrive; None if the source does not report it."""

    def released_lanes(self, warp: Warp) -> int | None:
        """The mask of lanes that a WARPSYNC has let through, whose PC may still be on it; None if not reported."""

    def barrier_scope(self, warp: Warp) -> BarrierScope | None:
        """For a source that is too slow to fill in every `Warp.barrier_scope`; None if the driver does not say."""

    def return_addresses(self, warp: Warp, lane: int) -> Sequence[int] | None:
        """The lane's call stack, innermost first, without its PC; None if it cannot be read."""

    def register(self, warp: Warp, lane: int, number: int) -> int | None: ...

    def predicate(self, warp: Warp, lane: int, number: int) -> bool | None: ...

    def registers(self, warp: Warp, lane: int) -> Sequence[int] | None:
        """All of the lane's registers, starting at R0."""

    def register_range(self, warp: Warp, lanes: int, first: int, count: int) -> bytes | None:
        """`count` registers from `first` on, of each lane of the mask in turn. It is quick enough for every warp."""

    def uniform_range(self, warp: Warp, first: int, count: int) -> bytes | None: ...

    def uniform_register(self, warp: Warp, number: int) -> int | None: ...

    def uniform_predicate(self, warp: Warp, number: int) -> bool | None: ...

    def shared_memory(self, warp: Warp, offset: int, size: int) -> bytes | None:
        """Reads the shared memory of the warp's block; None if it cannot be read."""

    def global_memory(self, address: int, size: int) -> bytes:
        """Returns the readable prefix of the range, which may be empty."""

    def regions(self) -> Sequence[Region]:
        """The memory regions in a dump, sorted by address. `address_map` says whether they are complete."""

    def address_map(self, device: int) -> AddressMap: ...

    def cluster_fault_target(self, warp: Warp) -> Dim3 | None:
        """The block that the warp's faulting access was meant for, if the driver recorded it."""

    def taken_at(self) -> int | None:
        """When a dump was written, in seconds since 1970."""

    def halted_by_debugger(self, warp: Warp) -> bool:
        """Whether a breakpoint or a step is known to account for the warp's broken flag."""

    def software_preemption(self) -> bool | None:
        """The debugger's setting, if there is a debugger and it has one."""


class Control(Protocol):
    """Operations that need a debugger."""

    def set_focus(self, focus: Focus) -> None:
        """Moves the focus there, or raises SourceError and leaves it where it was."""

    def evaluate(self, expression: str, focus: Focus) -> Value | Unavailable:
        """Evaluates a C expression in that lane. The focus and the selected frame are restored afterwards."""

    def place_of(self, expression: str, focus: Focus) -> Place | None:
        """Where a variable is in every lane that has this one's grid and PC. None if each lane must be asked."""


class Probe(Protocol):
    """Reads the GPU between the moves of one run."""

    def source(self) -> Source:
        """The state since the last move."""

    def warps_on(self, device: int, sm: int) -> Sequence[Warp]: ...

    def key(self, warp: Warp) -> WarpKey: ...

    def registers(self, warp: Warp) -> Hashable:
        """Equal at two stops only if the lead lane's registers and predicates are."""

    def has_fault(self, device: int) -> bool:
        """Whether the device has an exception, even if the faulting warp has exited."""


class Engine(Protocol):
    """Moves chosen warps, and no others."""

    def run(
        self, warps: Sequence[Warp], stops: frozenset[int], may_move: Callable[[Warp], bool]
    ) -> Sequence[Warp] | None:
        """Runs warps of one SM, and returns all of that SM's warps, with `broken` set on those that came to a stop.

        It may return as soon as one warp stops, faults, exits or blocks, while the others are still partway.
        Traps and asserts are among the `exceptions`. A warp whose PC is already in `stops` does not move.
        To cross a barrier it may also run other warps for which `may_move` is true.
        Where the warp in the lowest slot paused at a barrier, it may return None and move nothing.
        """

    def step(self, warp: Warp, stops: frozenset[int]) -> Sequence[Warp]:
        """Steps one instruction, and returns what `run` does. A barrier that blocks the warp is forced open."""
