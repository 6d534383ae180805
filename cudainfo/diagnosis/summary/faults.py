"""The faults of a summary."""

from __future__ import annotations

from collections import Counter, defaultdict

from cudainfo.analysis.code import CodeLocation, is_own
from cudainfo.analysis.faults import clusters
from cudainfo.analysis.faults.addresses import ADDRESS_FAULTS, Addresses, Blame
from cudainfo.analysis.faults.exceptions import ASSERT, NO_ERROR_PC, TRAP, exception_name
from cudainfo.analysis.hierarchy import ResidentBlock, ResidentWarp
from cudainfo.analysis.predicates import guard_holds
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.stacks import StackFrame, runs, stack_at, user_frames
from cudainfo.cubin.image import Frame, base_name
from cudainfo.cubin.names import full_name, short_name
from cudainfo.diagnosis.summary.schema import Fault, FrameJson
from cudainfo.diagnosis.summary.signatures import fingerprint, kernel_names, known
from cudainfo.model import SmFault, Unavailable
from cudainfo.report.summary.commands import Commands
from cudainfo.report.summary.exception_help import meaning
from cudainfo.sass.accesses import access
from cudainfo.sass.cfg import Cfg
from cudainfo.sass.instruction import INSTRUCTION_SIZE

MOST_WARPS_READ = 256
"""Of each kind of fault. A live debugger needs 20 ms or more for a warp's addresses."""
_MOST_ADDRESSES_PLACED = 128
_LANE_PRECISE = (TRAP, ASSERT, 1, 2, 11, 13, 15, 16)
_EXITED = "the warps that faulted have exited"
_WHOLE_WARP = "the hardware marks the whole warp"


