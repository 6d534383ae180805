"""The GPUs at one stop, together with the record of the program's driver calls."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from cudainfo.analysis.code import CubinCache
from cudainfo.analysis.hierarchy import ResidentGrid
from cudainfo.analysis.state import GpuState
from cudainfo.errors import SourceError, Unavailable
from cudainfo.model import Source
from cudainfo.recorder.finding import NO_RECORD
from cudainfo.support.caching import cached_on_self

if TYPE_CHECKING:
    from cudainfo.analysis.memory.address_lookup import AddressLookup
    from cudainfo.analysis.recorded import Recorded
    from cudainfo.model.recorded import Record
    from cudainfo.support.source_files import SourceFinder

RecordReader = Callable[[], "Record | Unavailable"]
"""It may raise SourceError."""


class Snapshot(GpuState):
    def __init__(
        self,
        source: Source,
        cubins: CubinCache | None = None,
        record: RecordReader | None = None,
        is_live: bool = False,
    ) -> None:
        super().__init__(source, cubins, is_live)
        self._read_record = record
        self.sources: SourceFinder | None = None

    @cached_property
    def recorded(self) -> Recorded | Unavailable:
        try:
            record = self._read_record() if self._read_record else NO_RECORD
        except SourceError as error:
            return Unavailable.because_of(error)
        if isinstance(record, Unavailable):
            return record
        from cudainfo.analysis.recorded import Recorded, mismatch

        return mismatch(record, self.source) or Recorded(record, self)

    def source_lines(self, path: str) -> list[str] | Unavailable:
        return self._source_lines(path, repr(self.sources))

    @cached_on_self
    def _source_lines(self, path: str, _sources: str) -> list[str] | Unavailable:
        from cudainfo.support.source_files import SourceFinder

        file = (self.sources or SourceFinder()).read(path)
        return file if isinstance(file, Unavailable) else file.lines

    def with_record(self, record: RecordReader) -> Snapshot:
        other = Snapshot(self.source, None, record, self.is_live)
        other.code, other.frozen, other.focus, other.sources = self.code, self.frozen, self.focus, self.sources
        other.waits.block_barriers.seen_through = self.waits.block_barriers.seen_through
        return other

    @cached_property
    def addresses(self) -> AddressLookup:
        from copy import copy

        from cudainfo.analysis.memory.address_lookup import AddressLookup

        # A copy, since a reference back to this snapshot would keep its dump mapped until the collector runs.
        return AddressLookup(copy(self), self.recorded)

    @cached_property
    def launched_grids(self) -> list[ResidentGrid]:
        """The resident grids, then those that are known to be queued."""
        return [*self.grids, *(() if isinstance(self.recorded, Unavailable) else self.recorded.queues.queued)]
