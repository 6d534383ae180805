"""Explains one fault: its threads and addresses, graded by how sure they are, and its cause."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from cudainfo.analysis.arguments import Argument
from cudainfo.analysis.hierarchy import ResidentGrid, ResidentWarp, unflatten
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.properties import RESERVED_SHARED_BYTES, static_shared_memory
from cudainfo.diagnosis.crash import causes, special
from cudainfo.diagnosis.crash.assertions import Assertion, assertion_of
from cudainfo.diagnosis.crash.causes import Cause, CauseKind, SharedMemory
from cudainfo.diagnosis.crash.culprits import Culprit, Culprits
from cudainfo.diagnosis.crash.replays import Subject
from cudainfo.diagnosis.crash.validity import Blame, address_of
from cudainfo.emulator import replay
from cudainfo.model import WARP_SIZE, Dim3, SmFault, Unavailable, known
from cudainfo.model.assumptions import Assumption
from cudainfo.model.exceptions import ADDRESS_FAULTS, STACK_OVERFLOWS, Code
from cudainfo.sass.accesses import Access

MOST_WARPS_READ = 256
"""Of each kind of fault. A live debugger needs 20 ms or more for a warp's addresses."""
EXITED = Unavailable("the warps that faulted have exited")


class Use(NamedTuple):
    thread: Dim3
    address: int


class AddressFinding(NamedTuple):
    uses: list[Use]
    """The bad addresses if `problem` is known, and otherwise all that the instruction is known to have used."""
    problem: str | Unavailable
    unjudged: int = 0
    """How many more threads may have used a bad address."""


class Likely(NamedTuple):
    block: Dim3
    uses: list[Use]
    problem: str
    assumptions: frozenset[Assumption]


class Explanation(NamedTuple):
    addresses: AddressFinding | None = None
    likely: Likely | None = None
    cause: Cause | None = None
    arguments: Sequence[Argument] = ()
    """Those that the bad value was computed from."""
    assertion: Assertion | Unavailable | None = None
    tensor_copy: special.TensorCopy | None = None
    grid: ResidentGrid | None = None
    """Where the warps have exited: the grid whose replay used a bad address."""


class Site(NamedTuple):
    """Where a fault happened."""

    code: int
    pcs: Sequence[int]
    """The instruction, and the calls that led to it."""
    access: Access | None


