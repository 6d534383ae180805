"""Writes what large jobs leave behind: each rank's note, and its saved summary or its record."""

import json
import struct
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from cudainfo.model.collectives import OPERATIONS, RECEIVE, SEND
from cudainfo.recorder import layout

ROOT = Path(__file__).resolve().parents[1]
RING, STEPS, TIME = 4096, 5000, 1_800_000_000
ODD = 5
"""The rank that has not begun the last step."""


class Op(NamedTuple):
    """A call in each step. The communicator is a range of the job's ranks, and `peer` is one of those."""

    ranks: range
    operation: str = "all-reduce"
    peer: int | None = None
    copy: int = 0
    """Tells apart communicators that have the same ranks."""

    @property
    def communicator(self) -> int:
        return hash((self.ranks.start, self.ranks.stop, self.ranks.step, self.copy)) % 2**60 + 1

    def elements(self, rank: int, step: int) -> int:
        """What the ranks that meet in the call agree on."""
        own = self.ranks.start if self.peer is None else rank + self.peer
        return 1024 * (1 + (step * 7919 + own * 104729) % 1_000_003)


class Shape(NamedTuple):
    ranks: int
    step: Callable[[int, int], list[Op]]
    """From a rank and the job's size. The ranks that share its first call with the odd rank wait in that."""
    sizes_vary: bool = False
    has_laggard: bool = True
    has_dumps: bool = True


def _group(rank: int, ranks: int, size: int) -> range:
    return range(start := rank - rank % size, min(start + size, ranks))


def _data(_rank: int, ranks: int) -> list[Op]:
    return [Op(range(ranks), operation) for operation in ("all-reduce", "all-gather", "reduce-scatter", "all-gather")]


def _tensor(rank: int, ranks: int) -> list[Op]:
    return [*(op._replace(ranks=_group(rank, ranks, 10)) for op in _data(rank, ranks)), Op(range(ranks))]


def _experts(rank: int, ranks: int) -> list[Op]:
    group = _group(rank, ranks, 64)
    return [*(Op(group, side, peer) for peer in group for side in (SEND, RECEIVE)), Op(range(ranks))]


def _pipeline(rank: int, ranks: int) -> list[Op]:
    sides = (RECEIVE, rank - 1), (SEND, rank + 1), (RECEIVE, rank + 1), (SEND, rank - 1)
    return [Op(range(ranks), side, peer) for side, peer in sides if 0 <= peer < ranks]


def _layers(rank: int, ranks: int) -> list[Op]:
    return [*(Op(_group(rank, ranks, 8), copy=layer) for layer in range(200)), Op(range(ranks))]


SHAPES = {
    "sizes": Shape(1000, _data, sizes_vary=True),
    "all-to-all": Shape(10_240, _experts),
    "sizes-by-group": Shape(1000, _tensor, sizes_vary=True),
    "records": Shape(1000, _data, sizes_vary=True, has_dumps=False),
    "network": Shape(2560, _experts, has_laggard=False),
    "communicators": Shape(2560, _layers),
    "pipeline": Shape(10_240, _pipeline),
    "small-jobs": Shape(10_240, lambda rank, ranks: [Op(_group(rank, ranks, 4))]),
}


def _frame(line: int) -> dict[str, Any]:
    place = {"function": "forward", "path": "/workspace/project/model/layers.py", "line": line}
    source = "dist.all_reduce(hidden[:tokens], group=self.groups[f'{kind}'])"
    return place | {"location": f"layers.py:{line}", "library": False, "leads": True, "source": source}


def _call(op: Op, elements: object) -> str:
    what = {"operation": op.operation, "elements": elements, "type": "float"}
    frame = _frame(10 + OPERATIONS.index(op.operation)) | {"compiled": False, "has_changed": False}
    return json.dumps(
        what | {"reduction": "sum" if "reduce" in op.operation else None, "root": None, "called_from": frame}
    )


