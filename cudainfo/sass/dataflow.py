"""The dataflow solver. Facts are bit sets, such as the register sets of sass/defuse.py, and paths join by union."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from cudainfo.sass.cfg import Cfg, Edges
from cudainfo.sass.defuse import may_write
from cudainfo.sass.instruction import INSTRUCTION_SIZE, Instruction


def solve(starts: Iterable[int], edges: Edges, transfer: Callable[[int, int], int]) -> Iterator[tuple[int, int]]:
    """Yields each node that is reached with the facts that flow into it, and again whenever they grow.

    `dict(solve(...))` is the least fixed point, and a search can stop sooner. `edges` sets the direction.
    `transfer(node, facts)` returns the facts that flow out of a node, and must be monotone.
    """
    facts = dict.fromkeys(starts, 0)
    pending = list(facts)
    while pending:
        node = pending.pop()
        yield node, facts[node]
        out = transfer(node, facts[node])
        for other in edges(node):
            if other not in facts or out & ~facts[other]:
                facts[other] = facts.get(other, 0) | out
                pending.append(other)


def last_definition(cfg: Cfg, pc: int, registers: int, writes: Callable[[Instruction], int] = may_write) -> int | None:
    """The last instruction that writes one of the registers in the straight-line code before `pc`."""
    while cfg.predecessors(pc) == [pc - INSTRUCTION_SIZE]:
        pc -= INSTRUCTION_SIZE
        if writes(cfg.at(pc)) & registers:
            return pc
    return None
