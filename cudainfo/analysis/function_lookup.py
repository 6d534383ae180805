"""Finds the function that a user means."""

from __future__ import annotations

import re
from collections.abc import Callable

from cudainfo.analysis.code import CodeLocation
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.names import full_name, short_name
from cudainfo.errors import SourceError, UsageError
from cudainfo.model import Unavailable

_MOST_LISTED = 5
_LONGEST_LISTED = 80


def function_at_focus(gpu: Snapshot) -> CodeLocation:
    if gpu.focus_warp is None:
        raise UsageError("No function is named and no warp has the focus", "name one from `cudainfo functions`")
    warp = gpu.focus_warp.raw
    place = gpu.code.place(warp.device, warp.pc)
    if isinstance(place, Unavailable):
        raise SourceError(f"The focus is in no known function, since {place.reason}", "name one instead")
    return place


def all_functions(gpu: Snapshot) -> list[CodeLocation]:
    return [
        CodeLocation(function.address, module, cubin, function)
        for module in gpu.source.modules()
        if not isinstance(cubin := gpu.code.cubin(module), Unavailable)
        for function in cubin.functions
    ]


def matching(places: list[CodeLocation], wanted: str) -> list[CodeLocation]:
    """By an address within it, its symbol, its signature or name, or failing those a name without its scope."""
    if re.fullmatch(r"0[xX][0-9a-fA-F]+", wanted):
        pc = int(wanted, 16)
        return [place for place in places if place.cubin.function_at(pc) is place.function]
    tight = wanted.replace(" ", "")
    # As in `scale<4>` for `void ns::scale<4>(float*)`.
    part = re.compile(r"(?:^|[ :*&])" + " ?".join(map(re.escape, tight)) + r"(?:\(|$)")
    tests: tuple[Callable[[str], bool], ...] = (
        lambda symbol: tight in (symbol, short_name(symbol).replace(" ", ""), full_name(symbol).replace(" ", "")),
        lambda symbol: short_name(symbol).endswith(f"::{tight}") or bool(part.search(full_name(symbol))),
    )
    for test in tests:
        if found := [place for place in places if test(place.function.name)]:
            return found
    return []


def one_of(gpu: Snapshot, found: list[CodeLocation], wanted: str) -> tuple[CodeLocation, str | None]:
    """The only one; else the only one that runs or is loaded, with a sentence that says so."""
    distinct = _distinct(found)
    if len(distinct) == 1:
        return distinct[0], None
    try:
        pcs = {(warp.raw.device, warp.raw.pc) for warp in gpu.warps}
        at_work = [*(gpu.code.place(*pc) for pc in pcs), *map(gpu.kernel, gpu.grids)]
    except SourceError:
        at_work = []  # A program that runs in the background still has functions.
    running = {(place.module, place.function) for place in at_work if isinstance(place, CodeLocation)}
    for state, chosen in (
        ("running", [place for place in found if (place.module, place.function) in running]),
        ("loaded", [place for place in found if place.cubin.owner(place.function).address]),
    ):
        if len(_distinct(chosen)) == 1:
            return chosen[0], f"{len(distinct)} functions match {wanted}; this is the one that is {state}."
    listed = "; ".join(map(_describe, distinct[:_MOST_LISTED])) + "; ..." * (len(distinct) > _MOST_LISTED)
    raise UsageError(
        f"{len(distinct)} functions match {wanted} ({listed})",
        "give a Full Name, Mangled Name or Address from `cudainfo functions`, or add --module",
    )


def _distinct(places: list[CodeLocation]) -> list[CodeLocation]:
    """Each context and device has its own copy of a function. A loaded copy stands for the others."""
    copies: dict[tuple[str, bytes], CodeLocation] = {}
    for place in sorted(places, key=lambda place: not place.cubin.owner(place.function).address):
        copies.setdefault((place.function.name, bytes(place.cubin.code(place.function))), place)
    return list(copies.values())


def _describe(place: CodeLocation) -> str:
    name = full_name(place.function.name)
    shown = name if len(name) <= _LONGEST_LISTED else name[:_LONGEST_LISTED] + "..."
    if place.cubin.owner(place.function).address:
        return f"{shown} at {place.function.address:#x}"
    return f"{shown} in module {place.module.handle:#x}"
