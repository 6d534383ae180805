"""Looks a function up by name, symbol or address."""

from __future__ import annotations

import re
from collections.abc import Callable

from cudainfo.analysis.code import CodeLocation
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.names import full_name, short_name
from cudainfo.errors import SourceError, UsageError
from cudainfo.model import Unavailable

_MAX_LISTED = 5
_MAX_NAME_LENGTH = 80


def function_at_focus(gpu: Snapshot) -> CodeLocation:
    if gpu.focus_warp is None:
        raise UsageError("No function was given and no warp has the focus", "name one from `cudainfo functions`")
    warp = gpu.focus_warp.raw
    place = gpu.code.place(warp.device, warp.pc)
    if isinstance(place, Unavailable):
        raise SourceError(f"The focus is in no known function, since {place.reason}", "give a function's name")
    return place


def matching(places: list[CodeLocation], wanted: str) -> list[CodeLocation]:
    """Matches an address, symbol, signature or name; if none matches, tries the name without its scope."""
    if re.fullmatch(r"0[xX][0-9a-fA-F]+", wanted):
        pc = int(wanted, 16)
        return [place for place in places if place.cubin.function_at(pc) is place.function]
    unspaced = wanted.replace(" ", "")
    # As in `scale<4>` for `void ns::scale<4>(float*)`.
    unscoped = re.compile(r"(?:^|[ :*&])" + " ?".join(map(re.escape, unspaced)) + r"(?:\(|$)")
    tests: tuple[Callable[[str], bool], ...] = (
        lambda symbol: unspaced in (symbol, short_name(symbol).replace(" ", ""), full_name(symbol).replace(" ", "")),
        lambda symbol: short_name(symbol).endswith(f"::{unspaced}") or bool(unscoped.search(full_name(symbol))),
    )
    for test in tests:
        if found := [place for place in places if test(place.function.name)]:
            return found
    return []


def one_of(gpu: Snapshot, found: list[CodeLocation], wanted: str) -> tuple[CodeLocation, str | None]:
    """Returns the only match, or else the only running or loaded one with a note that explains the choice."""
    distinct = _distinct(found)
    if len(distinct) == 1:
        return distinct[0], None
    try:
        pcs = {(warp.raw.device, warp.raw.pc) for warp in gpu.warps}
        executing = [*(gpu.code.place(*pc) for pc in pcs), *map(gpu.kernel, gpu.grids)]
    except SourceError:
        executing = []  # Warps cannot be read while the program runs in the background.
    running = {(place.module, place.function) for place in executing if isinstance(place, CodeLocation)}
    for state, chosen in (
        ("running", [place for place in found if (place.module, place.function) in running]),
        ("loaded", [place for place in found if place.cubin.owner(place.function).address]),
    ):
        if len(_distinct(chosen)) == 1:
            return chosen[0], f"{len(distinct)} functions match {wanted}; this is the one that is {state}."
    listed = "; ".join(map(_describe, distinct[:_MAX_LISTED])) + ("; ..." if len(distinct) > _MAX_LISTED else "")
    raise UsageError(
        f"{len(distinct)} functions match {wanted} ({listed})",
        "give a Full Name, Mangled Name or Address from `cudainfo functions`, or add --module",
    )


def _distinct(places: list[CodeLocation]) -> list[CodeLocation]:
    """Removes the copies of a function in other contexts and devices, preferring one that is loaded."""
    copies: dict[tuple[str, bytes], CodeLocation] = {}
    for place in sorted(places, key=lambda place: not place.cubin.owner(place.function).address):
        copies.setdefault((place.function.name, bytes(place.cubin.code(place.function))), place)
    return list(copies.values())


def _describe(place: CodeLocation) -> str:
    name = full_name(place.function.name)
    shown = name if len(name) <= _MAX_NAME_LENGTH else name[:_MAX_NAME_LENGTH] + "..."
    if place.cubin.owner(place.function).address:
        return f"{shown} at {place.function.address:#x}"
    return f"{shown} in module {place.module.handle:#x}"
