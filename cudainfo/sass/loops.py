"""The loop forest of a control-flow graph.

A loop is a strongly connected component. Removing the edges to its head leaves the loops nested in it. Unlike pairing
up backward branches, this is not misled by cold code that was moved to the function's end.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cached_property

from cudainfo.sass.accesses import access
from cudainfo.sass.cfg import Cfg, Edges, reachable
from cudainfo.sass.instruction import Instruction, Op
from cudainfo.sass.opcodes import Space


class Loop:
    def __init__(self, cfg: Cfg, body: frozenset[int]) -> None:
        self.cfg = cfg
        self.body = body

    @cached_property
    def instructions(self) -> list[Instruction]:
        """The body's instructions, in address order."""
        return [self.cfg.at(pc) for pc in sorted(self.body)]

    @cached_property
    def head(self) -> int:
        cfg, body = self.cfg, self.body
        entries = (pc for pc in body if cfg.is_entry(pc) or not body.issuperset(cfg.predecessors(pc)))
        return min(entries, default=min(body))

    @cached_property
    def exits(self) -> list[int]:
        return [pc for pc in self.body if not self.body.issuperset(self.cfg.successors(pc))]

    @cached_property
    def latches(self) -> frozenset[int]:
        return self.body.intersection(self.cfg.predecessors(self.head))

    @cached_property
    def inner(self) -> list[Loop]:
        def successors(pc: int) -> list[int]:
            return [other for other in self.cfg.successors(pc) if other in self.body and other != self.head]

        bodies = list(_cycles(self.body, successors))
        if tight := self._tight_body():
            bodies = [tight, *(body for body in bodies if not body <= tight)]
        return [Loop(self.cfg, body) for body in bodies]

    def _tight_body(self) -> frozenset[int] | None:
        """An inner loop that shares this one's head, such as a wait at the start of each iteration.

        A single loop can have several latches too, so the smallest body counts only if it has no side effects.
        """
        cfg, head = self.cfg, self.head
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
        self._cfg = cfg
        loops = (Loop(cfg, body) for body in _cycles(cfg.pcs, cfg.successors))
        self._outermost = {pc: loop for loop in loops for pc in loop.body}

    def around(self, pc: int) -> list[Loop]:
        """The loops that contain the PC, outermost first."""
        found = []
        loop = self._outermost.get(pc)
        while loop:
            found.append(loop)
            loop = next((inner for inner in loop.inner if pc in inner.body), None)
        return found

    def back_edges(self) -> Iterator[tuple[int, set[int]]]:
        """Each backward branch inside a loop, with the instructions on the paths from its target round to it.

        Every cycle has one, whichever loop it belongs to, so breakpoints on them catch every iteration.
        """
        cfg = self._cfg
        for pc in cfg.pcs_of(Op.BRANCH) + cfg.pcs_of(Op.INDIRECT_BRANCH):
            targets = {target for target in cfg.successors(pc) if target <= pc}
            is_padding = cfg.predecessors(pc) == [pc] and not cfg.is_entry(pc)
            if (loop := self._outermost.get(pc)) and not loop.body.isdisjoint(targets) and not is_padding:
                before = reachable(pc, cfg.predecessors, (loop.body - targets).__contains__)
                after = (reachable(target, cfg.successors, (loop.body - {pc}).__contains__) for target in targets)
                yield pc, targets if targets == {pc} else set().union(*after) & before | targets | {pc}


def has_effect(instruction: Instruction) -> bool:
    """Whether it is a store that other threads can see, a barrier or a matrix operation."""
    found = access(instruction)
    is_store = found is not None and found.verb == "store" and found.space is not Space.LOCAL
    return is_store or instruction.op in (Op.BARRIER, Op.MATRIX)


def _cycles(pcs: Collection[int], successors: Edges) -> Iterator[frozenset[int]]:
    """Tarjan's strongly connected components, without recursion, except single nodes with no edge to themselves."""
    lowest: dict[int, int] = {}
    open_pcs: list[int] = []
    closed = len(pcs)
    for start in pcs:
        if start in lowest:
            continue
        lowest[start] = 0
        open_pcs.append(start)
        path = [(start, 0, iter(successors(start)))]
        while path:
            pc, depth, rest = path[-1]
            for other in rest:
                if other not in lowest:
                    lowest[other] = len(open_pcs)
                    path.append((other, len(open_pcs), iter(successors(other))))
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
                if len(members) > 1 or pc in successors(pc):
                    yield frozenset(members)
