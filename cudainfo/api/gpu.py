"""The object that `cudainfo.open()` and `cudainfo.current()` return."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, SupportsFloat

from cudainfo.analysis.coordinates import Coordinates
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.api import arguments, sources
from cudainfo.api.arguments import Index, Texts
from cudainfo.api.paging import run_view
from cudainfo.api.rows import Rows
from cudainfo.dump.overwriting import OpenFile
from cudainfo.errors import UsageError
from cudainfo.pages.watch import WATCH
from cudainfo.query.expressions import checked, split_expressions
from cudainfo.recorder.finding import SUFFIX as RECORD_SUFFIX
from cudainfo.support import hosting

if TYPE_CHECKING:
    from cudainfo.model.summary import Summary

PathLike = str | os.PathLike[str]


def open(path: PathLike, record: PathLike | None = None) -> Gpu:
    """Opens a GPU core dump, plain or compressed, or a record alone. `record` names a dump's, if that is elsewhere."""
    if record is None and os.fspath(path).endswith(RECORD_SUFFIX):
        gpu = Gpu(record=os.fspath(path))
    else:
        gpu = Gpu(os.fspath(path), None if record is None else os.fspath(record))
    gpu.snapshot()
    return gpu


def current() -> Gpu:
    """Inside cuda-gdb: the debugged program or dump. Each call on it reads the stop at which the program then is."""
    if hosting.session is None:
        raise UsageError("cudainfo.current() works only inside `cudainfo gdb`", "read a dump with cudainfo.open(PATH)")
    return Gpu(debugger=hosting.session())


