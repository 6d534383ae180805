"""The two interfaces behind which a core dump and a live debugger look alike."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol

from cudainfo.model.records import Context, Device, Focus, Grid, Module, SmFault, Unavailable, Warp


class Source(Protocol):
    """One unchanging state of the GPUs. A method that cannot answer at all raises SourceError."""

    def caveats(self) -> Sequence[str]:
        """Sentences that qualify everything read from this source."""

    def devices(self) -> Sequence[Device]: ...

    def sm_faults(self) -> Sequence[SmFault]: ...

    def contexts(self) -> Sequence[Context]: ...

    def modules(self) -> Sequence[Module]: ...

    def module_image(self, module: Module) -> bytes | memoryview | Unavailable:
        """The module's relocated cubin."""

    def grids(self) -> Sequence[Grid]: ...

    def warps(self) -> Sequence[Warp]: ...

    def lane_pcs(self, warp: Warp) -> Mapping[int, int]:
        """The PC of each valid lane."""

    def blocked_lanes(self, warp: Warp) -> int | None:
        """The mask of lanes that the hardware holds until others of their warp arrive; None if it does not say."""

    def return_addresses(self, warp: Warp, lane: int) -> Sequence[int] | None:
        """The lane's call stack, innermost first, without its PC; None if it cannot be read."""

    def register(self, warp: Warp, lane: int, number: int) -> int | None: ...

    def predicate(self, warp: Warp, lane: int, number: int) -> bool | None: ...

    def halted_by_debugger(self, warp: Warp) -> bool:
        """Whether a breakpoint or a step is known to account for the warp's broken flag."""

    def software_preemption(self) -> bool | None:
        """The debugger's setting, if there is a debugger and it has one."""


class Control(Protocol):
    """What only a debugger can do."""

    def focus(self) -> Focus | None:
        """None while the focus is on a host thread."""

    def set_focus(self, focus: Focus) -> None:
        """Moves the focus there, or raises SourceError and leaves it where it was."""