class Crashes:
    def __init__(self, gpu: Snapshot, commands: Commands) -> None:
        self._gpu = gpu
        self._commands = commands
        self._addresses = Addresses(gpu.source, gpu.code)
        self._details = {(fault.device, fault.sm, fault.code): fault.detail for fault in gpu.source.sm_faults()}
        self._read: Counter[str] = Counter()
        self._placed_addresses = 0

    def faults(self) -> list[Fault]:
        """Asserts come last, as a warp's status has it."""
        alike: dict[tuple[ResidentBlock, int, bool, tuple[int, ...]], list[ResidentWarp]] = defaultdict(list)
        for warp in self._gpu.warps:
            if isinstance(first := self._gpu.faults.first(warp.raw), tuple):
                lane, code = first
                alike[warp.block, code, warp.raw.error_pc is None, self._stack_pcs(warp, lane)].append(warp)
        found = [self._of_warps(warps, code, pcs) for (_, code, _, pcs), warps in alike.items()]
        found += map(self._of_sm, self._unexplained())
        return sorted(found, key=lambda fault: fault["exception"] == exception_name(ASSERT))

    def _unexplained(self) -> list[SmFault]:
        """An SM's exception that none of its warps shows, or only one that has no place in a block."""
        shown = {warp.raw.sm_id for warp in self._gpu.warps if warp.raw.exceptions}
        return [fault for fault in self._gpu.source.sm_faults() if (fault.device, fault.sm) not in shown]

    def _stack_pcs(self, warp: ResidentWarp, lane: int) -> tuple[int, ...]:
        """At the fault; empty if it has no known place."""
        gpu, raw = self._gpu, warp.raw
        now = gpu.lane_pc(warp, lane) or raw.pc
        calls = known(gpu.code.call_sites(raw, lane, now)) or []
        if raw.error_pc is None:
            return (now - INSTRUCTION_SIZE, *calls) if isinstance(gpu.faults.error_frame(raw), Frame) else ()
        # The warp ran on. Its stack is still good from the faulting function outwards, if it is still in there.
        functions = [
            place and place.function for place in (known(gpu.code.place(raw.device, pc)) for pc in (now, *calls))
        ]
        faulting = known(gpu.code.place(raw.device, raw.error_pc))
        if faulting is None:
            return (raw.error_pc, *calls)
        is_inside = faulting.function in functions
        return (raw.error_pc, *(calls[functions.index(faulting.function) :] if is_inside else ()))

    def _of_warps(self, warps: list[ResidentWarp], code: int, pcs: tuple[int, ...]) -> Fault:
        gpu, first = self._gpu, warps[0]
        raw, block = first.raw, first.block
        pc = known(gpu.faults.error_pc(raw))
        fault = self._placed(raw.device, raw.sm, code, pcs, pc, kernel_names(gpu, block.grid))
        fault["grid"], fault["block"] = raw.grid_id, list(block.idx)
        fault["warps"] = [warp.index for warp in warps]
        wanted = f'Exception == "{fault["exception"]}"'
        fault["command"] = self._commands.page("warps", wanted)
        if code in _LANE_PRECISE:
            lanes = ((warp, lane) for warp in warps for lane in self._faulting_lanes(warp, code))
            fault["threads"] = [_thread(warp, lane) for warp, lane in lanes]
        if code in clusters.CLUSTER_FAULTS:
            self._add_cluster(fault, first, code)
        if code in ADDRESS_FAULTS:
            self._add_addresses(fault, warps, code)
            self._add_whereabouts(fault)
        elif fault["threads"] is None:
            fault["unavailable"]["threads"] = _WHOLE_WARP
        return fault

    def _faulting_lanes(self, warp: ResidentWarp, code: int) -> list[int]:
        raw = warp.raw
        lanes = [lane for lane, own in (known(self._gpu.faults.by_lane(raw)) or {}).items() if own == code]
        cfg = self._gpu.code.cfg(raw.device, raw.pc)
        if code != TRAP or not isinstance(cfg, Cfg):
            return lanes
        trap = cfg.at(raw.pc - INSTRUCTION_SIZE)
        held = [lane for lane in lanes if guard_holds(self._gpu.source, raw._replace(lead_lane=lane), trap)]
        return held or lanes

    def _add_cluster(self, fault: Fault, warp: ResidentWarp, code: int) -> None:
        if code == clusters.BLOCK_NOT_PRESENT:
            fault["missing_blocks"] = [list(index) for index in clusters.missing_blocks(self._gpu, warp)] or None
        if fault["location"] is None:
            pcs = clusters.earlier_remote_accesses(self._gpu, warp)
            stacks = (user_frames(stack_at(self._gpu.code, warp.raw.device, [pc])) for pc in pcs)
            fault["suspects"] = list(dict.fromkeys(stack[0].location for stack in stacks))

    def _add_addresses(self, fault: Fault, warps: list[ResidentWarp], code: int) -> None:
        blames: dict[ResidentWarp, Blame | Unavailable] = {}
        for warp in warps:
            self._read[fault["signature"]] += 1
            if self._read[fault["signature"]] > MOST_WARPS_READ:
                blames[warp] = Unavailable(f"only the first {MOST_WARPS_READ} warps with this fault were read")
            else:
                kernel = self._gpu.kernel(warp.block.grid)
                blames[warp] = self._addresses.blame(warp.raw, warp.launched_mask, kernel, code)
        judged = {warp: blame for warp, blame in blames.items() if isinstance(blame, Blame)}
        if culprits := [(warp, lane, blame) for warp, blame in judged.items() for lane in blame.bad]:
            fault["threads"] = [_thread(warp, lane) for warp, lane, _ in culprits]
            fault["addresses"] = [blame.used[lane] for _, lane, blame in culprits]
            fault["address_problem"] = culprits[0][2].why
            fault["unjudged"] = sum(
                blame.unjudged if isinstance(blame, Blame) else len(warp.raw.exceptions)
                for warp, blame in blames.items()
            )
            return
        first = next(iter(blames.values()))
        fault["unavailable"]["addresses"] = first.why if isinstance(first, Blame) else first.reason
        if fault["threads"] is None:
            fault["unavailable"]["threads"] = _WHOLE_WARP
        fault["candidates"] = [
            {"thread": _thread(warp, lane), "address": address}
            for warp, blame in judged.items()
            for lane, address in blame.used.items()
        ]

    def _add_whereabouts(self, fault: Fault) -> None:
        addresses = fault["addresses"] or [use["address"] for use in fault["candidates"]]
        if not addresses or "shared" in (fault["access"] or "") or "local" in (fault["access"] or ""):
            return
        gpu = self._gpu
        places: dict[object, int] = {}
        if isinstance(gpu.recorded, Unavailable) or self._placed_addresses >= _MOST_ADDRESSES_PLACED:
            return
        for address in list(dict.fromkeys(addresses))[:_MOST_ADDRESSES_PLACED]:
            self._placed_addresses += 1
            answer = gpu.addresses.of(address)[0]
            places.setdefault((answer.placement, answer.allocation), address)
        fault["whereabouts"] = [
            {"address": at, "text": gpu.addresses.in_words(at, briefly=True)} for at in places.values()
        ]

    def _of_sm(self, held: SmFault) -> Fault:
        pcs = () if held.error_pc is None else (held.error_pc,)
        fault = self._placed(held.device, held.sm, held.code, pcs, held.error_pc, self._kernel_at(held))
        reason = _EXITED if held in self._gpu.orphaned_faults else "nothing describes the faulting warp's grid"
        fault["unavailable"].update(dict.fromkeys(("block", "threads"), reason))
        if held.code in ADDRESS_FAULTS:
            fault["unavailable"]["addresses"] = reason
        fault["command"] = self._commands.page("sms", "Exception != null")
        return fault

    def _kernel_at(self, held: SmFault) -> tuple[str, str] | tuple[None, None]:
        """The kernels that are still resident need not be the one that faulted, so only the code can tell."""
        place = None if held.error_pc is None else self._gpu.code.place(held.device, held.error_pc)
        if isinstance(place, CodeLocation) and (owner := place.cubin.owner(place.function)).is_kernel:
            return short_name(owner.name), full_name(owner.name)
        return None, None

    def _placed(
        self,
        device: int,
        sm: int,
        code: int,
        pcs: tuple[int, ...],
        pc: int | None,
        names: tuple[str | None, str | None],
    ) -> Fault:
        """A fault with all that its place in the code says."""
        stack = stack_at(self._gpu.code, device, pcs)
        own = user_frames(stack)
        frame = own[0].frame if own else None
        cfg = None if pc is None else known(self._gpu.code.cfg(device, pc))
        found = access(cfg.at(pc)) if cfg and pc else None
        line = frame.line if frame else self._gpu.code.place(device, pcs[0]) if pcs else NO_ERROR_PC
        detail = self._details.get((device, sm, code))
        reasons = {"line": line, "detail": detail}
        # How much of its stack a warp still has after running on is chance, which a signature must not depend on.
        inlined = stack_at(self._gpu.code, device, pcs[:1])
        lasting = own if code in _LANE_PRECISE else [step for step in inlined if is_own(step.frame)] or own[:1]
        has_lines = bool(lasting) and all(step.offset is None for step in lasting)
        return {
            "exception": exception_name(code),
            "meaning": meaning(code),
            "detail": known(detail),
            "kernel": names[0],
            "full_name": names[1],
            "function": own[0].function if own else None,
            "file": known(base_name(frame.path)) if frame else None,
            "path": known(frame.path) if frame else None,
            "line": line if isinstance(line, int) else None,
            "location": own[0].location if own else None,
            "stack": [_frame(step, repeats) for step, repeats in runs(stack)],
            "pc": pc,
            "instruction": None,
            "access": found.description if found else None,
            "device": device,
            "sm": sm,
            "grid": None,
            "block": None,
            "warps": None,
            "threads": None,
            "addresses": None,
            "address_problem": None,
            "candidates": [],
            "unjudged": 0,
            "missing_blocks": None,
            "suspects": [],
            "unavailable": {key: value.reason for key, value in reasons.items() if isinstance(value, Unavailable)},
            "signature": fingerprint(exception_name(code), names[0] if has_lines else names[1], *lasting),
            "command": "",
        }


def _thread(warp: ResidentWarp, lane: int) -> list[int]:
    return list(warp.thread_idx(lane) or warp.raw.thread_idx)


def _frame(step: StackFrame, repeats: int) -> FrameJson:
    return {
        "function": step.function,
        "file": known(base_name(step.frame.path)),
        "line": known(step.frame.line),
        "location": step.location,
        "inlined": step.is_inlined,
        "repeats": repeats,
    }
