"""Names return addresses in the host's programs and libraries: functions by their symbols, lines by addr2line."""

from __future__ import annotations

import mmap
import re
from bisect import bisect_left
from collections.abc import Iterable
from typing import NamedTuple

from cudainfo.cubin.elf import DAMAGE, SYMBOL, Elf
from cudainfo.model import Unavailable
from cudainfo.support import tools

_SYMBOL_TABLES = (".symtab", ".dynsym")
_STT_FUNC = 2
_SECONDS = 60
_NO_TOOL = Unavailable("addr2line is not installed")
_ANSWER = re.compile(r"^(?!0x)(.*)\n(.*):(\d+|\?)(?: \(discriminator \d+\))?$", re.MULTILINE)


class NativeFrame(NamedTuple):
    symbol: str | None
    path: str | None = None
    line: int | None = None


def resolve(path: str, offsets: Iterable[int], with_lines: bool) -> dict[int, list[NativeFrame]]:
    """Inlined frames come first. A return address can be past its function, so the byte before it is looked up."""
    calls = sorted(offset - 1 for offset in offsets if offset)
    try:
        with open(path, "rb") as file:
            elf = Elf(memoryview(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)))
        symbols = _symbols(elf, calls)
        lines = _lines(path, calls) if with_lines and ".debug_line" in elf.by_name else {}
    except (OSError, *DAMAGE):
        return {}
    return {call + 1: lines.get(call) or [NativeFrame(symbols.get(call))] for call in calls}


def _symbols(elf: Elf, calls: list[int]) -> dict[int, str]:
    """addr2line would name the nearest symbol, which in a stripped file is another function's."""
    table = next((elf.by_name[name] for name in _SYMBOL_TABLES if name in elf.by_name), None)
    found = {}
    for name, info, _, _, start, size in SYMBOL.iter_unpack(elf.contents(table)) if table else ():
        if table and info & 0xF == _STT_FUNC:
            for call in calls[bisect_left(calls, start) : bisect_left(calls, start + size)]:
                found[call] = elf.strings_in(table.link)[name]
    return found


def _lines(path: str, calls: list[int]) -> dict[int, list[NativeFrame]]:
    tool = tools.find(["addr2line"], _NO_TOOL)
    if isinstance(tool, Unavailable):
        return {}
    result = tools.run([tool[0], "-afi", "-e", path, *map(hex, calls)], _SECONDS)
    answers = [] if isinstance(result, Unavailable) else re.split(r"(?m)^0x[0-9a-f]+\n", result.stdout)[1:]
    return {
        call: [
            NativeFrame(symbol, file, int(line)) for symbol, file, line in _ANSWER.findall(answer) if line not in "0?"
        ]
        for call, answer in zip(calls, answers, strict=False)
    }
