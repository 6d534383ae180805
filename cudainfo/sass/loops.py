"""The loops around an instruction, from the outermost in.

A loop is a set of instructions that can all reach each other. Cutting the ways back to its entry leaves the loops
inside it. Unlike pairing up backward branches, this is not misled by cold code that was moved to the function's end.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from functools import cached_property

from cudainfo.sass.accesses import Space, access
from cudainfo.sass.cfg import Cfg, reachable
from cudainfo.sass.instruction import Instruction, Op


class Loop:
    def __init__(self, cfg: Cfg, body: frozenset[int]) -> None:
        self._flow = cfg
        self.body = body

    @cached_property
    def head(self) -> int:
        cfg, body = self._flow, self.body
        entries = (pc for pc in body if cfg.is_entry(pc) or not body.issuperset(cfg.predecessors(pc)))
        return min(entries, default=min(body))

    @cached_property
    def exits(self) -> list[int]:
        return [pc for pc in self.body if not self.body.issuperset(self._flow.successors(pc))]

    @cached_property
    def latches(self) -> frozenset[int]:
        return self.body.intersection(self._flow.predecessors(self.head))

    @cached_property
    def inner(self) -> list[Loop]:
        def onward(pc: int) -> list[int]:
            return [other for other in self._flow.successors(pc) if other in self.body and other != self.head]

        bodies = list(_cycles(self.body, onward))
        if tight := self._tight_body():
            bodies = [tight, *(body for body in bodies if not body <= tight)]
        return [Loop(self._flow, body) for body in bodies]

    def _tight_body(self) -> frozenset[int] | None:
        """A loop that begins on this one's first instruction, as a wait at the start of each round does.

        One loop can have several ways back too, so the shortest counts only if all the work is outside it.
        """
        cfg, head = self._flow, self.head
        if len(self.latches) < 2:
            return None

        def body_of(last: int) -> frozenset[int]:
            earlier = set() if last == head else reachable(last, cfg.predecessors, lambda pc: pc != head)
            return self.body & {head, last, *earlier}

        tight = min(map(body_of, sorted(self.latches)), key=len)
        work = {pc for pc in self.body if has_effect(cfg.at(pc))}
        return tight if work and work.isdisjoint(tight) else None


class LoopForest:
    def __init__(self, cfg: Cfg) -> None:
        self._flow = cfg
        self._outermost = {pc: cycle for cycle in self._top_level() for pc in cycle.body}

    def _top_level(self) -> Iterator[Loop]:
        return (Loop(self._flow, body) for body in _cycles(self._flow.pcs, self._flow.successors))

    def around(self, pc: int) -> list[Loop]:
        found = []
        cycle = self._outermost.get(pc)
        while cycle:
            found.append(cycle)
            cycle = next((inner for inner in cycle.inner if pc in inner.body), None)
        return found


def has_effect(instruction: Instruction) -> bool:
    found = access(instruction)
    is_store = found is not None and found.verb == "store" and found.space is not Space.LOCAL
    return is_store or instruction.op in (Op.BARRIER, Op.MATRIX)


def _cycles(pcs: Collection[int], onward: Callable[[int], list[int]]) -> Iterator[frozenset[int]]:
    """Tarjan's strongly connected components, without recursion, less those that are no loop."""
    lowest: dict[int, int] = {}
    open_pcs: list[int] = []
    closed = len(pcs)
    for start in pcs:
        if start in lowest:
            continue
        lowest[start] = 0
        open_pcs.append(start)
        path = [(start, 0, iter(onward(start)))]
        while path:
            pc, depth, rest = path[-1]
            for other in rest:
                if other not in lowest:
                    lowest[other] = len(open_pcs)
                    path.append((other, len(open_pcs), iter(onward(other))))
                    open_pcs.append(other)
                    break
                lowest[pc] = min(lowest[pc], lowest[other])
            else:
                path.pop()
                if lowest[pc] < depth:
                    lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[pc])
                    continue
                members = open_pcs[depth:]
                del open_pcs[depth:]
                lowest.update(dict.fromkeys(members, closed))
                if len(members) > 1 or pc in onward(pc):
                    yield frozenset(members)
