"""Finds a snapshot's faults, with their threads and addresses."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from cudainfo.analysis.code import CodeLocation, is_own
from cudainfo.analysis.faults import clusters
from cudainfo.analysis.faults.exceptions import NO_ERROR_PC
from cudainfo.analysis.hierarchy import FinishedGrid, ResidentBlock, ResidentGrid, ResidentWarp
from cudainfo.analysis.origins import Origin, origin_among, origin_of
from cudainfo.analysis.predicates import guard_holds
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.stacks import StackFrame, stack_at, user_frames
from cudainfo.analysis.suspects import suspected_grids
from cudainfo.cubin.image import Frame
from cudainfo.diagnosis.crash import special
from cudainfo.diagnosis.crash.explaining import EXITED, AddressFinding, Explainer, Explanation, Site, Use
from cudainfo.diagnosis.summary import signatures
from cudainfo.diagnosis.summary.groups import KernelName
from cudainfo.model import Dim3, SmFault, Unavailable, known
from cudainfo.model.exceptions import ADDRESS_FAULTS, CLUSTER_FAULTS, LANE_PRECISE, Code
from cudainfo.sass.accesses import Access, access
from cudainfo.sass.cfg import Cfg
from cudainfo.sass.instruction import INSTRUCTION_SIZE
from cudainfo.sass.opcodes import Space
from cudainfo.support.caching import cached_on_self

_MOST_ADDRESSES_PLACED = 128
_NO_GRID = Unavailable("nothing describes the faulting warp's grid")
_WHOLE_WARP = Unavailable("the hardware marks the whole warp")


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
    explanation: Explanation = Explanation()
    placed: list[int] | None = None
    """One of the addresses for each allocation or gap that they fall in."""
    missing_blocks: Sequence[Dim3] = ()
    suspects: Sequence[StackFrame] = ()
    is_call: bool = False
    """Whether the instruction is a call that led outside all code."""
    origin: Origin = Origin(Unavailable("the faulting warps have exited, and nothing tells which grid was theirs"))


class FaultFinder:
    def __init__(self, gpu: Snapshot) -> None:
        self._gpu = gpu
        self._explainer = Explainer(gpu)
        self._details = {(fault.device, fault.sm, fault.code): fault.detail for fault in gpu.source.sm_faults()}
        self._placed_addresses = 0

    def faults(self) -> list[Fault]:
        """Asserts come last, since any other exception outranks them."""
        alike: dict[tuple[ResidentBlock, int, bool, tuple[int, ...]], list[ResidentWarp]] = defaultdict(list)
        for warp in self._gpu.warps:
            if isinstance(first := self._gpu.faults.first(warp.raw), tuple):
                lane, code = first
                alike[warp.block, code, warp.raw.error_pc is None, self._stack_pcs(warp, lane)].append(warp)
        self._explainer.read_registers([(warp, code) for (_, code, _, _), warps in alike.items() for warp in warps])
        found = [self._of_warps(warps, code, pcs) for (_, code, _, pcs), warps in alike.items()]
        return sorted([*found, *map(self._of_sm, self._unexplained())], key=lambda fault: fault.code == Code.ASSERT)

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
        fault = self._at(raw.device, raw.sm, code, pcs, known(gpu.faults.error_pc(raw)), kernel)
        fault = fault._replace(warps=warps, origin=self._origin(first.block.grid))
        if code in LANE_PRECISE:
            fault = fault._replace(threads=[_thread(w, lane) for w in warps for lane in self._faulting_lanes(w, code)])
        if code == Code.CLUSTER_BLOCK_NOT_PRESENT:
            fault = fault._replace(missing_blocks=clusters.missing_blocks(gpu.source, first))
        if code in CLUSTER_FAULTS and not fault.stack:
            stacks = (stack_at(gpu.code, raw.device, [pc]) for pc in clusters.earlier_remote_accesses(gpu.code, first))
            fault = fault._replace(suspects=[user_frames(stack)[0] for stack in stacks])
        lane = min(raw.exceptions, default=raw.lead_lane, key=lambda lane: (raw.exceptions[lane] != code, lane))
        if call := special.bad_call(gpu, first, lane, code):
            calls, cause = tuple(call[0]), call[1]
            placed = self._at(raw.device, raw.sm, code, calls, calls[0], kernel)
            explanation = Explanation(cause=cause, arguments=[cause.argument] if cause.argument else [])
            # Signatures were stored before the call was found.
            placed = placed._replace(warps=warps, origin=fault.origin, signature=fault.signature)
            return placed._replace(explanation=explanation, is_call=True)
        return self._explained(fault, self._explainer.of_warps(Site(code, pcs, fault.access), warps, lane))

    @cached_on_self
    def _origin(self, grid: ResidentGrid) -> Origin:
        return origin_of(self._gpu.recorded, grid)

    def _explained(self, fault: Fault, explanation: Explanation) -> Fault:
        found, threads = explanation.addresses, fault.threads
        if found and not isinstance(found.problem, Unavailable):
            threads = [use.thread for use in found.uses]
        elif explanation.tensor_copy and explanation.tensor_copy.lanes:
            threads = [_thread(fault.warps[0], lane) for lane in explanation.tensor_copy.lanes]
        uses = explanation.likely.uses if explanation.likely else found.uses if found else []
        is_global = fault.access is not None and fault.access.space in (Space.GLOBAL, Space.GENERIC)
        return fault._replace(threads=threads, explanation=explanation, placed=self._place(uses) if is_global else None)

    def _faulting_lanes(self, warp: ResidentWarp, code: int) -> list[int]:
        raw = warp.raw
        lanes = [lane for lane, own in (known(self._gpu.faults.by_lane(raw)) or {}).items() if own == code]
        cfg = self._gpu.code.cfg(raw.device, raw.pc)
        if code != Code.TRAP or not isinstance(cfg, Cfg):
            return lanes
        trap = cfg.at(raw.pc - INSTRUCTION_SIZE)
        held = [lane for lane in lanes if guard_holds(self._gpu.source, raw._replace(lead_lane=lane), trap)]
        return held or lanes

    def _place(self, uses: list[Use]) -> list[int] | None:
        if not uses or isinstance(self._gpu.recorded, Unavailable) or self._placed_addresses >= _MOST_ADDRESSES_PLACED:
            return None
        places: dict[object, int] = {}
        for address in list(dict.fromkeys(use.address for use in uses))[:_MOST_ADDRESSES_PLACED]:
            self._placed_addresses += 1
            answer = self._gpu.addresses.first_placed(address) or self._gpu.addresses.of(address)[0]
            places.setdefault((answer.placement, answer.allocation), address)
        return list(places.values())

    def _of_sm(self, held: SmFault) -> Fault:
        pcs = () if held.error_pc is None else (held.error_pc,)
        fault = self._at(held.device, held.sm, held.code, pcs, held.error_pc, self._kernel_at(held))
        if held in self._gpu.orphaned_faults:
            grids = suspected_grids(self._gpu, held)
            explanation = self._explainer.of_exited(Site(held.code, pcs, fault.access), held, grids)
            finished = [grid for grid in grids if isinstance(grid, FinishedGrid)]
            if finished and (recorded := known(self._gpu.recorded)):
                fault = fault._replace(origin=origin_among(recorded, finished, explanation.grid))
            elif grids:
                fault = fault._replace(origin=self._origin(grids[0]))
            return self._explained(fault._replace(threads=EXITED), explanation)
        addresses = AddressFinding([], _NO_GRID) if held.code in ADDRESS_FAULTS else None
        return fault._replace(threads=_NO_GRID, explanation=Explanation(addresses))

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
        lasting = own if code in LANE_PRECISE else [entry for entry in inlined if is_own(entry.frame)] or own[:1]
        has_lines = bool(lasting) and all(entry.offset is None for entry in lasting)
        signature = signatures.of_fault(code, kernel.short if has_lines else kernel.full, lasting)
        return Fault(code, device, sm, kernel, pc, stack, line, found, self._details.get((device, sm, code)), signature)


def _thread(warp: ResidentWarp, lane: int) -> Dim3:
    return warp.thread_idx(lane) or warp.raw.thread_idx
