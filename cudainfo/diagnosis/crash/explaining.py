"""Explains one fault: its threads and addresses, graded by how sure they are, and its cause."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from cudainfo.analysis.hierarchy import ResidentGrid, ResidentWarp, unflatten
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.properties import RESERVED_SHARED_BYTES, static_shared_memory
from cudainfo.diagnosis.crash import causes
from cudainfo.diagnosis.crash.assertions import FailedAssert, assertion_of, failing_call
from cudainfo.diagnosis.crash.culprits import Culprit, Culprits
from cudainfo.diagnosis.crash.grid_sync import is_not_cooperative
from cudainfo.diagnosis.crash.replays import Subject, Tracing
from cudainfo.diagnosis.crash.tensor_copies import explain_copy
from cudainfo.diagnosis.crash.validity import Blame, address_of
from cudainfo.emulator.replay import Use
from cudainfo.model import WARP_SIZE, Unavailable, known
from cudainfo.model.assumptions import Assumption
from cudainfo.model.exceptions import ADDRESS_FAULTS, STACK_OVERFLOWS, Code
from cudainfo.model.summary.faults import (
    Assertion,
    Cause,
    CauseKind,
    Fault,
    Likely,
    SharedMemory,
    ThreadAddress,
)
from cudainfo.sass.accesses import Access

if TYPE_CHECKING:
    from cudainfo.diagnosis.crash.bad_values import Follower

MOST_WARPS_READ = 256
"""Of each kind of fault. A live debugger needs 20 ms or more for a warp's addresses."""
EXITED = Unavailable("the warps that faulted have exited")
_ONLY_LIKELY = Unavailable("the answer rests on an assumption, and so is given as likely")
_MOST_FOLLOWED = 8
_NOT_FOLLOWED = Unavailable("only the first blocks with this fault were followed back")
_NO_MEMORY = Unavailable("the dump has no global memory", "`cudainfo run` keeps what the kernel's arguments point to")
_MOST_SHARED = 1 << 20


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
        self._asserts: dict[Site, FailedAssert] = {}
        self._followed: Counter[Site] = Counter()
        self._tracing = Tracing()

    def read_registers(self, faulted: Sequence[tuple[ResidentWarp, int]]) -> None:
        """Done first, for warps with their exception codes, since nvdisasm may still be starting."""
        for warp, code in faulted[:MOST_WARPS_READ]:
            if code in ADDRESS_FAULTS and (bad := self._culprits.by_registers(warp, code).bad):
                self._gpu.addresses.segment(address_of(bad[0]))

    def of_warps(self, fault: Fault, site: Site, warps: Sequence[ResidentWarp], lane: int) -> Fault:
        """For the warps of one block. `lane` is one of the first's that has the exception."""
        first, pc = warps[0], warps[0].raw.error_pc
        if site.code in STACK_OVERFLOWS:
            return fault._replace(cause=Cause(CauseKind.STACK_OVERFLOW))
        if site.code == Code.ASSERT:
            return self._of_assert(fault, site, first, lane)
        if site.code == Code.TRAP and is_not_cooperative(self._gpu, first.block.grid, tuple(site.pcs)):
            return fault._replace(cause=Cause(CauseKind.NOT_COOPERATIVE))
        if site.code not in (*ADDRESS_FAULTS, Code.ILLEGAL_INSTRUCTION):
            return fault
        if pc is not None and site.access is None and (copy := self._of_copy(fault, site, first, pc)):
            return copy
        culprits = [self._culprit(site, warp) for warp in warps]
        if site.code == Code.ILLEGAL_INSTRUCTION and not any(culprit.bad for culprit in culprits):
            return fault
        fault = self._graded(fault, site, first.block.grid, culprits)
        if pc is not None and fault.cause and fault.cause.kind is CauseKind.SHARED_OVERFLOW:
            return fault._replace(cause=fault.cause._replace(shared=self._shared_memory(site, first, pc)))
        return fault

    def of_exited(self, fault: Fault, site: Site, grids: Sequence[ResidentGrid]) -> tuple[Fault, ResidentGrid | None]:
        """The fault is that of one of `grids`. Also gives the one whose replay used a bad address."""
        if site.code not in ADDRESS_FAULTS:
            return fault._replace(cause=Cause(CauseKind.STACK_OVERFLOW) if site.code in STACK_OVERFLOWS else None), None
        if fault.pc is not None and (found := self._culprits.of_exited(grids, fault.sm, fault.pc, site.code)):
            fault = self._graded(fault, site, found[0], [found[1]])
            return (fault._replace(addresses=EXITED, candidates=()), found[0]) if fault.likely else (fault, None)
        cause = causes.of_address(self._gpu, fault.device, site.code, site.access, None)
        return fault._replace(addresses=EXITED, cause=cause), None

    def _of_assert(self, fault: Fault, site: Site, warp: ResidentWarp, lane: int) -> Fault:
        if site not in self._asserts:
            self._asserts[site] = assertion_of(self._gpu, self._culprits, warp, lane, site.pcs)
        assertion, involved, assumptions = self._asserts[site]
        cause = Cause(CauseKind.FAILED_ASSERTION, assumptions=assumptions)
        fault = fault._replace(cause=cause, assertion=assertion, arguments=[each.summarised for each in involved])
        if (call := failing_call(self._gpu, warp, site.pcs)) is None:
            return fault
        text = assertion.text if isinstance(assertion, Assertion) else None
        follower = self._follower(site, warp.block.grid, Subject.of(warp), call.pc, lane)
        return fault._replace(bad_values=follower if isinstance(follower, Unavailable) else follower.of_assert(text))

    def _follower(self, site: Site, grid: ResidentGrid, subject: Subject, pc: int, lane: int) -> Follower | Unavailable:
        if not (self._gpu.is_live or self._gpu.source.regions()):
            return _NO_MEMORY
        self._followed[site] += 1
        if self._followed[site] > _MOST_FOLLOWED or self._tracing.steps <= 0:
            return _NOT_FOLLOWED
        if isinstance(replayer := self._culprits.replayer(grid, pc), Unavailable):
            return replayer
        from cudainfo.diagnosis.crash.bad_values import Follower

        return Follower(self._gpu, replayer, self._tracing, subject, pc, lane)

    def _culprit(self, site: Site, warp: ResidentWarp) -> Culprit:
        self._read[site] += 1
        if self._read[site] > MOST_WARPS_READ:
            return Culprit(
                Subject.of(warp), Unavailable(f"only the first {MOST_WARPS_READ} warps with this fault were read")
            )
        return self._culprits.of_warp(warp, site.code)

    def _graded(self, fault: Fault, site: Site, grid: ResidentGrid, culprits: Sequence[Culprit]) -> Fault:
        """What is proved of some warps hides what is only likely of others."""
        judged = [(culprit, culprit.blame) for culprit in culprits if isinstance(culprit.blame, Blame)]
        proved = [(culprit, blame) for culprit, blame in judged if blame.is_proved]
        chosen = proved or [(culprit, blame) for culprit, blame in judged if blame.bad]
        lead = chosen[0][0] if chosen else culprits[0]
        if lead.bad and fault.pc is not None:
            follower = self._follower(site, grid, lead.subject, fault.pc, lead.bad[0].lane)
            lead, values = (
                (lead, follower) if isinstance(follower, Unavailable) else follower.of_address(lead, site.code)
            )
            fault = fault._replace(bad_values=values)
        cause = causes.of_address(self._gpu, fault.device, site.code, site.access, lead)
        fault = fault._replace(cause=cause, arguments=[each.summarised for each in lead.arguments])
        why = lead.blame.why if isinstance(lead.blame, Blame) else lead.blame
        if isinstance(why, Unavailable):
            return fault._replace(addresses=why, bad_values=why, candidates=_latest(grid, judged))
        bad = [use for culprit, blame in chosen for use in _by_thread(grid, culprit, blame.bad)]
        threads, addresses = [use.thread for use in bad], [use.address for use in bad]
        if proved:
            unjudged = sum(blame.unjudged for _, blame in proved) + sum(map(_unproved_lanes, culprits))
            return fault._replace(threads=threads, addresses=addresses, flaw=why, unjudged=unjudged)
        assumptions = [each for each in Assumption if any(each in blame.assumptions for _, blame in chosen)]
        likely = Likely(lead.subject.block, threads, addresses, why, assumptions)
        return fault._replace(addresses=_ONLY_LIKELY, candidates=_latest(grid, judged), likely=likely)

    def _of_copy(self, fault: Fault, site: Site, warp: ResidentWarp, pc: int) -> Fault | None:
        replayer = known(self._culprits.replayer(warp.block.grid, pc))
        return explain_copy(self._gpu, fault, site.code, replayer, warp, pc) if replayer else None

    def _shared_memory(self, site: Site, warp: ResidentWarp, pc: int) -> SharedMemory | None:
        size = known(self._gpu.source.launch_resources(warp.raw).shared_memory)
        kernel = known(self._gpu.kernel(warp.block.grid))
        if size is None or kernel is None:
            return None
        reserved = min(size, RESERVED_SHARED_BYTES) if kernel.cubin.elf.sm_version >= 80 else 0
        static = static_shared_memory(kernel.cubin, kernel.function) or 0
        # Too little dynamic shared memory is a mistake in the launch, and the loop's end tells how much it takes.
        is_dynamic = size - reserved - static >= 128 or not static
        end = self._culprits.highest_address(warp, pc, site.code) if is_dynamic and self._read[site] <= 2 else None
        needed = end - reserved - static if end and size < end < _MOST_SHARED else None
        return SharedMemory(size, static, size - reserved - static if is_dynamic else 0, reserved, needed)


def _by_thread(grid: ResidentGrid, culprit: Culprit, uses: Iterable[Use]) -> list[ThreadAddress]:
    first = culprit.subject.warp_index * WARP_SIZE
    return [ThreadAddress(unflatten(first + use.lane, grid.raw.block_dim), address_of(use)) for use in uses]


def _latest(grid: ResidentGrid, judged: Sequence[tuple[Culprit, Blame]]) -> list[ThreadAddress]:
    """The last address that each thread is known to have used."""
    by_lane = ((culprit, {use.lane: use for use in blame.used}) for culprit, blame in judged)
    return [use for culprit, uses in by_lane for use in _by_thread(grid, culprit, uses.values())]


def _unproved_lanes(culprit: Culprit) -> int:
    is_proved = isinstance(culprit.blame, Blame) and culprit.blame.is_proved
    return len(culprit.subject.warp.raw.exceptions) if culprit.subject.warp and not is_proved else 0
