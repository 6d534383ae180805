"""Checks the arguments of the API, which the commands pass on as they were typed."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from cudainfo.analysis.coordinates import Coordinates, as_dim3
from cudainfo.api.sources import Debugger
from cudainfo.errors import UsageError
from cudainfo.pages import PAGES, Page
from cudainfo.query import View
from filter_lang.errors import closest

Texts = str | Sequence[str] | None
"""An option that the command lets you repeat."""
Index = int | str | Sequence[int] | None
_TERM = r"(0x[0-9a-f]{1,32}|[0-9]{1,32})"


def texts(value: Texts) -> list[str]:
    found = [value] if isinstance(value, str) else [] if value is None else value
    if not isinstance(found, Sequence) or not all(isinstance(text, str) for text in found):
        raise UsageError(f"{value!r} is not text", "give a string or a list of strings")
    return list(found)


def whole_number(name: str, value: int | None, least: int = 0) -> int | None:
    if value is not None and not (hasattr(value, "__index__") and value >= least):
        raise UsageError(f"{name} is {value!r}", f"give a whole number, {least} or more")
    return value if value is None else int(value)


def all_of(filters: Texts) -> str:
    found = [text for text in texts(filters) if text.strip()]
    return found[0] if len(found) == 1 else " && ".join(f"({text})" for text in found)


def view(
    filter: Texts,
    columns: Texts,
    sort: Texts,
    group_by: Texts,
    sum: Texts,
    offset: int | None = 0,
    limit: int | None = 0,
) -> View:
    columns, sort, group_by, sum = (",".join(texts(names)) for names in (columns, sort, group_by, sum))
    offset, limit = whole_number("offset", offset), whole_number("limit", limit)
    return View(all_of(filter), columns, sort, group_by, sum, offset or 0, limit or 0)


def coordinates(device: int | None, grid: int | None, block: Index, warp: int | None, thread: Index) -> Coordinates:
    if warp is not None and thread is not None:
        raise UsageError("--warp and --thread both pick a warp", "give only one")
    try:
        block_idx, thread_idx = (None if index is None else as_dim3(index) for index in (block, thread))
    except ValueError as error:
        raise UsageError(f"{error}.") from None
    return Coordinates(whole_number("device", device), grid, block_idx, whole_number("warp", warp), thread_idx)


def page_named(word: str) -> Page:
    if word.lower() in PAGES:
        return PAGES[word.lower()]
    if os.path.isfile(word):
        raise UsageError(f"There is no page {word!r}", f"to open that file, write --core {word}")
    guess = closest(word, PAGES)
    remedy = f"did you mean {guess}?" if guess else f"the pages are {', '.join(PAGES)}."
    raise UsageError(f"There is no page {word!r}", remedy)


def address(value: int | str, debugger: Debugger | None) -> tuple[int, bool]:
    """The address, and whether its C type says that it is in shared memory."""
    text = str(value).strip("'\" ")
    plain, is_shared = re.sub(r"\s*([+-])\s*", r"\1", text.lower()), False
    if re.fullmatch(rf"{_TERM}([+-]{_TERM})*", plain):
        terms = re.findall(rf"(-?){_TERM}", plain)
        found = sum(int(sign + digits, 16 if "x" in digits else 10) for sign, digits in terms)
    elif debugger:
        found, is_shared = debugger.address_of(text)
    elif re.fullmatch(r"[0-9a-f]{6,16}", plain):
        found = int(plain, 16)
    else:
        remedy = "write a number such as 0x7f00, since only cuda-gdb knows names"
        raise UsageError(f"{text!r} is not an address", remedy)
    if not 0 <= found < 1 << 64:
        raise UsageError(f"{text} is outside the 64 bits that an address has", "check it")
    return found, is_shared
