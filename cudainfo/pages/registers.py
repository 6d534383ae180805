"""The registers page."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import cache, lru_cache

from cudainfo.analysis.hierarchy import ResidentWarp
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.pages.declaration import ON_REQUEST, Column, Item, Read, Style, depending_on
from cudainfo.pages.lanes import LANES, Lane
from cudainfo.support.caching import cached_on_self

_REGISTERS, _UNIFORM_REGISTERS, _PREDICATES = 255, 80, 7
_FORMS = {"64": "Q", "s32": "i", "u32": "I", "f32": "f", "s64": "q", "u64": "Q", "f64": "d"}
"""The suffixes, each with its `struct` format."""
_LANES_KEPT = 4096


@cached_on_self
def _reader(gpu: Snapshot) -> Callable[[ResidentWarp, int], Sequence[int]]:
    """Keeps the latest lanes' registers, which a debugger is slow to read and a full GPU has too many of."""
    source = gpu.source
    return lru_cache(_LANES_KEPT)(lambda warp, lane: source.registers(warp.raw, lane) or ())


def _registers(gpu: Snapshot, row: Lane) -> Sequence[int]:
    return _reader(gpu)(*row) if row[0].raw.valid_mask >> row[1] & 1 else ()


def _live_warp(_gpu: Snapshot, row: Lane) -> ResidentWarp | None:
    return row[0] if row[0].raw.valid_mask >> row[1] & 1 else None


@cached_on_self
def _of_warp(gpu: Snapshot, warp: ResidentWarp, number: int) -> int | None:
    return gpu.source.uniform_register(warp.raw, number)


def _register(number: int) -> Read:
    return Item(_registers, number)


def _uniform(number: int) -> Read:
    return lambda gpu, row: _of_warp(gpu, row[0], number) if _live_warp(gpu, row) else None


def _word_columns(name: str, number: int, rank: int, word: Callable[[int], Read]) -> list[Column]:
    pair = word(number), word(number + 1)

    def in_form(suffix: str, form: str) -> Column:
        def read(gpu: Snapshot, row: Lane) -> int | float | None:
            words = [read(gpu, row) for read in pair[: struct.calcsize(form) // 4]]
            if None in words:
                return None
            from cudainfo.analysis.memory.floats import Float32

            value: int | float = struct.unpack(f"<{form}", struct.pack(f"<{len(words)}I", *words))[0]
            return Float32(value) if form == "f" else value

        style = Style.ADDRESS if suffix == "64" else Style.NUMBER
        return Column(
            f"{name}.{suffix}", style, ON_REQUEST, f"{name} as {suffix}", read, is_costly=True, has_floats=form == "f"
        )

    plain = Column(name, Style.ADDRESS, rank, "A register", pair[0], is_occasional=True)
    return [plain, *(in_form(suffix, form) for suffix, form in _FORMS.items() if "64" not in suffix or number % 2 == 0)]


def _predicate_column(number: int, is_uniform: bool) -> Column:
    def read(gpu: Snapshot, row: Lane) -> int | None:
        raw, lane = row[0].raw, row[1]
        if not raw.valid_mask >> lane & 1:
            return None
        return gpu.source.uniform_predicate(raw, number) if is_uniform else gpu.source.predicate(raw, lane, number)

    return Column(
        f"UP{number}" if is_uniform else f"P{number}", Style.FLAG, 400 if is_uniform else 260, "A predicate", read
    )


@cache
def _columns() -> tuple[Column, ...]:
    """A narrow table keeps the lowest registers."""
    return (
        *(column for n in range(_REGISTERS) for column in _word_columns(f"R{n}", n, 3 + n, _register)),
        *(_predicate_column(n, is_uniform=False) for n in range(_PREDICATES)),
        *depending_on(
            _live_warp,
            *(column for n in range(_UNIFORM_REGISTERS) for column in _word_columns(f"UR{n}", n, 300 + n, _uniform)),
            *(_predicate_column(n, is_uniform=True) for n in range(_PREDICATES)),
        ),
    )


_BESIDE_REGISTERS = ("Current", "Lane")
_ON_REQUEST = ("Device", "Grid ID", "blockIdx", "Warp Index", "threadIdx", "PC", "Status")
REGISTERS = LANES._replace(
    name="registers",
    help="The lanes of the focus warp, or of another, by their registers: the columns R0, P0, UR0, UP0 and so on. "
    "A suffix reads a register in another form: R4.s32, R4.u32 and R4.f32, or with the next one R4.64, R4.s64, R4.u64 "
    "and R4.f64. --find searches every lane for a float instead.",
    columns=tuple(
        column if column.name in _BESIDE_REGISTERS else column._replace(rank=ON_REQUEST)
        for column in LANES.columns
        if column.name in (*_BESIDE_REGISTERS, *_ON_REQUEST)
    ),
    more_columns=_columns,
    counted_by=None,
    label_columns=("Lane",),
    start_column="R0",
)
