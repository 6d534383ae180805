"""Finds a snapshot's faults, with their threads and addresses."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from cudainfo.analysis.code import CodeLocation, is_own
from cudainfo.analysis.faults import clusters
from cudainfo.analysis.faults.addresses import ADDRESS_FAULTS, Addresses, Blame
from cudainfo.analysis.faults.exceptions import ASSERT, NO_ERROR_PC, TRAP
from cudainfo.analysis.hierarchy import ResidentBlock, ResidentWarp
from cudainfo.analysis.predicates import guard_holds
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.stacks import StackFrame, stack_at, user_frames
from cudainfo.cubin.image import Frame
from cudainfo.diagnosis.summary import signatures
from cudainfo.diagnosis.summary.groups import KernelName
from cudainfo.model import Dim3, SmFault, Unavailable, known
from cudainfo.sass.accesses import Access, access
from cudainfo.sass.cfg import Cfg
from cudainfo.sass.instruction import INSTRUCTION_SIZE
from cudainfo.sass.opcodes import Space

MOST_WARPS_READ = 256
"""Of each kind of fault. A live debugger needs 20 ms or more for a warp's addresses."""
_MOST_ADDRESSES_PLACED = 128
_LANE_PRECISE = (TRAP, ASSERT, 1, 2, 11, 13, 15, 16)
_EXITED = Unavailable("the warps that faulted have exited")
_NO_GRID = Unavailable("nothing describes the faulting warp's grid")
_WHOLE_WARP = Unavailable("the hardware marks the whole warp")


class Use(NamedTuple):
    thread: Dim3
    address: int


class AddressFinding(NamedTuple):
    uses: list[Use]
    """The bad addresses if `problem` is known, and otherwise all that the instruction is known to have used."""
    problem: str | Unavailable
    unjudged: int = 0
    """How many more threads may have used a bad address."""


class Fault(NamedTuple):
    """One kind of fault at one place in one block. It has no warps if only the SM shows it."""

    code: int
    device: int
    sm: int
    kernel: KernelName
    pc: int | None
    stack: list[StackFrame]
    line: int | Unavailable | None
    access: Access | None
    detail: str | Unavailable | None
    signature: str
    warps: Sequence[ResidentWarp] = ()
    threads: list[Dim3] | Unavailable = _WHOLE_WARP
    addresses: AddressFinding | None = None
    placed: list[int] | None = None
    """One of the addresses for each allocation or gap that they fall in."""
    missing_blocks: Sequence[Dim3] = ()
    suspects: Sequence[StackFrame] = ()


