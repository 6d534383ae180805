"""Finds the string literal that the driver has loaded at an address.

Loading moves each literal to an address of its own, and the image no longer says where in its section it was.
Its size is left, so only literals of one length need telling apart.
"""

from __future__ import annotations

import re
from typing import NamedTuple, TypeVar

from cudainfo.cubin.elf import DAMAGE, SYMBOL, Elf

_T = TypeVar("_T")
_SECTION = ".nv.global.init"
_LITERAL_NAME = re.compile(r"\$_?str|__unnamed_|^(assert(Message|File|Func)|printfFormat|printfPrefix)_\d")
"""As nvcc and Triton name them."""


class Literal(NamedTuple):
    text: str
    is_proved: bool


def literal_at(elf: Elf, address: int) -> Literal | None:
    try:
        section, table = elf.sections.index(elf.by_name[_SECTION]), elf.by_name[".symtab"]
        names = elf.strings_in(table.link)
        rows = SYMBOL.iter_unpack(elf.contents(table))
        symbols = [(at, size, names[name]) for name, _, _, home, at, size in rows if home == section and size]
    except DAMAGE:
        return None
    size = next((size for at, size, _ in symbols if at == address), 0)
    alike = [at for at, other, name in in_layout_order(symbols) if other == size and _LITERAL_NAME.search(name)]
    pieces = elf.read(_SECTION).split(b"\0")[:-1]
    # The first literal may follow other data without a zero between them.
    if len(texts := [piece for piece in pieces if len(piece) == size - 1]) < len(alike):
        texts[:0] = [
            piece[1 - size :] for piece in pieces if len(piece) >= size and not piece.decode("latin1").isprintable()
        ][-1:]
    if address not in alike or len(texts) < len(alike) or (len(texts) > len(alike) and len(set(texts)) > 1):
        return None
    return Literal(texts[alike.index(address)].decode(errors="replace"), len(set(texts)) == 1)


def in_layout_order(symbols: list[_T]) -> list[_T]:
    """The order that ptxas's merge sort leaves symbols of equal size in. tests/compiler/test_replay.py checks it."""
    if len(symbols) < 2:
        return symbols
    return in_layout_order(symbols[::2][::-1]) + in_layout_order(symbols[1::2][::-1])
