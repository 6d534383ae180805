"""Which process a dump or a record came from."""

from typing import NamedTuple


class Process(NamedTuple):
    host: str
    pid: int
    rank: int | None = None
    world_size: int | None = None
    started: int | None = None
    """Tells apart processes that had the same pid."""

    @property
    def is_consistent(self) -> bool:
        return min(self.rank or 0, self.world_size or 0) >= 0

    @property
    def label(self) -> str:
        rank = "" if self.rank is None else f"rank {self.rank}, "
        return f"{rank}pid {self.pid} on {self.host}"
