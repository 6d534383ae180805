"""Finds the threads and addresses behind a fault: from the registers if they tell, and otherwise by a replay."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, repeat, zip_longest
from math import prod
from typing import NamedTuple

from cudainfo.analysis.arguments import Argument
from cudainfo.analysis.faults.addresses import Addresses
from cudainfo.analysis.hierarchy import FinishedGrid, ResidentGrid, ResidentWarp, unflatten
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.diagnosis.crash.matrices import Matrices, matrices
from cudainfo.diagnosis.crash.null_members import NullMember, null_member
from cudainfo.diagnosis.crash.replays import OUT_OF_BUDGET, TOO_LONG, Budget, Replayer, Subject
from cudainfo.diagnosis.crash.validity import Blame, Validity, address_of
from cudainfo.emulator.replay import Replay, Use
from cudainfo.model import Address, Unavailable, known
from cudainfo.model.assumptions import Assumption
from cudainfo.model.exceptions import Code
from cudainfo.sass.opcodes import Space
from cudainfo.sass.statements import MemoryOperand, memory_operand
from cudainfo.sass.values import FROM_SHARED, FROM_STACK
from cudainfo.support.caching import cached_on_self

_ENDS, _SAME_ARRAY = 64, 1 << 21
_QUEUE_DEPTH = 1024
"""About as many launches as a host can make behind one that has halted the GPU."""
_FULL = "`cudainfo run` keeps it, with a larger --keep or with --full"
_LOADED = Unavailable("it was computed from memory that this dump lacks, and no register has kept it", _FULL)
_UNFOLLOWED = Unavailable("it was computed from values that cannot be worked out again, and no register has kept it")
_DISAGREES = Unavailable("running the warp again did not lead to the registers that it has")
_NO_SURVIVOR = Unavailable("the warps that faulted have exited, and none that was run again used a bad address")


class Culprit(NamedTuple):
    subject: Subject
    blame: Blame | Unavailable
    validity: Validity | None = None
    arguments: Sequence[Argument] = ()
    """Those that the address was computed from."""
    origins: int = 0
    base_assumptions: Sequence[Assumption] = ()

    @property
    def assumptions(self) -> frozenset[Assumption]:
        return self.blame.assumptions if isinstance(self.blame, Blame) else frozenset()

    @property
    def bad(self) -> Sequence[Use]:
        return self.blame.bad if isinstance(self.blame, Blame) else ()

    @property
    def base(self) -> Argument | None:
        """The one pointer among the arguments."""
        pointers = [each for each in self.arguments if isinstance(each.value, Address)]
        return pointers[0] if len(pointers) == 1 else None


class Culprits:
    def __init__(self, gpu: Snapshot) -> None:
        self._gpu, self._registers, self._budget = gpu, Addresses(gpu.source, gpu.code), Budget()
        self._replayers: dict[tuple[ResidentGrid, int], Replayer | Unavailable] = {}
        self._traced: dict[tuple[ResidentGrid, int], Culprit] = {}
        self._null_members: dict[tuple[ResidentGrid, int, int], NullMember | None] = {}

    def replayer(self, grid: ResidentGrid, pc: int) -> Replayer | Unavailable:
        if (grid, pc) not in self._replayers:
            self._replayers[grid, pc] = Replayer.at(self._gpu, grid, pc, self._budget)
        return self._replayers[grid, pc]

    @cached_on_self
    def by_registers(self, warp: ResidentWarp, code: int) -> Culprit:
        """It has a `validity` if the registers hold any address. This needs no nvdisasm."""
        grid, subject = warp.block.grid, Subject.of(warp)
        seen = self._registers.observe(warp.raw, warp.launched_mask, self._gpu.kernel(grid))
        if isinstance(seen, Unavailable):
            return Culprit(subject, seen)
        validity = Validity(self._gpu, grid, warp.raw, code, seen.access.space, seen.access.size, "")
        uses = [Use(0, lane, (address,), 0, frozenset()) for lane, address in seen.used.items()]
        return Culprit(subject, validity.judge(uses, seen.unknowns, lambda _use: False), validity)

    def of_warp(self, warp: ResidentWarp, code: int) -> Culprit:
        grid, pc, subject, direct = warp.block.grid, warp.raw.error_pc, Subject.of(warp), self.by_registers(warp, code)
        is_proved = isinstance(direct.blame, Blame) and direct.blame.is_proved
        if pc is None:
            return direct
        if is_proved and (traced := self._traced.get((grid, pc))):
            # One replay for an instruction is enough to name its arguments where the registers prove the address.
            is_alike = traced.base is not None and _is_near(traced, direct)
            return (
                traced._replace(subject=subject, blame=direct.blame, validity=direct.validity) if is_alike else direct
            )
        search = self._search(grid, pc, code, subject)
        if isinstance(search, Unavailable):
            return direct if direct.validity or search is _NO_ADDRESS else _also(direct, search)
        replayed = self._traced[grid, pc] = self._best(search)
        if is_proved or (not replayed.bad and direct.validity):
            return replayed._replace(blame=direct.blame)
        return replayed

    def of_exited(
        self, grids: Sequence[ResidentGrid], sm: int, pc: int, code: int
    ) -> tuple[ResidentGrid, Culprit] | None:
        """Tries the exited warps of the blocks that are still on the SM, and then blocks that are gone.

        Grids take turns, so that each gets its share of the steps. The earliest comes first, as a fault halts the GPU.
        """
        hint, distinct = None, _distinct(grids)[-_QUEUE_DEPTH:]
        turns = zip_longest(*(zip(repeat(grid), _exited(grid, sm)) for grid in distinct))
        for grid, subject in filter(None, chain.from_iterable(turns)):
            if isinstance(search := self._search(grid, pc, code, subject), Unavailable):
                break
            found = self._best(search)
            if isinstance(found.blame, Blame) and found.bad and not (distinct[1:] and self._was_valid(grid, found)):
                assumed = {Assumption.EXITED_WARP, *found.blame.assumptions}
                if isinstance(grid, FinishedGrid) and grid.capture:
                    assumed.add(Assumption.UNCHANGED_GRAPH)
                return grid, found._replace(blame=found.blame._replace(assumptions=frozenset(assumed)))
            # One launch's arguments say nothing of another's fault.
            if hint is None and found.arguments and len(distinct) == 1:
                hint = grid, found._replace(blame=_LOADED if found.blame is _LOADED else _NO_SURVIVOR)
        return hint

    def _best(self, search: _Search) -> Culprit:
        """Without DWARF, a null pointer in a structure is two words of zero until the address shows what it is."""
        found, replayer = search.best(), search.replayer
        has_base = found.origins & (FROM_SHARED | FROM_STACK) or any(type(a.value) is Address for a in found.arguments)
        if has_base or search.operand.space not in (Space.GLOBAL, Space.GENERIC):
            return found
        if (key := (replayer.grid, search.pc, found.origins)) not in self._null_members:
            where = search.subject, search.pc, search.operand.address
            self._null_members[key] = null_member(self._gpu, replayer, *where, found.arguments)
        if (null := self._null_members[key]) is None:
            return found
        others = [each for each in found.arguments if not 0 <= each.offset - null.pointer.offset < 8]
        assumptions = [] if null.is_proved else [Assumption.NULL_BASE]
        return found._replace(arguments=[null.pointer, *others], base_assumptions=assumptions)

    def _was_valid(self, grid: ResidentGrid, culprit: Culprit) -> bool:
        """A healthy launch's memory may have been freed by the time of another's fault."""
        recorded = known(self._gpu.recorded)
        if recorded is None or not isinstance(grid, FinishedGrid):
            return False
        return all(recorded.was_allocated(address_of(use), grid.launch.time) for use in culprit.bad)

    def _search(self, grid: ResidentGrid, pc: int, code: int, subject: Subject) -> _Search | Unavailable:
        if self._budget.steps <= 0:
            return OUT_OF_BUDGET
        if isinstance(replayer := self.replayer(grid, pc), Unavailable):
            return replayer
        statement = replayer.program.statement(pc)
        resident = subject.neighbour or next((block.warps[0].raw for block in grid.blocks), None)
        size = (
            resident and code == Code.OUT_OF_RANGE and known(self._gpu.source.launch_resources(resident).shared_memory)
        )
        read = matrices(statement, size) if size else None
        operand = read.first_outside if read else memory_operand(statement, prefers_shared=code == Code.OUT_OF_RANGE)
        if operand is None:
            return _NO_ADDRESS
        validity = Validity(self._gpu, grid, resident, code, operand.space, operand.size, statement.name)
        return _Search(self._gpu, replayer, subject, pc, operand, validity, read)

    def highest_address(self, warp: ResidentWarp, pc: int, code: int) -> int | None:
        """The end of the memory that the instruction would use in the warp's block, were it to run to its end."""
        ends = []
        for index in {0, warp.index, warp.block.grid.warps_per_block - 1}:
            search = self._search(warp.block.grid, pc, code, Subject(warp.block.idx, index))
            if isinstance(search, Unavailable) or (end := search.highest_address()) is None:
                return None
            ends.append(end)
        return max(ends)


