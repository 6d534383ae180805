"""The addresses that a faulting instruction used, where the registers still hold them.

An address fault marks every lane of the warp, and the warp runs on. So a lane counts only if it surely ran the
instruction and its registers cannot have changed since.
"""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from cudainfo.analysis.code import CodeLocation, CodeMap
from cudainfo.cubin.calls import Calls
from cudainfo.cubin.elf import FunctionSymbol
from cudainfo.model import Source, Unavailable, Warp, lanes_of
from cudainfo.sass.accesses import Access, access
from cudainfo.sass.cfg import Cfg, reachable
from cudainfo.sass.defuse import Bank, address_registers
from cudainfo.sass.instruction import TRUE_PREDICATE, Op
from cudainfo.sass.opcodes import Space
from cudainfo.sass.paths import Execution, branches_with_intact_guard, edges_not_taken, execution
from cudainfo.support.caching import cached_on_self

_UNREADABLE = Unavailable("the lane's registers cannot be read")
_NOT_EXECUTED = Unavailable("no lane of the warp can be shown to have run the instruction")


class Observed(NamedTuple):
    access: Access
    used: Mapping[int, int]
    """The address of each lane that is known to have used one."""
    unknowns: list[Unavailable]
    """A reason for each other lane that may have used one."""


def read_address(source: Source, warp: Warp, lane: int, found: Access) -> int | None:
    halves = [source.register(warp, lane, number) for number in found.registers]
    uniform_halves = [source.uniform_register(warp, number) for number in found.uniforms]
    if None in halves or None in uniform_halves:
        return None
    register, uniform = (sum((half or 0) << 32 * at for at, half in enumerate(h)) for h in (halves, uniform_halves))
    width = 64 if found.space in (Space.GLOBAL, Space.GENERIC) else 32
    return (register * found.scale + uniform + found.offset) % (1 << width)


