"""Finds a snapshot's faults, with their threads and addresses."""

from collections import defaultdict
from collections.abc import Sequence

from cudainfo.analysis import origins
from cudainfo.analysis.code import CodeLocation, is_in_signature
from cudainfo.analysis.faults import clusters
from cudainfo.analysis.faults.exceptions import NO_ERROR_PC
from cudainfo.analysis.hierarchy import FinishedGrid, ResidentBlock, ResidentGrid, ResidentWarp
from cudainfo.analysis.lane_locations import LaneLocator
from cudainfo.analysis.origins import origin_among, origin_of
from cudainfo.analysis.predicates import guard_holds
from cudainfo.analysis.scans import finding_of
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.stacks import StackFrame, signature_frames, stack_at, user_frames
from cudainfo.analysis.suspects import suspected_grids
from cudainfo.cubin.disassembly.listing import instructions_of_all
from cudainfo.cubin.image import Frame
from cudainfo.diagnosis.crash import indirect_calls
from cudainfo.diagnosis.crash.assertions import failed_threads
from cudainfo.diagnosis.crash.explaining import EXITED, Explainer, Site
from cudainfo.diagnosis.host_stacks import quoted_origin
from cudainfo.diagnosis.summary import signatures
from cudainfo.diagnosis.summary.frames import code_frames
from cudainfo.diagnosis.summary.groups import KernelName
from cudainfo.model import Dim3, SmFault, Unavailable, known
from cudainfo.model.exceptions import ADDRESS_FAULTS, CLUSTER_FAULTS, LANE_PRECISE, Code, exception_name
from cudainfo.model.summary.faults import Fault, PlacedAddress
from cudainfo.model.summary.host import Origin
from cudainfo.model.summary.parts import RowQuery
from cudainfo.sass.accesses import access
from cudainfo.sass.cfg import Cfg
from cudainfo.sass.instruction import INSTRUCTION_SIZE
from cudainfo.sass.opcodes import Space
from cudainfo.support.caching import cached_on_self

_MOST_ADDRESSES_PLACED = 128
_NO_GRID = Unavailable("nothing describes the faulting warp's grid")
_NO_ORIGIN = Origin(Unavailable("the faulting warps have exited, and nothing tells which grid was theirs"))
_WHOLE_WARP = Unavailable("the hardware marks the whole warp")


