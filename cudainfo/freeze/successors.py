"""Where a warp can go next, read from its code."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

from cudainfo.analysis.code import CodeLocation
from cudainfo.analysis.predicates import may_run_in_any_lane
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.waits.barrier_sites import BarrierSite, BarrierValues, guard_held, operands, site_at
from cudainfo.cubin.elf import FunctionSymbol
from cudainfo.cubin.image import NO_LINES, Cubin
from cudainfo.cubin.waiting_loops import WaitingLoops
from cudainfo.errors import SourceError
from cudainfo.model import Probe, Unavailable, Warp, lanes_of
from cudainfo.sass.cfg import Cfg, reachable
from cudainfo.sass.instruction import INSTRUCTION_SIZE, Op
from cudainfo.support.caching import cached_on_self

BARRIERS = (Op.BARRIER, Op.CLUSTER_WAIT)
_ASSERT_CALL = "__assertfail"
_BREAKS_LOCKSTEP = (*BARRIERS, Op.CALL, Op.LEAVE, Op.INDIRECT_BRANCH)


class Successors:
    """Answers questions about the code. It is valid for one run, during which the host loads none."""

    def __init__(self, start: Snapshot, probe: Probe) -> None:
        self.code = start.code
        self._start = start
        self._probe = probe
        self._kernels: dict[tuple[int, int], CodeLocation | Unavailable] = {}
        self._loop_finder = cache(WaitingLoops)
        self._is_in_loop = cache(Cfg.is_in_loop)

    def cfg(self, warp: Warp) -> Cfg | None:
        """The graph of the warp's code. None in the driver's own code."""
        cfg = self.code.cfg(warp.device, warp.pc)
        return cfg if isinstance(cfg, Cfg) else None

    def op(self, warp: Warp) -> Op | None:
        cfg = self.cfg(warp)
        return cfg.at(warp.pc).op if cfg else None

    def has_lines(self, warp: Warp) -> bool:
        frame = self.code.innermost_frame(warp.device, warp.pc)
        if isinstance(frame, Unavailable):
            return False
        return not (isinstance(frame.line, Unavailable) and frame.line.cause == NO_LINES.cause)

    @cached_on_self
    def kernel_entries(self, device: int) -> frozenset[int]:
        """The entries of all kernels. A stop on each catches the blocks and grids that start meanwhile."""
        return frozenset(entry.pc for entry in self.code.loaded_kernels(device))

    @cached_on_self
    def for_device(self, device: int, stops: frozenset[int]) -> frozenset[int]:
        """Leaves out the stops in other devices' code, where the driver refuses to put a breakpoint."""
        others = [other.id for other in self._start.source.devices() if other.id != device]
        theirs = (pc for pc in stops if any(self._is_known(other, pc) for other in others))
        return stops.difference(pc for pc in theirs if not self._is_known(device, pc))

    def _kernel(self, warp: Warp) -> CodeLocation | Unavailable:
        key = (warp.device, warp.grid_id)
        if key not in self._kernels:
            grid = next((grid for grid in self._start.grids if grid.raw.key == key and grid.blocks), None)
            self._kernels[key] = self._start.kernel(grid) if grid else self.code.place(warp.device, warp.pc)
        return self._kernels[key]

    def require_readable(self, warp: Warp) -> None:
        kernel = self._kernel(warp)
        code = kernel if isinstance(kernel, Unavailable) else self.code.cfg(warp.device, kernel.pc)
        if isinstance(code, Unavailable):
            raise SourceError(
                f"Grid {warp.grid_id} cannot be run in part, because {code.reason}",
                f"hold it too with `cudainfo freeze --grid {warp.grid_id}`",
            )

    def loops(self, warp: Warp) -> Mapping[int, bool]:
        """The jump back of each loop in the warp's kernel, and whether that loop may wait for another warp."""
        kernel = self._kernel(warp)
        return {} if isinstance(kernel, Unavailable) else self._loops_of(kernel.cubin, kernel.function)

    @cached_on_self
    def _loops_of(self, cubin: Cubin, kernel: FunctionSymbol) -> Mapping[int, bool]:
        return dict(self._loop_finder(cubin).reached_from(kernel))

    def exits(self, warp: Warp) -> frozenset[int]:
        """The instructions of its kernel that end every thread which comes to them."""
        kernel = self._kernel(warp)
        cfg = None if isinstance(kernel, Unavailable) else self.code.cfg(warp.device, kernel.pc)
        if not isinstance(cfg, Cfg):
            return frozenset()
        return frozenset(pc for pc in cfg.pcs_of(Op.LEAVE) if cfg.at(pc).is_exit and not cfg.at(pc).is_conditional)

    def callees(self, device: int, pc: int) -> list[FunctionSymbol]:
        place, cfg = self.code.place(device, pc), self.code.cfg(device, pc)
        if isinstance(place, Unavailable) or isinstance(cfg, Unavailable):
            return []
        targets = self._loop_finder(place.cubin).calls.targets(place.function, cfg, pc)
        return [function for function in targets if function.address]

    @cached_on_self
    def fails_assert(self, device: int, pc: int) -> bool:
        place, cfg = self.code.place(device, pc), self.code.cfg(device, pc)
        if isinstance(place, Unavailable) or isinstance(cfg, Unavailable) or cfg.at(pc).op is not Op.CALL:
            return False
        named = self._loop_finder(place.cubin).calls.named(place.function, cfg, pc)
        return named is not None and named.name == _ASSERT_CALL

    def assert_calls(self, device: int, stops: frozenset[int]) -> frozenset[int]:
        """The calls that fail an assert and then seem to return to one of these stops, where a jump leads too."""
        before_stops = (stop - INSTRUCTION_SIZE for stop in stops)
        return frozenset(pc for pc in before_stops if self.fails_assert(device, pc))

    def _site(self, warp: Warp) -> BarrierSite | None:
        cfg = self.cfg(warp)
        return site_at(cfg, warp.pc) if cfg else None

    def barrier_behind(self, warp: Warp) -> int | None:
        """The block barrier that may be holding the warp."""
        site = self._site(warp)
        return site.barrier_pc if site else None

    def is_behind_one_time_barrier(self, warp: Warp) -> bool:
        """Whether it is behind a barrier that runs once, where the warps' places prove whether it has opened."""
        place, cfg, pc = self.code.place(warp.device, warp.pc), self.cfg(warp), self.barrier_behind(warp)
        if isinstance(place, Unavailable) or cfg is None or pc is None:
            return False
        return place.function.is_kernel and not self._is_in_loop(cfg, pc)

    def barrier_near(self, warp: Warp) -> int | None:
        """The barrier that the warp stands at, or that may be holding it."""
        behind = self.barrier_behind(warp)
        return warp.pc if behind is None and self.op(warp) in BARRIERS else behind

    def barrier_operands(self, warp: Warp) -> BarrierValues:
        """The number and thread count of the block barrier that may be holding the warp."""
        site = self._site(warp)
        return operands(self._probe.source(), warp, site) if site else BarrierValues(None, None)

    def stops_behind_barrier(self, warp: Warp) -> frozenset[int]:
        """Stops that show another warp passing the barrier which may be holding this one, by any instruction."""
        cfg, behind = self.cfg(warp), self.barrier_behind(warp)
        if cfg is None or behind is None:
            return frozenset()
        number = cfg.at(behind).barrier.number
        stops = set()
        for pc in cfg.pcs_of(Op.BARRIER) + cfg.pcs_of(Op.BARRIER_ARRIVE):
            if number is None or cfg.at(pc).barrier.number in (None, number):
                # A warp that stands where a jump also leads proves nothing, unless it was seen on the barrier.
                after = pc + INSTRUCTION_SIZE
                stops |= {after, pc} if cfg.is_jumped_to(after) else {after}
        return frozenset(stops)

    def barrier_just_passed(self, before: Warp, after: Warp) -> tuple[Op, int] | None:
        """The kind and number of the barrier that a warp has surely executed last, on its way to a stop."""
        cfg, pc = self.cfg(after), after.pc - INSTRUCTION_SIZE
        if cfg is None or cfg.at(pc).op not in (Op.BARRIER, Op.BARRIER_ARRIVE) or before.pc == after.pc:
            return None
        if cfg.is_jumped_to(after.pc) and before.pc != pc:
            return None
        site, source = BarrierSite(cfg, pc, after.pc), self._probe.source()
        number = operands(source, after, site).number if guard_held(source, after, site) else None
        return None if number is None else (cfg.at(pc).op, number)

    def next_pcs(self, warp: Warp) -> frozenset[int]:
        """Where the warp can be after one instruction, its other lanes included."""
        found = {warp.pc + INSTRUCTION_SIZE}
        if cfg := self.cfg(warp):
            instruction = cfg.at(warp.pc)
            found = found.intersection(cfg.pcs).union(cfg.successors(warp.pc))
            if instruction.op is Op.CALL:
                found.update(function.address for function in self.callees(warp.device, warp.pc))
            elif instruction.op is Op.LEAVE and not instruction.is_exit:
                for lane in lanes_of(warp.active_mask):
                    found.update((self._probe.source().return_addresses(warp, lane) or ())[:1])
        if warp.active_mask != warp.valid_mask:
            found.update(pc for pc in self._probe.source().lane_pcs(warp).values() if self._is_known(warp.device, pc))
        return frozenset(found - {warp.pc})

    def _is_known(self, device: int, pc: int) -> bool:
        return not isinstance(self.code.place(device, pc), Unavailable)

    def spins_in_place(self, warp: Warp) -> bool:
        """Whether the warp is on a jump to itself that it will take, which no stop can bound."""
        cfg = self.cfg(warp)
        if cfg is None or cfg.at(warp.pc).op is not Op.BRANCH or warp.pc not in cfg.successors(warp.pc):
            return False
        return may_run_in_any_lane(self._probe.source(), warp, cfg.at(warp.pc))

    def stays_in_lockstep(self, warp: Warp, stops: frozenset[int]) -> bool:
        """Whether a loop, but nothing that warps wait at, lies between the warp and the stops."""
        cfg = self.cfg(warp)
        return cfg is not None and self._stays_in_lockstep(cfg, warp.pc, stops)

    @staticmethod
    @cached_on_self
    def _stays_in_lockstep(cfg: Cfg, start: int, stops: frozenset[int]) -> bool:
        way = reachable(start, cfg.successors, lambda pc: pc not in stops) - stops | {start}
        if any(cfg.at(pc).op in _BREAKS_LOCKSTEP for pc in way):
            return False
        return any(target <= pc for pc in way for target in cfg.successors(pc))
