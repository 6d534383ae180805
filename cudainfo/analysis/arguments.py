"""The arguments of a grid, as scalars with their values."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from cudainfo.analysis.hierarchy import FinishedGrid, RecordedGrid, ResidentGrid
from cudainfo.analysis.memory.value_types import Type, declared_type
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.parameters import Parameter, Parameters, parameters, typed
from cudainfo.model import Address, Unavailable, known
from cudainfo.model.summary.faults import ArgumentValue
from cudainfo.sass.constants import words_read
from cudainfo.support.caching import cached_on_self

if TYPE_CHECKING:
    from cudainfo.analysis.triton.signature import Signature

_UNRECORDED = Unavailable("the record does not hold the launch's arguments")
_UNREAD = Unavailable("the source does not hold the grid's arguments")
_INTEGER = re.compile(r"((un)?signed|char|short|int|long|bool|__int128| )+")
_POINTER_LIKE = range(1 << 46, 1 << 48)
"""Where Linux puts heaps, stacks and mappings, the GPU's among them. Few integers are so large."""
_SMALL = 1 << 20
"""The low word of one in 4,096 randomised addresses is less, as are most integers."""


class Argument(NamedTuple):
    """A parameter, or a member or a word of one."""

    grid: ResidentGrid
    parameter: Parameter
    offset: int
    size: int
    name: str | None
    type: str | None
    value: int | float
    """An `Address` for a pointer, and for 8 bytes of unknown type that look like one."""

    @property
    def is_whole(self) -> bool:
        return self.size == self.parameter.size

    @property
    def pointee(self) -> str:
        """The C type that it points to. Empty if it is no pointer of a known type."""
        kind = self.parameter.type or self.type
        return kind[:-1] if self.is_whole and kind and kind.endswith("*") else ""

    @property
    def summarised(self) -> ArgumentValue:
        is_pointer = isinstance(self.value, Address)
        member = None if self.is_whole else self.offset - self.parameter.offset
        number = int(self.value) if is_pointer else self.value
        return ArgumentValue(self.parameter.number, self.offset, self.type, number, is_pointer, member, self.name)


@cached_on_self
def passed(gpu: Snapshot, grid: ResidentGrid) -> tuple[Parameters, bytes] | Unavailable:
    kept = None
    if isinstance(grid, RecordedGrid):
        if (kept := grid.launch.passed) is None:
            return _UNRECORDED
        if not isinstance(grid, FinishedGrid):
            each = typed(grid.launch.kernel or "", [(number, *place) for number, place in enumerate(kept.places)])
            return Parameters(0, len(kept.arguments), each), kept.arguments
    kernel = gpu.kernel(grid)
    layout = kernel if isinstance(kernel, Unavailable) else parameters(kernel.cubin, kernel.function)
    if isinstance(layout, Unavailable):
        return layout
    if kept:
        return layout, kept.arguments
    data = gpu.source.parameters(grid.raw, layout.start, layout.size) if layout.size else b""
    return _UNREAD if data is None else (layout, data)


def triton_signature(gpu: Snapshot, grid: ResidentGrid) -> Signature | None:
    """None for a kernel that Triton did not compile."""
    return _triton_signature(gpu, grid, repr(gpu.sources))


@cached_on_self
def _triton_signature(gpu: Snapshot, grid: ResidentGrid, _sources: str) -> Signature | None:
    if isinstance(grid, RecordedGrid) and not isinstance(grid, FinishedGrid):
        found = known(passed(gpu, grid)) if grid.launch.configuration else None
        kernel, layout = None, found and found[0]
    else:
        kernel = known(gpu.kernel(grid))
        layout = known(parameters(kernel.cubin, kernel.function)) if kernel and kernel.cubin.is_tritons else None
    if not layout:
        return None
    from cudainfo.analysis.triton.signature import signature

    return signature(gpu, grid, kernel, layout.each)


def arguments(gpu: Snapshot, grid: ResidentGrid, reads_dwarf: bool) -> list[Argument] | Unavailable:
    """A summary does without DWARF, to save the import of pyelftools."""
    return _arguments(gpu, grid, reads_dwarf, repr(gpu.sources))


