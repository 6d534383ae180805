"""The GPUs at one stop, together with the record of the program's driver calls."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from cudainfo.analysis.code import CubinCache
from cudainfo.analysis.hierarchy import ResidentGrid
from cudainfo.analysis.state import GpuState
from cudainfo.errors import SourceError, Unavailable
from cudainfo.model import Source, known
from cudainfo.recorder.finding import NO_RECORD
from cudainfo.support.caching import cached_on_self

if TYPE_CHECKING:
    from cudainfo.analysis.memory.address_lookup import AddressLookup
    from cudainfo.analysis.recorded import Recorded
    from cudainfo.model.recorded import Record
    from cudainfo.support.source_files import SourceFile, SourceFinder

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

    def source_file(self, path: str, sources: SourceFinder | None = None) -> SourceFile | Unavailable:
        """The file of some device code, unless it has changed since that was compiled."""
        self.sources = sources or self.sources
        file, versions = self._read_source(path, repr(self.sources)), self.code.versions_of(path)
        if isinstance(file, Unavailable):
            return file
        from cudainfo.support.source_files import is_named_by_hash

        if path.endswith(".py") and not is_named_by_hash(path) and (recorded := known(self.recorded)):
            # Triton compiles while the job runs, or takes a kernel that an older file shares from its cache.
            if file.path == path and file.modified <= recorded.started:
                return file
            versions = {version.as_read_at(recorded.started) for version in versions}
        if all(version.size in file.sizes for version in versions):
            return file
        return Unavailable(f"{file.path} has changed since the code was compiled", "--source-map can name the old one")

    def source_lines(self, path: str) -> list[str] | Unavailable:
        return file if isinstance(file := self.source_file(path), Unavailable) else file.lines

    @cached_on_self
    def _read_source(self, path: str, _sources: str) -> SourceFile | Unavailable:
        from cudainfo.support.source_files import SourceFinder

        return (self.sources or SourceFinder()).read(path)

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