class FaultFinder:
    def __init__(self, gpu: Snapshot) -> None:
        self._gpu = gpu
        self._addresses = Addresses(gpu.source, gpu.code)
        self._details = {(fault.device, fault.sm, fault.code): fault.detail for fault in gpu.source.sm_faults()}
        self._read: Counter[str] = Counter()
        self._placed_addresses = 0

    def faults(self) -> list[Fault]:
        """Asserts come last, since any other exception outranks them."""
        alike: dict[tuple[ResidentBlock, int, bool, tuple[int, ...]], list[ResidentWarp]] = defaultdict(list)
        for warp in self._gpu.warps:
            if isinstance(first := self._gpu.faults.first(warp.raw), tuple):
                lane, code = first
                alike[warp.block, code, warp.raw.error_pc is None, self._stack_pcs(warp, lane)].append(warp)
        found = [self._of_warps(warps, code, pcs) for (_, code, _, pcs), warps in alike.items()]
        return sorted([*found, *map(self._of_sm, self._unexplained())], key=lambda fault: fault.code == ASSERT)

    def _unexplained(self) -> list[SmFault]:
        """The exceptions that an SM has, but none of its warps in a known grid."""
        shown = {warp.raw.sm_id for warp in self._gpu.warps if warp.raw.exceptions}
        return [fault for fault in self._gpu.source.sm_faults() if (fault.device, fault.sm) not in shown]

    def _stack_pcs(self, warp: ResidentWarp, lane: int) -> tuple[int, ...]:
        """The call stack at the fault; empty if the fault has no known place."""
        gpu, raw = self._gpu, warp.raw
        now = gpu.lane_pc(warp, lane) or raw.pc
        calls = known(gpu.code.call_sites(raw, lane, now)) or []
        if raw.error_pc is None:
            return (now - INSTRUCTION_SIZE, *calls) if isinstance(gpu.faults.error_frame(raw), Frame) else ()
        # The warp ran on. Its stack is still good from the faulting function outwards, if it is still in there.
        places = (known(gpu.code.place(raw.device, pc)) for pc in (now, *calls))
        functions = [place and place.function for place in places]
        faulting = known(gpu.code.place(raw.device, raw.error_pc))
        if faulting is None:
            return (raw.error_pc, *calls)
        is_inside = faulting.function in functions
        return (raw.error_pc, *(calls[functions.index(faulting.function) :] if is_inside else ()))

    def _of_warps(self, warps: list[ResidentWarp], code: int, pcs: tuple[int, ...]) -> Fault:
        gpu, first, raw = self._gpu, warps[0], warps[0].raw
        kernel = KernelName.of(gpu.kernel(first.block.grid))
        fault = self._at(raw.device, raw.sm, code, pcs, known(gpu.faults.error_pc(raw)), kernel)._replace(warps=warps)
        if code in _LANE_PRECISE:
            fault = fault._replace(threads=[_thread(w, lane) for w in warps for lane in self._faulting_lanes(w, code)])
        if code == clusters.BLOCK_NOT_PRESENT:
            fault = fault._replace(missing_blocks=clusters.missing_blocks(gpu.source, first))
        if code in clusters.CLUSTER_FAULTS and not fault.stack:
            stacks = (stack_at(gpu.code, raw.device, [pc]) for pc in clusters.earlier_remote_accesses(gpu.code, first))
            fault = fault._replace(suspects=[user_frames(stack)[0] for stack in stacks])
        if code not in ADDRESS_FAULTS:
            return fault
        found = self._find_addresses(fault)
        threads = fault.threads if isinstance(found.problem, Unavailable) else [use.thread for use in found.uses]
        is_global = not (fault.access and fault.access.space in (Space.SHARED, Space.LOCAL))
        return fault._replace(threads=threads, addresses=found, placed=self._place(found.uses) if is_global else None)

    def _faulting_lanes(self, warp: ResidentWarp, code: int) -> list[int]:
        raw = warp.raw
        lanes = [lane for lane, own in (known(self._gpu.faults.by_lane(raw)) or {}).items() if own == code]
        cfg = self._gpu.code.cfg(raw.device, raw.pc)
        if code != TRAP or not isinstance(cfg, Cfg):
            return lanes
        trap = cfg.at(raw.pc - INSTRUCTION_SIZE)
        held = [lane for lane in lanes if guard_holds(self._gpu.source, raw._replace(lead_lane=lane), trap)]
        return held or lanes

    def _find_addresses(self, fault: Fault) -> AddressFinding:
        blames: dict[ResidentWarp, Blame | Unavailable] = {}
        for warp in fault.warps:
            self._read[fault.signature] += 1
            if self._read[fault.signature] > MOST_WARPS_READ:
                blames[warp] = Unavailable(f"only the first {MOST_WARPS_READ} warps with this fault were read")
            else:
                kernel = self._gpu.kernel(warp.block.grid)
                blames[warp] = self._addresses.blame(warp.raw, warp.launched_mask, kernel, fault.code)
        judged = {warp: blame for warp, blame in blames.items() if isinstance(blame, Blame)}
        if bad := [Use(_thread(warp, lane), blame.used[lane]) for warp, blame in judged.items() for lane in blame.bad]:
            unjudged = (judged[warp].unjudged if warp in judged else len(warp.raw.exceptions) for warp in blames)
            return AddressFinding(bad, next(blame.why for blame in judged.values() if blame.bad), sum(unjudged))
        used = [Use(_thread(warp, lane), at) for warp, blame in judged.items() for lane, at in blame.used.items()]
        first = blames[fault.warps[0]]
        return AddressFinding(used, Unavailable(first.why) if isinstance(first, Blame) else first)

    def _place(self, uses: list[Use]) -> list[int] | None:
        if not uses or isinstance(self._gpu.recorded, Unavailable) or self._placed_addresses >= _MOST_ADDRESSES_PLACED:
            return None
        places: dict[object, int] = {}
        for address in list(dict.fromkeys(use.address for use in uses))[:_MOST_ADDRESSES_PLACED]:
            self._placed_addresses += 1
            answer = self._gpu.addresses.of(address)[0]
            places.setdefault((answer.placement, answer.allocation), address)
        return list(places.values())

    def _of_sm(self, held: SmFault) -> Fault:
        pcs = () if held.error_pc is None else (held.error_pc,)
        fault = self._at(held.device, held.sm, held.code, pcs, held.error_pc, self._kernel_at(held))
        why = _EXITED if held in self._gpu.orphaned_faults else _NO_GRID
        return fault._replace(threads=why, addresses=AddressFinding([], why) if held.code in ADDRESS_FAULTS else None)

    def _kernel_at(self, held: SmFault) -> KernelName:
        """The kernels that are still resident need not be the one that faulted, so only the code can tell."""
        place = None if held.error_pc is None else self._gpu.code.place(held.device, held.error_pc)
        if isinstance(place, CodeLocation) and (owner := place.cubin.owner(place.function)).is_kernel:
            return KernelName.of(place._replace(function=owner))
        return KernelName()

    def _at(self, device: int, sm: int, code: int, pcs: tuple[int, ...], pc: int | None, kernel: KernelName) -> Fault:
        """Fills in what the fault's place in the code says."""
        stack = stack_at(self._gpu.code, device, pcs)
        own = user_frames(stack)
        cfg = None if pc is None else known(self._gpu.code.cfg(device, pc))
        found = access(cfg.at(pc)) if cfg and pc else None
        place = self._gpu.code.place(device, pcs[0]) if pcs else NO_ERROR_PC
        line = own[0].frame.line if own else place if isinstance(place, Unavailable) else None
        # How much of its stack a warp still has after running on is chance, which a signature must not depend on.
        inlined = stack_at(self._gpu.code, device, pcs[:1])
        lasting = own if code in _LANE_PRECISE else [entry for entry in inlined if is_own(entry.frame)] or own[:1]
        has_lines = bool(lasting) and all(entry.offset is None for entry in lasting)
        signature = signatures.of_fault(code, kernel.short if has_lines else kernel.full, lasting)
        return Fault(code, device, sm, kernel, pc, stack, line, found, self._details.get((device, sm, code)), signature)


def _thread(warp: ResidentWarp, lane: int) -> Dim3:
    return warp.thread_idx(lane) or warp.raw.thread_idx
