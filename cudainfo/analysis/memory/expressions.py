"""The C expressions that a debugger is asked to evaluate, and those of its answers that are more than a value."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cudainfo.model import Address, Unavailable

if TYPE_CHECKING:
    from cudainfo.analysis.memory.ranges import MemoryRange
    from cudainfo.analysis.memory.value_types import Type

USER_FRAME = "user"
"""The innermost frame outside the toolkit's headers."""
SCOPE = "$_scope"
"""Evaluates to the frame's `Scope`. With no frame given, that is the selected one, or else the user's."""
FrameChoice = int | str | tuple[int, str] | None
"""A level, a function, USER_FRAME, or a function with the level to prefer if it recurses."""


class Expression(str):
    """An expression that is evaluated in a given frame, and not in the selected one."""

    frame: FrameChoice = None

    @classmethod
    def in_frame(cls, text: str, frame: FrameChoice) -> Expression:
        made = cls(text)
        made.frame = frame
        return made


class Scope(str):
    """The name of a frame's function, with its variables in the order of their declarations."""

    level: int
    variables: list[str]
    arrays: list[str]
    """These are not among `variables`."""


class Pointer(Address):
    """An address, with what the program declares there."""

    type: Type | None = None
    size: int | None = None
    """In bytes, for an array or a variable."""
    dimensions: tuple[int, ...] = ()
    step: int | None = None
    """The bytes that adding 1 to it steps over."""
    holder: MemoryRange | None = None
    """What it points into, where the address alone may not tell: memory is reused after a launch."""
    contents: bytes | None = None
    """For a thread's local memory and for constant memory, which no source can read by address."""


class Unreadable(Unavailable):
    """An expression needs memory that cannot be read."""

    __slots__ = ("address",)

    def __init__(self, reason: str, address: int | None) -> None:
        """`address` is None for shared and local memory."""
        super().__init__(reason)
        self.address = address