_NO_ADDRESS = Unavailable("the instruction has no address that cudainfo can work out")


def _distinct(grids: Sequence[ResidentGrid]) -> list[ResidentGrid]:
    """Launches that a replay cannot tell apart count as the last of them, whose memory is likeliest to be gone."""
    keys = ((g.raw.grid_dim, g.raw.block_dim, g.launch.passed) if isinstance(g, FinishedGrid) else g for g in grids)
    return list(dict(zip(keys, grids, strict=True)).values())


def _is_near(one: Culprit, other: Culprit) -> bool:
    return bool(one.bad and other.bad) and abs(address_of(one.bad[0]) - address_of(other.bad[0])) < _SAME_ARRAY


def _also(direct: Culprit, failure: Unavailable) -> Culprit:
    if not isinstance(why := direct.blame, Unavailable) or why == failure:
        return direct
    return direct._replace(blame=Unavailable(f"{why.reason}, and it was not computed again, since {failure.reason}"))


def _exited(grid: ResidentGrid, sm: int) -> Iterator[Subject]:
    for block in (block for block in grid.blocks if block.sm == sm):
        gone = sorted(set(range(grid.warps_per_block)) - {warp.index for warp in block.warps})
        yield from (Subject(block.idx, index, None, block.warps[0].raw) for index in gone)
    # An overrun is likeliest in the last blocks, and a bad pointer shows in any.
    resident, count = {block.flat_idx for block in grid.blocks}, prod(grid.raw.grid_dim)
    rest = range(count)[:-_ENDS]
    for flat in chain(range(count)[: -_ENDS - 1 : -1], rest[:_ENDS], reversed(rest[_ENDS:])):
        if flat in resident:
            continue
        yield from (Subject(unflatten(flat, grid.raw.grid_dim), index) for index in range(grid.warps_per_block))