class Gpu:
    """The GPUs of one process, as a dump or a debugger has them. Get one from `open` or `current`."""

    def __init__(
        self, path: str | None = None, record: str | None = None, debugger: sources.Debugger | None = None
    ) -> None:
        self.path = path
        self._record = record
        self._debugger = debugger if path is None else None
        self._file = None if path is None else OpenFile(os.path.expanduser(path))
        self._opened: Snapshot | None = None
        self._is_closed = False

    def __enter__(self) -> Gpu:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return "cudainfo.current()" if self._debugger else f"cudainfo.open({self.path or self._record!r})"

    def close(self) -> None:
        """Lets go of the dump, and of its unpacked copy. Rows and summaries stay valid."""
        import gc

        self._opened, self._is_closed = None, True
        # The parts of a snapshot refer to each other, and hold the file's mapping until they are collected.
        gc.collect()

    def page(
        self,
        name: str,
        *,
        filter: Texts = None,
        columns: Texts = None,
        sort: Texts = None,
        group_by: Texts = None,
        limit: int | None = None,
        offset: int | None = None,
        eval: Texts = None,
        all: bool = False,
        freed: bool = False,
        block: Index = None,
        thread: Index = None,
        warp: int | None = None,
        grid: int | None = None,
        device: int | None = None,
        source_map: Mapping[str, str] | None = None,
        every_column: bool = True,
        frame: int | str | None = None,
        hex: bool = False,
        float: bool = False,
        sum: Texts = None,
        find: str | SupportsFloat | None = None,
    ) -> Rows:
        """`cudainfo NAME`, with its options as keywords. Without `every_column`, only a table's columns are read."""
        page = WATCH if name == WATCH.name else arguments.page_named(name)
        place = arguments.coordinates(device, grid, block, warp, thread)
        expressions = checked(split_expressions(", ".join(arguments.texts(eval))))
        if hex and float:
            raise UsageError("--hex and --float both give a form", "write hex(EXPR) or as_float(EXPR) for each one")
        form = "hex" if hex else "float" if float else None
        is_by_lane = page.threads is not None and page.threads.is_by_lane
        for option, is_misplaced in (
            ("eval", expressions and not page.threads),
            ("frame or form", (frame is not None or form) and not page.threads),
            ("value to find", find is not None and page.name != "registers"),
            ("freed", freed and not page.freed_rows),
            ("coordinates", place.are_given and not is_by_lane),
        ):
            if is_misplaced:
                raise UsageError(f"The {page.name} page takes no {option}", f"see `cudainfo help {page.name}`")
        if place.are_given and all:
            raise UsageError("--all shows every warp, so it takes no coordinates", "narrow it with --filter instead")
        if page is not WATCH and not expressions and (frame is not None or form):
            raise UsageError("No expression is given for that frame or form", "add --eval EXPR")
        if freed and page.freed_rows:
            page = page._replace(rows=page.freed_rows)
        view = arguments.view(filter, columns, sort, group_by, sum, offset, limit)
        if find is not None:
            from cudainfo.api.finding import find_in_registers

            if expressions:
                raise UsageError("--find lists registers, so it takes no --eval", "use `cudainfo watch` for variables")
            with self._reading():
                return find_in_registers(self.snapshot, str(find), place, view, every_column)
        control = self._debugger.control if self._debugger else None
        one_warp = place if is_by_lane and not all else None
        with self._reading():
            notes: list[str] = []
            if page is WATCH or expressions:
                from cudainfo.query.watching import prepared

                expressions, notes = prepared(expressions, self.snapshot, control, place, frame, form)
            read = partial(self._with_sources, source_map)
            rows = run_view(page, view, read, control, expressions, one_warp, every_column, all)
            rows.notes += notes
            return rows

    def summary(self, earlier: Gpu | None = None, *, sample: float | None = None) -> dict[str, Any]:
        """`cudainfo summary`, as a dict. An earlier dump, or seconds to run, shows which warps make no progress."""
        from cudainfo.api.summaries import of_record
        from cudainfo.report.summary.json_form import launches_json, summary_json

        if self._record and not (self.path or self._debugger or earlier or sample or self._is_closed):
            return launches_json(of_record(self._record))
        return summary_json(self.summary_record(earlier, sample))

    def summary_record(self, earlier: Gpu | None, sample: float | None) -> Summary:
        """For cudainfo's own commands."""
        from cudainfo.api import summaries

        with self._reading():
            if sample is not None:
                return summaries.by_sampling(self.snapshot, self._debugger, sample)
            return summaries.of(self.snapshot(), self.path, earlier.snapshot() if earlier else None)

    def memory(
        self,
        address: int | str,
        *,
        type: str | None = None,
        count: int | str | None = None,
        shared: bool = False,
        block: Index = None,
        grid: int | None = None,
        device: int | None = None,
        filter: Texts = None,
        columns: Texts = None,
        sort: Texts = None,
        group_by: Texts = None,
        limit: int | None = None,
        offset: int | None = None,
        shape: str | Sequence[int] | None = None,
        stats: bool = False,
        output: PathLike | None = None,
        every_column: bool = True,
        sum: Texts = None,
        source_map: Mapping[str, str] | None = None,
    ) -> Rows:
        """`cudainfo memory`: a row for each value, line of hex, row of `shape` or statistic, or for the saved file."""
        from cudainfo.api import memory

        place = arguments.coordinates(device, grid, block, None, None)
        view = arguments.view(filter, columns, sort, group_by, sum, offset, limit)
        asked = memory.request(type, count, shape)
        if output is not None and (stats or view.filter or view.sort or view.is_grouped or view.offset):
            remedy = "choose the values with ADDRESS, --count or --shape"
            raise UsageError("--output saves every value, so it takes no --stats, filter, order or offset", remedy)
        if output is None and not stats:
            memory.require_listable(asked, view)
        with self._reading():
            read = partial(self._with_sources, source_map)
            buffer = memory.locate(read, self._debugger, address, place, shared, asked.type)
            if output is not None:
                return memory.save(buffer, asked, os.fspath(output), view)
            return (memory.statistics if stats else memory.rows)(buffer, asked, view, every_column)

    def read(
        self,
        address: int | str,
        size: int,
        *,
        shared: bool = False,
        block: Index = None,
        grid: int | None = None,
        device: int | None = None,
    ) -> bytes:
        """Exactly `size` bytes of global or shared memory. Raises SourceError, with the reason, if any are missing."""
        from cudainfo.api import memory

        place = arguments.coordinates(device, grid, block, None, None)
        with self._reading():
            return memory.exactly(memory.locate(self.snapshot, self._debugger, address, place, shared), size)

    def whereis(self, address: int | str) -> dict[str, Any]:
        """`cudainfo whereis`, as a dict."""
        from cudainfo.api import memory

        with self._reading():
            buffer = memory.locate(self.snapshot, self._debugger, address, Coordinates())
            has_state = self.path is not None or self._debugger is not None
            return memory.whereis(buffer, has_state)

    def _with_sources(self, source_map: Mapping[str, str] | None) -> Snapshot:
        gpu = self.snapshot()
        if source_map is not None:
            from cudainfo.support.source_files import SourceFinder

            gpu.sources = SourceFinder(tuple(source_map.items()))
        return gpu

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with self._debugger.reading() if self._debugger else nullcontext():
            yield

    def snapshot(self) -> Snapshot:
        """Internal: the state that the pages read."""
        if self._is_closed:
            raise UsageError(f"{self!r} is closed", "use it inside its `with` block, or open it again")
        if self._debugger:
            return sources.with_record(self._debugger.snapshot(), self._record)
        if self._opened is None:
            if self.path is not None:
                self._opened = sources.with_record(sources.open_dump(self.path), self._record)
            elif self._record is not None:
                self._opened = sources.open_record(self._record)
            else:
                remedy = "add --core FILE, or debug a live program with `cudainfo gdb PROGRAM`"
                raise UsageError("No dump is named", remedy)
        elif self._file and (error := self._file.overwriting()):
            raise error
        return self._opened