class FaultFinder:
    def __init__(self, gpu: Snapshot, locator: LaneLocator, with_instructions: bool) -> None:
        self._gpu, self._locator, self._with_instructions = gpu, locator, with_instructions
        self._explainer = Explainer(gpu)
        self._details = {(fault.device, fault.sm, fault.code): fault.detail for fault in gpu.source.sm_faults()}
        self._placed_addresses = 0

    def faults(self) -> list[Fault]:
        """Asserts come last, since any other exception outranks them."""
        alike: dict[tuple[ResidentBlock, int, bool, tuple[int, ...]], list[ResidentWarp]] = defaultdict(list)
        nans = []
        for warp in self._gpu.warps:
            if isinstance(first := self._gpu.faults.first(warp.raw), tuple):
                lane, code = first
                if code == Code.TRAP and (finding := finding_of(self._gpu, warp)):
                    from cudainfo.diagnosis.summary.first_nan import nan_fault

                    nans.append((finding.clock, nan_fault(self._gpu, warp, finding)))
                    continue
                alike[warp.block, code, warp.raw.error_pc is None, self._stack_pcs(warp, lane)].append(warp)
        self._explainer.read_registers([(warp, code) for (_, code, _, _), warps in alike.items() for warp in warps])
        found = [self._of_warps(warps, code, pcs) for (_, code, _, pcs), warps in alike.items()]
        if asserts := [(f, key[0], key[3]) for key, f in zip(alike, found, strict=True) if f.code == Code.ASSERT]:
            failed = failed_threads(self._gpu, self._locator, asserts)
            found = [fault._replace(failed=failed.get(fault.signature)) for fault in found]
        found += map(self._of_sm, self._unexplained())
        # Only now, since a replay has had nvdisasm print more than this needs.
        if self._with_instructions:
            found = [fault._replace(instruction=self._instruction(fault.device, fault.pc)) for fault in found]
        found[:0] = (fault for _, fault in sorted(nans, key=lambda each: each[0]))
        return sorted(found, key=lambda fault: fault.code == Code.ASSERT)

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
        fault, site = self._at(raw.device, raw.sm, code, pcs, known(gpu.faults.error_pc(raw)), kernel)
        lane = min(raw.exceptions, default=raw.lead_lane, key=lambda lane: (raw.exceptions[lane] != code, lane))
        if call := indirect_calls.bad_call(gpu, first, lane, code):
            calls, cause = call
            at_call = self._at(raw.device, raw.sm, code, tuple(calls), calls[0], kernel)[0]
            involved = [cause.argument] if cause.argument else []
            # Signatures were stored before the call was found.
            return self._in_block(at_call, warps)._replace(signature=fault.signature, cause=cause, arguments=involved)
        fault = self._in_block(fault, warps)
        if code in LANE_PRECISE:
            fault = fault._replace(threads=[_thread(w, lane) for w in warps for lane in self._faulting_lanes(w, code)])
        if code == Code.CLUSTER_BLOCK_NOT_PRESENT:
            fault = fault._replace(missing_blocks=clusters.missing_blocks(gpu.source, first) or None)
        if code in CLUSTER_FAULTS and not fault.stack:
            stacks = (stack_at(gpu.code, raw.device, [pc]) for pc in clusters.earlier_remote_accesses(gpu.code, first))
            fault = fault._replace(suspects=list(dict.fromkeys(user_frames(stack)[0].location for stack in stacks)))
        fault = self._explainer.of_warps(fault, site, warps, lane)
        if fault.origin.made_from and (failed := known(fault.assertion)):
            fault = fault._replace(origin=self._origin(first.block.grid, failed.text))
        return self._placed(fault, site)

    def _in_block(self, fault: Fault, warps: list[ResidentWarp]) -> Fault:
        block = warps[0].block
        return fault._replace(
            grid=block.grid.raw.id,
            block=block.idx,
            warps=[warp.index for warp in warps],
            threads=_WHOLE_WARP,
            rows=RowQuery("warps", f'Exception == "{fault.exception}"'),
            origin=self._origin(block.grid),
            test=self._launch(block.grid).test,
        )

    @cached_on_self
    def _launch(self, grid: ResidentGrid) -> origins.Origin:
        return origin_of(self._gpu.recorded, grid)

    @cached_on_self
    def _origin(self, grid: ResidentGrid, assertion: str | None = None) -> Origin:
        return quoted_origin(self._gpu, grid, self._launch(grid), assertion)

    def _faulting_lanes(self, warp: ResidentWarp, code: int) -> list[int]:
        raw = warp.raw
        lanes = [lane for lane, own in (known(self._gpu.faults.by_lane(raw)) or {}).items() if own == code]
        cfg = self._gpu.code.cfg(raw.device, raw.pc)
        if code != Code.TRAP or not isinstance(cfg, Cfg):
            return lanes
        trap = cfg.at(raw.pc - INSTRUCTION_SIZE)
        held = [lane for lane in lanes if guard_holds(self._gpu.source, raw._replace(lead_lane=lane), trap)]
        return held or lanes

    def _placed(self, fault: Fault, site: Site) -> Fault:
        """Says where the addresses fall, once for each allocation or gap."""
        is_global = site.access is not None and site.access.space in (Space.GLOBAL, Space.GENERIC)
        if (
            not is_global
            or isinstance(self._gpu.recorded, Unavailable)
            or self._placed_addresses >= _MOST_ADDRESSES_PLACED
        ):
            return fault
        bad = fault.likely.addresses if fault.likely else known(fault.addresses)
        lookup, places = self._gpu.addresses, dict[object, int]()
        for address in list(dict.fromkeys(bad or (use.address for use in fault.candidates)))[:_MOST_ADDRESSES_PLACED]:
            self._placed_addresses += 1
            answer = lookup.first_placed(address) or lookup.of(address)[0]
            places.setdefault((answer.placement, answer.allocation), address)
        return fault._replace(placed=[PlacedAddress(at, lookup.in_words(at, briefly=True)) for at in places.values()])

    def _of_sm(self, held: SmFault) -> Fault:
        pcs = () if held.error_pc is None else (held.error_pc,)
        fault, site = self._at(held.device, held.sm, held.code, pcs, held.error_pc, self._kernel_at(held))
        if held not in self._gpu.orphaned_faults:
            return fault._replace(
                block=_NO_GRID, threads=_NO_GRID, addresses=_NO_GRID if held.code in ADDRESS_FAULTS else None
            )
        grids = suspected_grids(self._gpu, held)
        fault, blamed = self._explainer.of_exited(fault._replace(block=EXITED, threads=EXITED), site, grids)
        if grids and isinstance(grids[0], FinishedGrid) and (recorded := known(self._gpu.recorded)):
            origin = origin_among(recorded, grids, blamed)
            fault = fault._replace(origin=quoted_origin(self._gpu, blamed or grids[0], origin), test=origin.test)
        elif grids:
            fault = fault._replace(origin=self._origin(grids[0]), test=self._launch(grids[0]).test)
        return self._placed(fault, site)

    def _kernel_at(self, held: SmFault) -> KernelName:
        """The kernels that are still resident need not be the one that faulted, so only the code can tell."""
        place = None if held.error_pc is None else self._gpu.code.place(held.device, held.error_pc)
        if isinstance(place, CodeLocation) and (owner := place.cubin.owner(place.function)).is_kernel:
            return KernelName.of(place._replace(function=owner))
        return KernelName()

    @cached_on_self
    def _at(
        self, device: int, sm: int, code: int, pcs: tuple[int, ...], pc: int | None, kernel: KernelName
    ) -> tuple[Fault, Site]:
        """Fills in what the fault's place in the code says."""
        code_map = self._gpu.code
        stack = stack_at(code_map, device, pcs)
        own = user_frames(stack)
        cfg = None if pc is None else known(code_map.cfg(device, pc))
        found = access(cfg.at(pc)) if cfg and pc else None
        place = code_map.place(device, pcs[0]) if pcs else NO_ERROR_PC
        in_own_frame = (each for each in pcs if pc is None and own and own[0] in stack_at(code_map, device, [each]))
        fault = Fault(
            exception=exception_name(code),
            code=int(code),
            signature=self._signature(device, code, pcs, signature_frames(stack), kernel),
            rows=RowQuery("sms", "Exception != null"),
            device=device,
            sm=sm,
            kernel=kernel.short,
            full_name=kernel.full,
            stack=code_frames(stack),
            line=own[0].frame.line if own else place if isinstance(place, Unavailable) else None,
            pc=pc,
            call_pc=next(in_own_frame, None),
            access=found.description if found else None,
            detail=self._details.get((device, sm, code)),
            origin=_NO_ORIGIN,
        )
        return fault, Site(code, pcs, found)

    def _signature(
        self, device: int, code: int, pcs: Sequence[int], own: Sequence[StackFrame], kernel: KernelName
    ) -> str:
        # How much of its stack a warp still has after running on is chance, which a signature must not depend on.
        inlined = stack_at(self._gpu.code, device, pcs[:1])
        lasting = own if code in LANE_PRECISE else [e for e in inlined if is_in_signature(e.frame)] or own[:1]
        has_lines = bool(lasting) and all(entry.offset is None for entry in lasting)
        return signatures.of_fault(code, kernel.short if has_lines else kernel.full, lasting)

    def _instruction(self, device: int, pc: int | None) -> str | Unavailable | None:
        if pc is None:
            return None
        if isinstance(place := self._gpu.code.place(device, pc), Unavailable):
            return place
        listing = instructions_of_all(place.cubin, [place.cubin.owner(place.function)])
        return listing if isinstance(listing, Unavailable) else listing.get(pc)


def _thread(warp: ResidentWarp, lane: int) -> Dim3:
    return warp.thread_idx(lane) or warp.raw.thread_idx