class _Search(NamedTuple):
    gpu: Snapshot
    replayer: Replayer
    subject: Subject
    pc: int
    operand: MemoryOperand
    validity: Validity
    matrices: Matrices | None

    def best(self) -> Culprit:
        """The replay that assumes least comes first. The others are tried only while nothing is proved."""
        plain, is_cut_short = self._attempt()
        if isinstance(plain.blame, Blame) and plain.blame.is_proved:
            return plain
        attempts = [plain]
        # The faulting instruction's own value is never read, so shared memory helps only if another loads from it.
        has_shared = any(
            text.startswith(("LDS", "LD.")) or " LDS" in text for text in self.replayer.program.text.values()
        )
        if not is_cut_short and (self.gpu.is_live or self.gpu.source.regions() or has_shared):
            attempts.insert(0, self._attempt(reads_memory=True)[0])
        if self.subject.warp and not any(attempt.bad for attempt in attempts):
            attempts.append(self._attempt(is_nearby=True)[0])
        found = [attempt for attempt in attempts if attempt.bad]
        # Memory may have been read for nothing.
        if plain.bad and found[0].bad == [use._replace(assumptions=found[0].bad[0].assumptions) for use in plain.bad]:
            return min(found, key=lambda each: len(each.assumptions))
        return found[0] if found else plain if plain.arguments else attempts[-1]._replace(blame=plain.blame)

    def _run(self, mask: int | None = None, **how: bool) -> Replay:
        watched = [self.operand.address, *([self.matrices.which] if self.matrices else ())]
        return self.replayer.run(self.subject, self.pc, watched, self.validity.is_bad, mask=mask, stops=None, **how)

    def _attempt(self, **how: bool) -> tuple[Culprit, bool]:
        replayer, subject, run = self.replayer, self.subject, self._run(**how)
        used, unread, lost = replayer.uses(run, replayer.lanes(subject))
        if subject.warp and not run.has_agreed:
            used, unread = [], []
        if how.get("is_nearby"):
            used = [use._replace(assumptions=use.assumptions | {Assumption.SAME_ROUND}) for use in used]
        lacks_memory = not self.gpu.is_live and self.gpu.source.address_map(replayer.grid.raw.device).regions is None
        why = TOO_LONG if run.is_cut_short else _DISAGREES if not (used or unread) else _UNFOLLOWED
        why = _LOADED if lacks_memory and not run.is_cut_short and (unread or run.has_guessed) else why
        # Only the warp that is known to have faulted must have used a bad address.
        unknowns = [why] * (
            lost + len({use.lane for use in unread}) or int(bool(how.get("is_nearby")) or not subject.warp)
        )
        blame = self.validity.judge(used, unknowns, self._is_derived) if used else why
        example = next(iter(blame.bad if isinstance(blame, Blame) and blame.bad else (*unread[-1:], *used[-1:])), None)
        if example is None:
            return Culprit(subject, blame, self.validity), run.is_cut_short
        origins = example.origins
        if sum(isinstance(each.value, Address) for each in replayer.arguments_in(origins)) > 1 or run.has_diverged:
            # Origins are those of all lanes together. A lane that is run alone has only its own.
            alone = [
                use
                for use in self._run(1 << example.lane, **how).uses(example.lane) or ()
                if use.numbers == example.numbers
            ]
            origins = alone[-1].origins if alone else origins
        return Culprit(subject, blame, self.validity, replayer.arguments_in(origins), origins), run.is_cut_short

    def _is_derived(self, use: Use) -> bool:
        pointers = (each.value for each in self.replayer.arguments_in(use.origins) if isinstance(each.value, Address))
        return any(self.gpu.addresses.segment(at) or self.gpu.source.global_memory(at, 1) for at in pointers)

    def highest_address(self) -> int | None:
        run = self.replayer.run(
            self.subject, self.pc, [self.matrices.last_row if self.matrices else self.operand.address]
        )
        used, unread, lost = self.replayer.uses(run, self.replayer.lanes(self.subject))
        if unread or lost or not used:
            return None
        return max(self.validity.resolved(address_of(use))[1] for use in used) + self.operand.size
