"""The host's call stacks, as a record keeps them: places in Python functions or in loaded files."""

from collections.abc import Callable
from typing import NamedTuple


class FileVersion(NamedTuple):
    size: int
    modified: int
    """In seconds."""

    def as_read_at(self, started: float) -> "FileVersion":
        """For a file that was read at that time. If this version was saved later, no size matches what was read."""
        return self if self.modified <= started else self._replace(size=-1)


class PythonSite(NamedTuple):
    path: str
    version: FileVersion | None
    function: str
    line: int | None


class NativeSite(NamedTuple):
    path: str
    version: FileVersion | None
    offset: int
    """The return address, as the file's own symbols count."""


Site = PythonSite | NativeSite


class BackwardPass(NamedTuple):
    """The stacks that a call from PyTorch's backward pass goes back to. Each is 0 where there is none."""

    call: int = 0
    """Of the call that began the pass, if another thread made it."""
    forward: int = 0
    """Of the operation whose gradient was being computed."""


class HostStacks(NamedTuple):
    sites_of: Callable[[int], list[Site]]
    """Takes a stack's number, of which 0 is none. The innermost frame comes first.

    A stack in a backward pass goes on with that of the thread that began the pass."""
    backward_pass: Callable[[int], BackwardPass]
    offsets_in: Callable[[str], set[int]]
    """Those of all the frames in a loaded file."""
    is_off: bool
    is_full: bool
    unknown_python: int | None
    """The minor version of a Python whose frames the recorder could not read."""
