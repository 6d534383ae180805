"""What the records of faults and of hangs share."""

from collections.abc import Sequence
from typing import NamedTuple

from cudainfo.errors import Unavailable
from cudainfo.model.assumptions import Assumption


class SavedText(NamedTuple):
    """Stands for facts that a summary from before 0.2.0 kept only as sentences."""

    text: str
    details: Sequence[str] = ()


Assumptions = Sequence[Assumption] | SavedText
"""Empty for what is proved."""


class RowQuery(NamedTuple):
    """Selects the rows behind a finding."""

    page: str
    filter: str = ""


class CodeFrame(NamedTuple):
    """A frame of a stack on the GPU. Stacks have the innermost first."""

    function: str
    file: str | None
    line: int | Unavailable | None
    location: str
    """As in "ranks.cu:6" or, without a line, "wait_for_data+0x40"."""
    inlined: bool = False
    repeats: int = 1
    library: bool = False
    path: str | None = None

    @property
    def label(self) -> str:
        return f"{self.function}, {self.location}" if isinstance(self.line, int) else self.location
