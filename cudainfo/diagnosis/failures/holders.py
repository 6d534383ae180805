"""Adds up live tensors and allocations by the user's lines that made them, and finds the lines that keep growing."""

from __future__ import annotations

import math
import struct
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import pairwise, takewhile
from typing import NamedTuple

from cudainfo.analysis.host.frames import HostCode, HostStack, leading_frame
from cudainfo.diagnosis.host_stacks import quoted_frame
from cudainfo.model import known
from cudainfo.model.recorded import Call, Lifetime, Tensor
from cudainfo.model.summary.failures import Holder

_FEWEST_ROUNDS = 3


class Block(NamedTuple):
    life: Lifetime
    size: int
    is_live: bool
    tensor: Tensor | None
    library: str | None = None


def holders(host: HostCode, blocks: Sequence[Block], calls: Sequence[Call], failed_from: int) -> list[Holder]:
    """`blocks` has the freed ones too, as far as the record keeps them."""
    history = _History(host, blocks, calls)
    by_line = defaultdict(list)
    for at, block in enumerate(history.blocks):
        by_line[history.lines(block.life.made_from), block.tensor is not None, block.library].append(at)
    failed = [at for (lines, *_), places in by_line.items() if lines == history.lines(failed_from) for at in places]
    found = []
    for (lines, are_tensors, library), places in by_line.items():
        if live := [history.blocks[at] for at in places if history.blocks[at].is_live]:
            largest, growth = max(live, key=lambda block: block.size), history.growth(places, failed)
            user = history.latest_user(places) if growth and are_tensors else None
            found.append(
                Holder(
                    size=sum(block.size for block in live),
                    blocks=len(live),
                    are_tensors=are_tensors,
                    largest=largest.tensor.label if largest.tensor and largest.tensor.shape is not None else None,
                    growth=growth,
                    made_from=quoted_frame(host.stack(largest.life.made_from)),
                    callers=[frame for each in lines[1:] if (frame := quoted_frame((each,)))],
                    library=library,
                    used_from=quoted_frame(host.stack(user.stack)) if user else None,
                )
            )
    return sorted(found, key=lambda holder: -holder.size)


class _History:
    """The blocks in the order of their making."""

    def __init__(self, host: HostCode, blocks: Sequence[Block], calls: Sequence[Call]) -> None:
        self._launches = calls
        self.blocks = sorted(blocks, key=lambda block: block.life.made)
        self._host, self.lines, self._callers = host, cache(self._own_lines), cache(self._model_callers)
        # A model's layers repeat a stack too, so all blocks of one call of a model have the place of its first.
        self._calls: list[int] = []
        callers = (self._callers(block.life.made_from) for block in self.blocks)
        for at, (before, own) in enumerate(pairwise((None, *callers))):
            self._calls.append(self._calls[-1] if own and own == before else at)

    def _own_lines(self, number: int) -> HostStack:
        stack = known(self._host.stack(number)) or ()
        return tuple(frame for frame in stack if frame.is_own) or (stack and (leading_frame(stack),))

    def _model_callers(self, number: int) -> HostStack:
        stack = known(self._host.stack(number)) or ()
        return next((stack[at + 1 :] for at in reversed(range(len(stack))) if stack[at].function == "forward"), ())

    def latest_user(self, places: Sequence[int]) -> Call | None:
        """Returns the latest launch from another line, outside a model, that took up one of those tensors next."""
        by_address, own = defaultdict(list), self.lines(self.blocks[places[0]].life.made_from)
        for at in places:
            by_address[(tensor := self.blocks[at].tensor) and tensor.address].append(at)
        for call in reversed(self._launches):
            if call.passed and self.lines(call.stack) != own and not self._callers(call.stack):
                words = struct.unpack_from(f"<{len(call.passed.arguments) // 8}Q", call.passed.arguments)
                if any(self._comes_next(call, at) for word in words for at in by_address.get(word, ())):
                    return call
        return None

    def _comes_next(self, call: Call, at: int) -> bool:
        """Whether the block was live, with no third line's made since. Unused arguments can hold stale addresses."""
        life = self.blocks[at].life
        if not life.made <= call.time < (life.ended or math.inf):
            return False
        both = self.lines(life.made_from), self.lines(call.stack)
        since = takewhile(lambda block: block.life.made <= call.time, self.blocks[at:])
        return all(self.lines(block.life.made_from) in both for block in since)

    def growth(self, places: Sequence[int], failed: Sequence[int]) -> int | None:
        """Returns the bytes that a line adds in each round of the loop in which the call failed, if it does.

        `places` are those of the line's blocks, and `failed` those of the line that failed.
        """
        by_stack = defaultdict(set)
        for at in places:
            if self.blocks[at].is_live:
                by_stack[self.blocks[at].life.made_from].add(self._calls[at])
        rounds = max(map(sorted, by_stack.values()), key=len)
        if len(rounds) < _FEWEST_ROUNDS:
            return None
        has_stopped = len(self.blocks) - rounds[-1] > 2 * max(b - a for a, b in pairwise(rounds))
        # One call that makes many blocks, as NCCL's start does, has neither launches nor other lines between them.
        first, last = self.blocks[rounds[-3]].life.made, self.blocks[rounds[-1]].life.made
        has_others = not set(places).issuperset(range(rounds[-3], rounds[-1]))
        has_work = has_others or any(first <= call.time < last for call in self._launches)
        is_in_loop = has_work and any(rounds[-3] <= at <= rounds[-1] for at in failed)
        # A queue of fixed length frees its oldest blocks, rounds after it made them.
        second = self.blocks[rounds[1]].life.made
        older = (self.blocks[at] for at in places if at < rounds[0])
        if has_stopped or not is_in_loop or any(not b.is_live and (b.life.ended or 0) > second for b in older):
            return None
        return sum(self.blocks[at].size for at in places if rounds[-3] <= at < rounds[-2] and self.blocks[at].is_live)