@cached_on_self
def _arguments(gpu: Snapshot, grid: ResidentGrid, reads_dwarf: bool, _sources: str) -> list[Argument] | Unavailable:
    if isinstance(found := passed(gpu, grid), Unavailable):
        return found
    (layout, data), rows, described = found, list[Argument](), None
    if triton := triton_signature(gpu, grid):
        layout = layout._replace(each=triton.parameters)
    elif reads_dwarf and (kernel := known(gpu.kernel(grid))) and ".debug_info" in kernel.cubin.elf.by_name:
        from cudainfo.cubin.dwarf.members import members

        described = members(kernel.cubin.elf, kernel.function.name)
    if described is None or len(described) != len(layout.each):
        described = [[] for _ in layout.each]
    for parameter, scalars in zip(layout.each, described, strict=True):
        whole = data[parameter.offset : parameter.offset + parameter.size]
        for at, size, name, kind, plain in scalars or _words(gpu, grid, parameter, whole):
            if 0 < len(raw := whole[at : at + size]) == size:
                rows.append(Argument(grid, parameter, parameter.offset + at, size, name, kind, _value(gpu, raw, plain)))
    return rows


def _words(
    gpu: Snapshot, grid: ResidentGrid, parameter: Parameter, data: bytes
) -> Iterator[tuple[int, int, str | None, str | None, str | None]]:
    """A scalar is one row. A structure of unknown layout has one for each word, or pair of words that is a pointer."""
    kind, name = parameter.type, parameter.name
    shown = parameter.spelled or (None if parameter.is_global_pointer and kind == "void *" else kind)
    if len(data) <= 8 and (kind is None or _float_type(kind, data) or _is_pointer(kind) or is_integer(kind)):
        yield 0, len(data), name, shown, kind
        return
    at = 0
    while at < len(data):
        offset, pair = parameter.offset + at, data[at : at + 8]
        is_pair = offset % 8 == 0 and _looks_like_pointer(gpu, pair) and not _is_two_words(gpu, grid, offset, pair)
        size = min(8 if is_pair else 4, len(data) - at)
        yield at, size, name, shown, None
        at += size


def _is_two_words(gpu: Snapshot, grid: ResidentGrid, offset: int, raw: bytes) -> bool:
    """Whether 8 bytes only look like a pointer. The padding beside an `int` often has half of an old one."""
    number, read = int.from_bytes(raw, "little"), _words_read(gpu, grid)
    halves, is_small = (offset in read) + (offset + 4 in read), number % (1 << 32) < _SMALL
    if (halves == 2 and not is_small) or gpu.addresses.was_allocated(number):
        return False
    host, recorded = gpu.addresses.on_host(number), known(gpu.recorded)
    if halves == 1 or (host and host.is_proved):
        return halves == 1
    if host:
        return is_small or bool(recorded and recorded.record.host_mappings)
    # The GPU's allocations are so aligned that a small low word is usual there.
    return is_small and halves == 0 and (recorded is not None or number >> 47 > 0)


@cached_on_self
def _words_read(gpu: Snapshot, grid: ResidentGrid) -> set[int]:
    """Returns the offsets of the parameters' words that the kernel's code names. A queued launch has no code yet."""
    if isinstance(grid, RecordedGrid) and not isinstance(grid, FinishedGrid):
        return set()
    kernel, found = known(gpu.kernel(grid)), known(passed(gpu, grid))
    cfg = kernel and known(kernel.cubin.cfg(kernel.function))
    return {at - found[0].start for at in words_read(cfg, 0)} if cfg and found else set()


def _looks_like_pointer(gpu: Snapshot, raw: bytes) -> bool:
    """Memory pools have low addresses, which two integers can look like, so those must be in a known allocation."""
    number = int.from_bytes(raw, "little") if len(raw) == 8 else 0
    return number in _POINTER_LIKE or (number >> 32 > 0 and gpu.addresses.was_allocated(number))


def is_integer(kind: str | None) -> bool:
    return bool(_INTEGER.fullmatch(kind or ""))


def _is_pointer(kind: str) -> bool:
    return kind.endswith(("*", "&")) or ("(*)" in kind and kind.endswith((")", "]")))


def _float_type(kind: str | None, raw: bytes) -> Type | None:
    found = declared_type(kind) if kind else None
    return found if found and found.is_float and found.size == len(raw) else None


def _value(gpu: Snapshot, raw: bytes, kind: str | None) -> int | float:
    if float_type := _float_type(kind, raw):
        return float_type.values(raw)[0]
    unsigned = int.from_bytes(raw, "little")
    if _is_pointer(kind or "") or (not is_integer(kind) and _looks_like_pointer(gpu, raw)):
        return Address(unsigned)
    return unsigned if kind and re.search("unsigned|bool", kind) else int.from_bytes(raw, "little", signed=True)
