"""The part of a live record that a debugger reads and writes: each kernel's launches, and when to stop for them."""

from __future__ import annotations

import os
from typing import NamedTuple

from cudainfo.errors import SourceError
from cudainfo.model import Dim3
from cudainfo.recorder import layout

LOADING, LAUNCHING = "cudainfo_loading", "cudainfo_launching"
"""The empty functions of native/cuda/debugger.c, whose arguments are an Offer and a LaunchNotice."""


class Launched(NamedTuple):
    number: int
    symbol: str
    launches: int
    largest_grid: Dim3
    largest_block: Dim3
    has_one_stream: bool


class LaunchCounters:
    def __init__(self, path: str) -> None:
        self._path = path

    def read(self) -> list[Launched]:
        """Raises SourceError."""
        if not os.path.exists(self._path):
            return []
        _, (_, _, kernels, names, *_), _ = layout.load(self._path)
        return [
            Launched(
                number,
                names.data[each.name : names.data.find(0, each.name)].decode(errors="replace"),
                each.launches,
                each.largest_grid,
                each.largest_block,
                bool(each.stream),
            )
            for number, each in enumerate(kernels.entries())
            if each.launches and each.name
        ]

    def write(self, number: int, **members: int) -> None:
        """Raises SourceError."""
        offset, size, *_ = layout.load_header(self._path).kernels
        form = layout.form_of("Kernel", entry_size=size)
        try:
            with open(self._path, "r+b", buffering=0) as file:
                file.seek(offset + number * size)
                entry = form.unpack_at(file.read(size), 0)
                # The members before these are the program's, which runs on after `detach`.
                file.seek(form.offsets["counter"] - size, 1)
                file.write(form.pack(entry._replace(**members))[form.offsets["counter"] :])
        except OSError as error:
            raise SourceError(f"{self._path} cannot be written ({error.strerror})", "run the program again") from None
