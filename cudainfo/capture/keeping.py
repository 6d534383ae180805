"""Keeps the memory that matters beside a light dump. The recorder starts this in a process of its own."""

from __future__ import annotations

import glob
import os
import signal
import socket
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from cudainfo.analysis.arguments import arguments
from cudainfo.analysis.hierarchy import ResidentGrid
from cudainfo.analysis.memory.ranges import MemoryRange
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.suspects import suspected_grids
from cudainfo.capture.held_process import HeldProcess
from cudainfo.diagnosis.crash.head_start import start_disassembly
from cudainfo.diagnosis.notes import DUMP_SUFFIX
from cudainfo.diagnosis.summary.findings import diagnose
from cudainfo.dump import DumpSource, kept
from cudainfo.errors import SourceError, Unavailable
from cudainfo.model import Address, Region, known
from cudainfo.recorder import finding
from cudainfo.recorder.reading import read_record
from cudainfo.support.beside import KEPT_SUFFIX

_SECONDS = 3.6
"""The recorder waits 4.8 s. Starting Python and writing the file take the rest."""
_PIECE = 64 << 10
_WINDOW = 4 << 20
"""What is kept from a pointer on, where its allocation is too large, as a framework's whole pool is."""
_MOST_SUSPECTS = 16
_TOO_SLOW = Unavailable("it was not all copied in the time that the program's end may be delayed")
_MANAGED = Unavailable("a halted GPU does not copy managed memory", "`cudainfo run --full` dumps it")
_Piece = tuple[int, int, int | None]
"""An address, a size, and the context that can copy it."""


class _ReadThrough(DumpSource):
    """A dump that gets its global memory from a keeper, as it is asked for."""

    keeper: Keeper

    def global_memory(self, address: int, size: int) -> bytes:
        return self.keeper.read(address, size)

    def regions(self) -> Sequence[Region]:
        return [Region(address, size, False) for address, size, _ in self.keeper.pieces]


