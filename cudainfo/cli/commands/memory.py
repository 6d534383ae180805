"""`cudainfo memory` and `cudainfo whereis`."""

from __future__ import annotations

import json
import re
from argparse import Namespace
from bisect import bisect_left

from cudainfo.analysis.coordinates import Coordinates, find_lane
from cudainfo.analysis.faults.addresses import SHARED_OFFSET_MASK
from cudainfo.analysis.memory.address_lookup import Answer
from cudainfo.analysis.memory.value_types import HEX, TYPES, Type, type_named
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cli.arguments import coordinates, open_snapshot, view_of
from cudainfo.cli.commands.page import show_rows
from cudainfo.cli.environment import Environment
from cudainfo.errors import SourceError, UsageError
from cudainfo.model import Unavailable
from cudainfo.pages.memory import page_of
from cudainfo.query import Query
from cudainfo.report.cells import printable
from cudainfo.support.phrases import spell

MOST_VALUES = 1 << 22
_USUAL_BYTES, _USUAL_VALUES = 256, 32
_TERM = r"(0x[0-9a-f]{1,32}|[0-9]{1,32})"


def show_memory(arguments: Namespace, environment: Environment) -> None:
    kind = type_named(arguments.type or HEX)
    if kind is None:
        raise UsageError(f"There is no type {arguments.type!r}", f"the types are {', '.join(TYPES)}")
    if arguments.count is not None and not 0 < arguments.count <= MOST_VALUES:
        raise UsageError(f"--count must be from 1 to {MOST_VALUES:,}", "read more in parts")
    address, is_shared = _address(arguments, environment)
    gpu, _ = open_snapshot(arguments, environment)
    place = coordinates(arguments)
    size = kind.size * (arguments.count or (_USUAL_BYTES if kind.name == HEX else _USUAL_VALUES))
    if is_shared or arguments.shared or place.are_given:
        address &= SHARED_OFFSET_MASK
        data, notes = _shared(gpu, place, address, size)
    else:
        data, notes = _global(gpu, address, size, kind, is_exact=arguments.count is not None)
    if len(data) < kind.size:
        raise SourceError(f"Only {len(data)} of a {kind.name}'s {kind.size} bytes are there", "try --type hex")
    page = page_of(address, data, kind)
    view = view_of(arguments)._replace(offset=arguments.offset or 0, limit=arguments.limit or 0)
    show_rows(Query(page, view).run(gpu, page.rows(gpu)), notes, arguments.format, environment)


def _global(gpu: Snapshot, address: int, size: int, kind: Type, is_exact: bool) -> tuple[bytes, list[str]]:
    notes = []
    if holder := gpu.whereabouts.holder(address):
        left = holder.size - (holder.offset_of(address) or 0)
        if left < size and not is_exact:
            size = max(left, kind.size)
        if left < size:
            notes.append(f"The allocation ends at {address + left:#x}; what follows is not part of it.")
    elif not isinstance(gpu.recorded, Unavailable):
        notes.append(_sentence(gpu, address))
    data = gpu.source.global_memory(address, size)
    if not data:
        remedy = "add --shared if it is in shared memory" if address <= SHARED_OFFSET_MASK else _remedy(gpu, address)
        raise SourceError(f"{_sentence(gpu, address).rstrip('.')}", remedy)
    if len(data) < size:
        notes.append(f"Only {len(data):,} of {size:,} bytes can be read: {_sentence(gpu, address + len(data))}")
    return data, notes


def _remedy(gpu: Snapshot, address: int) -> str:
    verdict = gpu.whereabouts.of(address)[-1].verdict
    if verdict == "window":
        return "add --shared for shared memory, and use cuda-gdb's `x` for local"
    if verdict == "not dumped":
        return gpu.whereabouts.why_unread()
    return "`cudainfo allocations` lists what there is to read"