class Explainer:
    def __init__(self, gpu: Snapshot) -> None:
        self._gpu, self._culprits = gpu, Culprits(gpu)
        self._read: Counter[Site] = Counter()
        self._assertions: dict[Site, Assertion | Unavailable] = {}

    def read_registers(self, faulted: Sequence[tuple[ResidentWarp, int]]) -> None:
        """Done first, for warps with their exception codes, since nvdisasm may still be starting."""
        for warp, code in faulted[:MOST_WARPS_READ]:
            if code in ADDRESS_FAULTS and (bad := self._culprits.by_registers(warp, code).bad):
                self._gpu.addresses.holder(address_of(bad[0]))

    def of_warps(self, site: Site, warps: Sequence[ResidentWarp], lane: int) -> Explanation:
        """For the warps of one block. `lane` is one of the first's that has the exception."""
        first, pc = warps[0], warps[0].raw.error_pc
        if site.code in STACK_OVERFLOWS:
            return Explanation(cause=Cause(CauseKind.STACK_OVERFLOW))
        if site.code == Code.ASSERT:
            if (found := self._assertions.get(site)) is None:
                found = self._assertions[site] = assertion_of(self._gpu, self._culprits, first, lane, site.pcs)
            involved = found.arguments if isinstance(found, Assertion) else ()
            return Explanation(cause=Cause(CauseKind.FAILED_ASSERTION), arguments=involved, assertion=found)
        if site.code not in (*ADDRESS_FAULTS, Code.ILLEGAL_INSTRUCTION):
            return Explanation()
        if pc is not None and site.access is None and (copy := self._of_copy(first, pc)):
            return copy
        culprits = [self._culprit(site, warp) for warp in warps]
        if site.code == Code.ILLEGAL_INSTRUCTION and not any(culprit.bad for culprit in culprits):
            return Explanation()
        explanation = self._graded(site, first.block.grid, culprits)
        if pc is not None and (cause := explanation.cause) and cause.kind is CauseKind.SHARED_OVERFLOW:
            return explanation._replace(cause=cause._replace(shared=self._shared_memory(site, first, pc)))
        return explanation

    def of_exited(self, site: Site, held: SmFault, grids: Sequence[ResidentGrid]) -> Explanation:
        """The fault is that of one of `grids`."""
        if site.code not in ADDRESS_FAULTS:
            return Explanation(cause=Cause(CauseKind.STACK_OVERFLOW) if site.code in STACK_OVERFLOWS else None)
        unknown = AddressFinding([], EXITED)
        if held.error_pc is not None and (found := self._culprits.of_exited(grids, held.sm, held.error_pc, held.code)):
            explanation = self._graded(site, found[0], [found[1]])
            return explanation._replace(addresses=unknown, grid=found[0]) if explanation.likely else explanation
        return Explanation(unknown, cause=causes.of_address(self._gpu, site.code, site.access, None))

    def _culprit(self, site: Site, warp: ResidentWarp) -> Culprit:
        self._read[site] += 1
        if self._read[site] > MOST_WARPS_READ:
            return Culprit(
                Subject.of(warp), Unavailable(f"only the first {MOST_WARPS_READ} warps with this fault were read")
            )
        return self._culprits.of_warp(warp, site.code)

    def _graded(self, site: Site, grid: ResidentGrid, culprits: Sequence[Culprit]) -> Explanation:
        def uses(culprit: Culprit, found: Sequence[replay.Use]) -> list[Use]:
            threads = (
                unflatten(culprit.subject.warp_index * WARP_SIZE + use.lane, grid.raw.block_dim) for use in found
            )
            return list(map(Use, threads, map(address_of, found)))

        judged = [(culprit, culprit.blame) for culprit in culprits if isinstance(culprit.blame, Blame)]
        proved = [(culprit, blame) for culprit, blame in judged if blame.is_proved]
        chosen = proved or [(culprit, blame) for culprit, blame in judged if blame.bad]
        bad = [use for culprit, blame in chosen for use in uses(culprit, blame.bad)]
        lead, likely = chosen[0][0] if chosen else culprits[0], None
        if proved:
            others = sum(
                len(each.subject.warp.raw.exceptions)
                for each in culprits
                if each.subject.warp and all(each is not c for c, _ in proved)
            )
            addresses = AddressFinding(bad, proved[0][1].why, sum(blame.unjudged for _, blame in proved) + others)
        else:
            latest = [
                use for c, blame in judged for use in uses(c, list({use.lane: use for use in blame.used}.values()))
            ]
            why = lead.blame if isinstance(lead.blame, Unavailable) else Unavailable(lead.blame.why)
            addresses = AddressFinding(latest, _ONLY_LIKELY if chosen else why)
            if chosen:
                assumptions = frozenset[Assumption]().union(*(blame.assumptions for _, blame in chosen))
                likely = Likely(lead.subject.block, bad, chosen[0][1].why, assumptions)
        cause = causes.of_address(self._gpu, site.code, site.access, lead)
        return Explanation(addresses, likely, cause, lead.arguments)

    def _of_copy(self, warp: ResidentWarp, pc: int) -> Explanation | None:
        replayer = known(self._culprits.replayer(warp.block.grid, pc))
        if (
            replayer is None
            or replayer.budget.steps <= 0
            or not (copy := special.tensor_copy(self._gpu, replayer, warp, pc))
        ):
            return None
        involved = [copy.argument] if copy.argument else []
        return Explanation(cause=special.cause_of_copy(self._gpu, copy), arguments=involved, tensor_copy=copy)

    def _shared_memory(self, site: Site, warp: ResidentWarp, pc: int) -> SharedMemory | None:
        size, kernel = (
            known(self._gpu.source.launch_resources(warp.raw).shared_memory),
            known(self._gpu.kernel(warp.block.grid)),
        )
        if size is None or kernel is None:
            return None
        reserved = min(size, RESERVED_SHARED_BYTES) if kernel.cubin.elf.sm_version >= 80 else 0
        static = static_shared_memory(kernel.cubin, kernel.function) or 0
        # Too little dynamic shared memory is a mistake in the launch, and the loop's end tells how much it takes.
        is_dynamic = size - reserved - static >= 128 or not static
        needed = self._culprits.highest_address(warp, pc, site.code) if is_dynamic and self._read[site] <= 2 else None
        return SharedMemory(size, static, reserved, needed)


_ONLY_LIKELY = Unavailable("the answer rests on an assumption, and so is given as likely")
