"""Finds the kernels that can come to a line or a function."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable
from typing import NamedTuple

from cudainfo.cubin.calls import Calls
from cudainfo.cubin.elf import FunctionSymbol
from cudainfo.cubin.image import Cubin
from cudainfo.cubin.names import short_name, shorten
from cudainfo.errors import UsageError
from cudainfo.support.caching import cached_on_self


class Location(NamedTuple):
    name: str
    """Of a function, or with a line of a file."""
    line: int | None = None

    def __str__(self) -> str:
        return self.name if self.line is None else f"{self.name}:{self.line}"

    def names(self, symbol: str) -> bool:
        """As gdb does, it takes a name in any namespace, and with any template arguments."""
        if self.line is not None or self.name == symbol:
            return self.name == symbol
        wanted = shorten(self.name)
        return wanted.rpartition("::")[2] in symbol and f"::{short_name(symbol)}".endswith(f"::{wanted}")

    def may_be_in(self, image: bytes) -> bool:
        """Spares parsing most of a framework's modules."""
        word = shorten(self.name).rpartition("::")[2] if self.line is None else posixpath.basename(self.name)
        return word.encode(errors="surrogateescape") in image

    def functions_in(self, cubin: Cubin) -> list[FunctionSymbol]:
        """Like gdb, it moves on from a line that has no code to the next one that has."""
        if self.line is None:
            return [function for function in cubin.functions if self.names(function.name)]
        ending = "/" + posixpath.normpath(self.name).lstrip("/")
        lines = [
            (line, function)
            for function in cubin.functions
            for path, line in cubin.lines_of(function)
            if line >= self.line and f"/{posixpath.normpath(path)}".endswith(ending)
        ]
        first = min((line for line, _ in lines), default=None)
        return [function for line, function in lines if line == first]


def location_of(text: str, current_file: str | None) -> Location:
    if found := re.fullmatch(r"(?:(.*[^:]):)?\s*(\d{1,9})", text):
        if not (file := found[1] or current_file):
            raise UsageError("No source file is current", f"name one, as in kernel.cu:{found[2]}")
        return Location(file.strip(), int(found[2]))
    if not re.match(r"(::)?[A-Za-z_]", text) or re.search(r"\sif\b|(?<!:):(?!:)", text):
        remedy = "write FILE:LINE or a kernel's name, and any condition with --block, --thread or --filter"
        raise UsageError(f"{text!r} is no line and no name", remedy)
    return Location(text.removeprefix("::"))


def kernels_reaching(cubin: Cubin, functions: Iterable[FunctionSymbol]) -> list[FunctionSymbol]:
    """The kernels of this module that are those functions, or may call them."""
    owners = set(map(cubin.owner, functions))
    called = {owner.section for owner in owners if not owner.is_kernel}
    kernels = (function for function in cubin.functions if function.is_kernel)
    return [each for each in kernels if each in owners or (called and called & _sections_reached(cubin, each))]


@cached_on_self
def _sections_reached(cubin: Cubin, kernel: FunctionSymbol) -> set[int]:
    return {function.section for function, _ in Calls(cubin).reached_from(kernel)}