class Keeper:
    """What the diagnosis reads matters most, then the rest of what it read from, and then the smallest."""

    def __init__(self, gpu: Snapshot, process: HeldProcess, budget: int) -> None:
        self._gpu, self._process, self._budget = gpu, process, budget
        self.pieces: dict[_Piece, bytes] = {}
        self.problem: Unavailable | None = _TOO_SLOW
        """Why the arguments' memory is not all there. The diagnosis gives its own reasons for what else it lacks."""
        self._failure: Unavailable | None = None
        self._read: dict[_Piece, MemoryRange] = {}
        self._pointed_to: dict[MemoryRange, list[int]] = {}

    def collect(self) -> None:
        """The diagnosis may not end in time, so the arguments' memory is copied before it too."""
        start_disassembly(self._gpu)
        for pointer, grid in self._pointers():
            if holder := self._gpu.addresses.holder(pointer, grid):
                self._pointed_to.setdefault(holder, []).append(pointer)
        for piece in self._chosen():
            self._copy(piece)
        self.problem = self._failure
        # The instructions stay in the cache, so the summary that `run` prints does not wait for nvdisasm.
        diagnose(self._gpu, None, with_instructions=bool(self._gpu.source.sm_faults()))
        for piece in self._chosen():
            self._copy(piece)

    def kept(self) -> dict[int, bytes]:
        found, end = {}, 0
        for piece in sorted(self._chosen()):
            # A tensor's pieces can overlap those of its segment.
            if data := self.pieces.get(piece, b"")[max(0, end - piece[0]) :]:
                found[max(end, piece[0])], end = data, piece[0] + piece[1]
        return found

    def read(self, address: int, size: int) -> bytes:
        # Of a grid that has ended, the tensor may have been freed since, and another may have its address.
        given = (each for each in self._pointed_to if each.tensor and each.offset_of(address) is not None)
        if (holder := next(given, None) or self._gpu.addresses.holder(address)) is None:
            return b""
        pieces, parts = list(self._pieces(holder, address, min(size, self._budget))), []
        for piece in pieces:
            if (piece not in self._read and len(self._read) * _PIECE >= self._budget) or not self._copy(piece):
                break
            # One byte is read only to see whether an address is mapped.
            if size > 1:
                self._read[piece] = holder
            parts.append(self.pieces[piece])
        return b"".join(parts)[address - pieces[0][0] :][:size] if parts else b""

    def _pointers(self) -> Iterator[tuple[int, ResidentGrid]]:
        gpu = self._gpu
        suspects = [grid for held in gpu.orphaned_faults for grid in suspected_grids(gpu, held)[-_MOST_SUSPECTS:]]
        for grid in dict.fromkeys([*gpu.grids, *suspects]):
            values = (each.value for each in known(arguments(gpu, grid, False)) or ())
            yield from ((int(value), grid) for value in values if isinstance(value, Address))

    def _chosen(self) -> dict[_Piece, None]:
        chosen, room = dict[_Piece, None](), self._budget

        def took(pieces: Iterable[_Piece]) -> bool:
            nonlocal room
            new = [piece for piece in pieces if piece not in chosen]
            if (size := sum(piece[1] for piece in new)) > room:
                return False
            chosen.update(dict.fromkeys(new))
            room -= size
            return True

        read, pointed_to = self._read.copy(), self._pointed_to.copy()
        for piece in read:
            took([piece])
        holders = sorted({*read.values(), *pointed_to}, key=lambda each: (each not in read.values(), each.size))
        too_large = [
            each
            for each in holders
            if each.size > self._budget or not took(self._pieces(each, each.address, each.size))
        ]
        pointers = [(holder, pointer) for holder in too_large for pointer in pointed_to.get(holder, ())]
        for at, (holder, pointer) in enumerate(pointers):
            took(self._pieces(holder, pointer, min(_WINDOW, room // (len(pointers) - at) - _PIECE)))
        return chosen

    def _pieces(self, holder: MemoryRange, address: int, size: int) -> Iterator[_Piece]:
        """Those that cover the part of the range which is in the allocation."""
        if holder.type == "Managed":
            self._failure = self._failure or _MANAGED
            return
        offset = holder.offset_of(address) or 0
        context = None if holder.type == "Host" else known(holder.context) or self._gpu.source.contexts()[0].handle
        for start in range(offset - offset % _PIECE, min(offset + size, holder.size) if size > 0 else 0, _PIECE):
            yield address - offset + start, min(_PIECE, holder.size - start), context

    def _copy(self, piece: _Piece) -> bytes:
        if piece not in self.pieces:
            address, size, context = piece
            try:
                self.pieces[piece] = self._process.read(context, address, size)
            except SourceError as error:
                self.pieces[piece], self._failure = b"", self._failure or Unavailable.because_of(error)
        return self.pieces[piece]


def _open_dump(name: str, folders: Sequence[str]) -> _ReadThrough:
    """The supervisor may move it from the first folder to the second at any moment."""
    for folder in folders:
        paths = glob.glob(f"{glob.escape(os.path.join(folder, name))}.*{DUMP_SUFFIX[1:]}*")
        with suppress(OSError, ValueError, SourceError):
            return _ReadThrough(max(paths, key=os.path.getmtime))
    raise SourceError("the dump was not found")


def _keep(source: _ReadThrough, record: str, budget: int) -> tuple[dict[int, bytes], Unavailable | None]:
    gpu = Snapshot(source, record=lambda: read_record(record))
    if isinstance(gpu.recorded, Unavailable):
        return {}, gpu.recorded
    busy = {grid.device for grid in source.grids()} | {fault.device for fault in source.sm_faults()}
    device = max(source.devices(), key=lambda device: device.id in busy)
    keeper = source.keeper = Keeper(gpu, HeldProcess(socket.socket(fileno=0), device.pci_bus), budget)
    # A call to the driver cannot be interrupted.
    (worker := threading.Thread(target=keeper.collect)).start()
    worker.join(_SECONDS)
    return keeper.kept(), keeper.problem


def main(pid: str, records: str, incoming: str, final: str, budget: str) -> None:
    """Standard input is the connection to the recorder, which lets the process end when that is closed."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.setsid()
    name = f"{os.uname().nodename}.{pid}"
    path = os.path.join(incoming, name + KEPT_SUFFIX)
    try:
        source = _open_dump(name, [incoming, final])
        pieces, problem = _keep(source, os.path.join(records, pid + finding.SUFFIX), int(budget))
        if pieces or problem:
            kept.write(path, source.taken_at(), pieces, problem)
    except Exception as error:  # Whatever it is, the report is to say it.
        kept.write(path, None, {}, Unavailable.because_of(error))
    finally:
        # With any nvdisasm that is still running.
        os.killpg(0, signal.SIGKILL)