def _collectives(shape: Shape, rank: int, ops: list[Op], made: int, running: range) -> str:
    """`running` has the positions in the last step of the calls that its GPU is in."""
    held = range(made - RING, made)
    distinct = list({op.operation: op for op in ops}.values())
    texts = {op.operation: _call(op, "%d").replace('"%d"', "%d") for op in distinct}
    calls = [texts[op.operation] % 4096 for op in distinct]
    if shape.sizes_vary:
        calls = [texts[(op := ops[at % len(ops)]).operation] % op.elements(rank, at) for at in held]
    places: dict[Op, list[int]] = {op._replace(operation="", peer=None): [] for op in ops}
    for at, op in enumerate(ops):
        places.setdefault(op._replace(operation="") if op.peer is None else op, []).append(at)
    kinds, channels = [list(texts).index(op.operation) for op in ops], []
    for op, own in places.items():
        order = sorted(each for at in own for each in range((at - held.start) % len(ops), RING, len(ops)))
        called = sum(len(range(at, made, len(ops))) for at in own)
        channels.append(
            {"communicator": hex(op.communicator), "size": len(op.ranks), "rank": op.ranks.index(rank)}
            | {"peer": None if op.peer is None else op.ranks.index(op.peer), "is_sending": op.operation == SEND}
            | {"called": called}
            | {"latest": order if shape.sizes_vary else [kinds[held[each] % len(ops)] for each in order]}
            | {"running": [(STEPS - 1) * len(own) + 1 + nth for nth, at in enumerate(own) if at in running]}
            | {"is_in_graphs": False}
        )
    rest = {"channels": channels, "overwritten": held.start, "is_inside": False, "has_gaps": False}
    rest |= {"last_time": TIME - 300.0, "running_match": "exact"}
    return f'{{"calls": [{", ".join(calls)}], {json.dumps(rest)[1:]}'


def _summary_of(sample: str) -> dict[str, Any]:
    command = [sys.executable, "-m", "cudainfo", "summary", f"{sample}.nvcudmp.xz", "--format", "json"]
    text = subprocess.check_output(command, cwd=ROOT / "samples/dumps", text=True)
    found = json.loads(text.replace("all_reduce", "ncclDevKernel_Generic"))
    threads = [{"name": "MainThread", "stack": [_frame(99) | {"source": "save(model)"}]}]
    return found | {"time": TIME, "host_threads": threads, "collectives": "CALLS"}


def _record(rank: int, ops: list[Op], made: int) -> bytes:
    """A real one, with full rings: a kernel follows each collective, and another comes before it."""
    header, tables, _ = layout.load(str(ROOT / "tests/compatibility/formats/format-2.record"))
    launch = next(each for each in tables[1].entries() if each.action == layout.C.KERNEL)
    stack, (op, *_) = tables[layout.COMMUNICATORS + 1].entries()[0].stack, ops
    middle = tables[1].form.pack(launch)[16:-8]
    numbers = range(2 * (made - RING) + 1, 2 * made + 1)
    launches = b"".join(struct.pack(f"QQ{len(middle)}sQ", at, at, middle, at) for at in numbers)
    calls = []
    for number in sorted(range(made - RING + 1, made + 1), key=lambda number: (number - 1) % RING):
        each = ops[(number - 1) % len(ops)]
        what = OPERATIONS.index(each.operation) + 1, 7, 0 if "reduce" in each.operation else 2**32 - 1, 2**32 - 1
        when = number, (TIME - 300) * 10**9 + number, 0, each.elements(rank, number - 1), number, 2 * number - 1
        calls.append(struct.pack("6Q8IQ", *when, 0, *what, 0, stack, 0, number))
    communicator = struct.pack("3Q2I", op.communicator, 1, made, len(op.ranks), rank)
    for at, written, data in ((1, 2 * made, launches), (8, 1, communicator), (9, made, b"".join(calls))):
        tables[at] = tables[at]._replace(written=written, data=data)
    ended = (TIME - 299 if rank == ODD else TIME) * 10**9
    return layout.pack(header._replace(moment=0, dump_time=0, ended=ended, unseen=b"", lost_collectives=0), tables)


def write_job(folder: Path, shape: Shape, ranks: int) -> None:
    folder.mkdir()
    waiting, idle = _summary_of("rank0"), _summary_of("idle")
    for rank in range(ranks):
        name, ops, is_odd = f"node{rank // 8}.{1000 + rank % 8}", shape.step(rank, ranks), rank == ODD
        is_odd &= shape.has_laggard
        process = {"host": f"node{rank // 8}", "pid": 1000 + rank % 8, "rank": rank, "world_size": ranks}
        process["started"] = TIME - 9000
        (folder / f"{name}.note.json").write_text(json.dumps({"kind": "cudainfo note", "format": 1, **process}))
        made = (STEPS - is_odd) * len(ops)
        if not shape.has_dumps:
            (folder / f"{name}.record").write_bytes(_record(rank, ops, made))
            continue
        first_group = range(sum(op.peer is not None for op in ops) or 1)
        is_held = ODD in ops[0].ranks or not shape.has_laggard
        running = range(0) if is_odd else first_group if is_held else range(len(ops) - 1, len(ops))
        text = json.dumps((idle if is_odd else waiting) | {"dump": f"{name}.nvcudmp", "process": process})
        calls = _collectives(shape, rank, ops, made, running)
        (folder / f"{name}.summary.json").write_text(text.replace('"CALLS"', calls) + "\n")
