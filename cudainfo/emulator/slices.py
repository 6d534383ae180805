"""The part of a trace that one lane's values were computed by, which can be computed again with other memory."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cudainfo.emulator.tracing import Load, TracingEmulator
from cudainfo.sass.opcodes import Space
from cudainfo.sass.values import FROM_MEMORY, SELECT, TRACED, WORD, Rule, Value

_Node = tuple[Value, int]
"""A value in one lane."""
_SAME = Rule(lambda number: number)


class Read(NamedTuple):
    """The bytes that one lane loaded into one register."""

    load: Load
    lane: int
    space: Space
    address: int
    size: int
    number: int | None


class Slice:
    """It ends at loads, and does not go on into their addresses. Its nodes are numbered in the order of computing."""

    def __init__(self, warp: TracingEmulator, value: Value, lane: int) -> None:
        self._warp, self.value, self._lane = warp, value, lane
        self._nodes: dict[_Node, int] = {}
        self.numbers: list[int | None] = []
        self.steps: list[tuple[int, Rule, list[int]]] = []
        self.all_reads: dict[int, Read] = {}
        self._origins = 0
        self.result = self.add(value)
        self.reads, self.origins = list(self.all_reads.values()), self._origins
        """Those of `value`, whatever is added later. The origins are this lane's alone."""

    def add(self, value: Value) -> int:
        """Returns its node."""
        pending = [(value, self._lane)]
        while pending:
            if (node := pending[-1]) in self._nodes:
                pending.pop()
                continue
            rule, inputs = self._inputs(*node)
            if missing := [each for each in inputs if each not in self._nodes]:
                pending += missing
                continue
            at = self._nodes[node] = len(self.numbers)
            self.numbers.append(node[0].at(node[1]))
            if rule:
                self.steps.append((at, rule, [self._nodes[each] for each in inputs]))
            else:
                self._add_leaf(at, *node)
        return self._nodes[value, self._lane]

    def _inputs(self, value: Value, lane: int) -> tuple[Rule | None, list[_Node]]:
        if (shuffled := self._warp.shuffles.get(value)) and (other := shuffled[1].at(lane)) is not None:
            return _SAME, [(shuffled[0], other)]
        if value.rule is SELECT and not value.inputs[0].origins & FROM_MEMORY and value.inputs[0].at(lane) is not None:
            self._origins |= value.inputs[0].origins & TRACED
            return _SAME, [(value.inputs[1 if value.inputs[0].at(lane) else 2], lane)]
        return value.rule, [(each, lane) for each in value.inputs]

    def _add_leaf(self, at: int, value: Value, lane: int) -> None:
        self._origins |= value.origins
        if (load := self._warp.loads.get(value)) and (address := load.address.at(lane)) is not None:
            space, address = self._warp.launch.windows.resolve(load.operand.space, address)
            size = min(load.operand.size, 4)
            self.all_reads[at] = Read(load, lane, space, address + 4 * load.word, size, value.at(lane))


class Variation:
    """Computes a slice again for other contents of one place in memory."""

    def __init__(
        self, whole: Slice, space: Space, place: range, conditions: Iterable[int], cleared: Sequence[range] = ()
    ) -> None:
        """`conditions` are the nodes of the lane's branches. The places in `cleared` hold zeros throughout."""
        self._whole, self._place, self._numbers = whole, place, list(whole.numbers)
        self._reads: dict[int, tuple[Read, bytes]] = {}
        changed = {address for each in (place, *cleared) for address in each}
        for at, read in whole.all_reads.items():
            if read.space is space and not changed.isdisjoint(range(read.address, read.address + read.size)):
                pairs = enumerate((read.number or 0).to_bytes(4, "little")[: read.size], read.address)
                self._reads[at] = read, bytes(0 if address in changed else byte for address, byte in pairs)
        changing, self._steps = set(self._reads), []
        for step in whole.steps:
            if not changing.isdisjoint(step[2]):
                changing.add(step[0])
                self._steps.append(step)
        self._conditions = changing.intersection(conditions) - {whole.result}
        self.cost = len(changing) + 10
        self.intermediates = {whole.numbers[at] for at in changing if at <= whole.result}
        """The numbers that the loaded one became on its way to the result."""

    def compute(self, number: int) -> tuple[int | None, bool]:
        """Returns the slice's result, and whether the lane would have taken the same branches up to it."""
        numbers = self._numbers
        for at, (read, rest) in self._reads.items():
            data = overlaid(rest, read.address, self._place, number)
            numbers[at] = int.from_bytes(data, "little", signed=read.load.is_signed) & WORD
        for at, rule, nodes in self._steps:
            inputs = [numbers[node] for node in nodes]
            is_known = inputs[0] is not None if rule is SELECT else None not in inputs
            numbers[at] = rule.compute(*inputs) if is_known else None
        return numbers[self._whole.result], all(numbers[at] == self._whole.numbers[at] for at in self._conditions)


def overlaid(data: bytes, address: int, place: range, number: int) -> bytes:
    """Returns the bytes from that address as they would be if `place` held the number."""
    pairs = enumerate(data, address)
    return bytes(number >> 8 * (at - place.start) & 0xFF if at in place else byte for at, byte in pairs)


def chosen_origins(value: Value, lane: int) -> int:
    """Returns the origins of one lane's value, without the conditions and the alternatives of its choices."""
    origins, pending, seen = 0, [value], set[Value]()
    while pending:
        if (value := pending.pop()) in seen:
            continue
        seen.add(value)
        condition = value.inputs[0].at(lane) if value.rule is SELECT else None
        pending += value.inputs if condition is None else [value.inputs[1 if condition else 2]]
        origins |= 0 if value.inputs else value.origins
    return origins