class Addresses:
    def __init__(self, source: Source, code: CodeMap) -> None:
        self._source = source
        self._code = code
        self._intact_guards = cache(branches_with_intact_guard)
        self._execution = cache(execution)
        self._overwriter = cache(Execution.overwriter)
        self._is_entered_once = cache(_is_entered_once)

    def observe(self, warp: Warp, launched: int, kernel: CodeLocation | Unavailable) -> Observed | Unavailable:
        if warp.error_pc is None:
            return Unavailable("the driver did not record which instruction faulted")
        fault, cfg = self._code.place(warp.device, warp.error_pc), self._code.cfg(warp.device, warp.error_pc)
        if isinstance(fault, Unavailable):
            return fault
        if isinstance(cfg, Unavailable):
            return cfg
        found = access(cfg.at(fault.pc))
        if found is None:
            return Unavailable("cudainfo cannot work out an address from this kind of instruction")
        pcs = self._source.lane_pcs(warp)
        is_single_call = self._is_entered_once(kernel, fault) or not _can_return_after(cfg, fault.pc)
        is_diverged = len(set(pcs.values())) > 1
        outcomes: dict[int, int | Unavailable | None] = {}
        for lane in sorted(warp.exceptions):
            now = pcs.get(lane, 0)
            needed = self._deciding_predicates(warp.device, fault, cfg, now)
            predicates = tuple(
                self._source.predicate(warp, lane, n) if n in needed else None for n in range(TRUE_PREDICATE)
            )
            holds = self._holds_address(warp.device, fault, cfg, now, predicates, is_single_call, is_diverged)
            if holds is True:
                address = read_address(self._source, warp, lane, found)
                outcomes[lane] = _UNREADABLE if address is None else address
            else:
                outcomes[lane] = holds or None
        used = {lane: outcome for lane, outcome in outcomes.items() if isinstance(outcome, int)}
        unknowns = [outcome for outcome in outcomes.values() if isinstance(outcome, Unavailable)]
        # The registers of a lane that has exited since cannot be read.
        if launched & ~warp.valid_mask and _leaves_after(cfg, fault.pc):
            gone = Unavailable("some of the warp's threads have exited, and may have run the instruction first")
            unknowns += [gone] * len(lanes_of(launched & ~warp.valid_mask))
        if not used:
            return unknowns[0] if unknowns else _NOT_EXECUTED
        return Observed(found, used, unknowns)

    @cached_on_self
    def _deciding_predicates(self, device: int, fault: CodeLocation, cfg: Cfg, pc: int) -> set[int]:
        now, instruction = self._code.place(device, pc), cfg.at(fault.pc)
        if isinstance(now, Unavailable) or now.function != fault.function or (found := access(instruction)) is None:
            return set()
        return {
            guard[0] for guard in (*self._intact_guards(cfg, pc).values(), instruction.guard, found.condition) if guard
        }

    @cached_on_self
    def _holds_address(
        self,
        device: int,
        fault: CodeLocation,
        cfg: Cfg,
        pc: int,
        predicates: tuple[bool | None, ...],
        is_single: bool,
        is_diverged: bool,
    ) -> bool | Unavailable:
        """Whether a lane at `pc` still has the address in its registers. False if it used none."""
        now, found = self._code.place(device, pc), access(cfg.at(fault.pc))
        assert found
        if isinstance(now, Unavailable) or now.function != fault.function:
            return Unavailable("the warp ran on into another function, which has overwritten the address registers")
        if not is_single:
            return Unavailable("the function may have returned and been called again since, with another address")
        not_taken = edges_not_taken(cfg, self._intact_guards(cfg, pc), predicates)
        executed = self._execution(cfg, fault.function.address, fault.pc, now.pc, not_taken)
        if executed is None:
            return False
        is_sure = executed.is_certain
        for number, wanted in filter(None, (cfg.at(fault.pc).guard, found.condition)):
            value = (*predicates, True)[number]
            if value is None or self._overwriter(executed, Bank.P.of(number)) is not None:
                is_sure = False
            elif value != wanted:
                return False
        if (writer := self._overwriter(executed, address_registers(found))) is not None:
            return _overwritten(cfg, fault.pc, writer)
        if found.uniforms and (is_diverged or not is_sure):
            return Unavailable("part of the address is in a register that the warp's diverged lanes share")
        if not is_sure:
            return Unavailable("the warp ran on, and it no longer shows which of its threads ran the instruction")
        return True


def _overwritten(cfg: Cfg, start: int, writer: int) -> Unavailable:
    if writer == start:
        return Unavailable("the instruction loads into its own address registers")
    if cfg.at(writer).op is Op.CALL:
        return Unavailable("the warp ran on through a call, which may have overwritten the address registers")
    return Unavailable("the warp ran on through code that has overwritten the address registers, or may have")


def _leaves_after(cfg: Cfg, pc: int) -> list[int]:
    return [other for other in reachable(pc, cfg.successors) if cfg.at(other).op is Op.LEAVE]


def _can_return_after(cfg: Cfg, pc: int) -> bool:
    return any(not cfg.at(other).is_exit for other in _leaves_after(cfg, pc))


def _is_entered_once(kernel: CodeLocation | Unavailable, fault: CodeLocation) -> bool:
    """Whether a single chain of calls, none of them in a loop, leads from the kernel to the faulting function."""
    if fault.function.is_kernel or isinstance(kernel, Unavailable) or kernel.cubin is not fault.cubin:
        return fault.function.is_kernel
    calls = Calls(kernel.cubin)
    code = calls.reached_from(kernel.function)
    seen = set()
    caller: FunctionSymbol | None = fault.function
    while caller is not None and caller != kernel.function and caller not in seen:
        seen.add(caller)
        sites = [
            (cfg, pc) for owner, cfg in code for pc in cfg.pcs_of(Op.CALL) if caller in calls.targets(owner, cfg, pc)
        ]
        if len(sites) != 1 or sites[0][0].is_in_loop(sites[0][1]):
            return False
        caller = kernel.cubin.function_at(sites[0][1])
    return caller == kernel.function
