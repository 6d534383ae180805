"""The test that pytest was running at a launch."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from cudainfo.model.assumptions import Assumption


class Phase(Enum):
    SETUP = "setup"
    CALL = "call"
    TEARDOWN = "teardown"


class RunningTest(NamedTuple):
    name: str
    """pytest's node id, with the parameters."""
    phase: Phase | None = None
    is_inherited: bool = False
    """Whether the test only started the process, which may have served later tests too."""
    is_cut: bool = False
    """Whether the record has only the start of the name."""
    assumptions: Sequence[Assumption] = ()


class Stretch(NamedTuple):
    """The calls with higher numbers than `after`, up to the next stretch."""

    after: int
    test: RunningTest | None