def _shared(gpu: Snapshot, place: Coordinates, offset: int, size: int) -> tuple[bytes, list[str]]:
    if gpu.focus_warp is None and not place.are_given:
        raise UsageError("No block has the focus", "name the one whose shared memory you mean with --block")
    warp = find_lane(gpu, place)[0]
    block = f"block {spell(warp.block.idx)}"
    # A read fails whole, and not every source says how much there is.
    readable = bisect_left(
        range(1, size + 1), True, key=lambda n: gpu.source.shared_memory(warp.raw, offset, n) is None
    )
    if data := readable and gpu.source.shared_memory(warp.raw, offset, readable):
        return data, [f"Shared memory of {block}" + f", which ends at {offset + readable:#x}" * (readable < size) + "."]
    if gpu.source.shared_memory(warp.raw, 0, 1) is not None:
        raise SourceError(f"{offset:#x} is past the end of the shared memory of {block}", "check the address")
    why = "cuda-gdb cannot read any" if gpu.is_live else "it was not dumped (`cudainfo run` keeps it)"
    raise SourceError(f"There is no shared memory of {block} to show: it has none, or {why}.")


def _sentence(gpu: Snapshot, address: int) -> str:
    return f"{address:#x} is {gpu.whereabouts.in_words(address)}."


def show_whereabouts(arguments: Namespace, environment: Environment) -> None:
    address, is_shared = _address(arguments, environment)
    gpu, _ = open_snapshot(arguments, environment)
    if is_shared:
        answers = [Answer("window", "in a block's shared memory")]
    elif arguments.core is None and environment.debugged is None:
        answers = gpu.whereabouts.placed(address) or [Answer("unknown", "in no recorded allocation, nor near one")]
    else:
        answers = gpu.whereabouts.of(address)
    if isinstance(gpu.recorded, Unavailable):
        notes = [f"The allocations are unknown, because {gpu.recorded.reason}."]
    else:
        notes = [f"Allocations may be missing or wrong: {gap}." for gap in gpu.recorded.gaps()]
    if arguments.format == "json":
        environment.write(json.dumps({"address": address, "answers": list(map(_data, answers)), "notes": notes}) + "\n")
    else:
        starts = (f"{address:#x} is ", *["It is "] * len(answers))
        environment.write("".join(printable(f"{s}{a.text}.") + "\n" for s, a in zip(starts, answers, strict=False)))
    for note in notes:
        environment.notify(note)


def _data(answer: Answer) -> dict[str, object]:
    stretch = answer.stretch
    allocation = stretch and {
        "address": stretch.address,
        "size": stretch.size,
        "api": stretch.api,
        "name": stretch.name,
    }
    return {"verdict": answer.verdict, "text": answer.text, "allocation": allocation, "offset": answer.offset}


def _address(arguments: Namespace, environment: Environment) -> tuple[int, bool]:
    """And whether its type says that it is in shared memory."""
    text = " ".join(arguments.operands).strip("'\" ")
    if not text:
        raise UsageError("No address is named", f"write one, as in `cudainfo {arguments.command} 0x7f0000000000`")
    plain, is_shared = re.sub(r"\s*([+-])\s*", r"\1", text.lower()), False
    if re.fullmatch(rf"{_TERM}([+-]{_TERM})*", plain):
        terms = re.findall(rf"(-?){_TERM}", plain)
        address = sum(int(sign + digits, 16 if "x" in digits else 10) for sign, digits in terms)
    elif environment.debugger and arguments.core is None:
        address, is_shared = environment.debugger().address_of(text)
    elif re.fullmatch(r"[0-9a-f]{6,16}", plain):
        address = int(plain, 16)
    else:
        raise UsageError(
            f"{text!r} is not an address", "write a number such as 0x7f00, since only cuda-gdb knows names"
        )
    if not 0 <= address < 1 << 64:
        raise UsageError(f"{text} is outside the 64 bits that an address has", "check it")
    return address, is_shared
