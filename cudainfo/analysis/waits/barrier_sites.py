"""Tells whether a warp stands where a block barrier would hold it, and which barrier that is."""

from typing import NamedTuple

from cudainfo.analysis.predicates import guard_holds
from cudainfo.model import Source, Warp
from cudainfo.sass.cfg import Cfg
from cudainfo.sass.instruction import INSTRUCTION_SIZE, ZERO_REGISTER, Op


class BarrierSite(NamedTuple):
    """A barrier, and a PC at which a warp that executed it can be held."""

    cfg: Cfg
    barrier_pc: int
    stop_pc: int

    @property
    def run_on(self) -> range:
        """What the warp executed after the barrier."""
        return range(self.barrier_pc + INSTRUCTION_SIZE, self.stop_pc, INSTRUCTION_SIZE)

    def writers(self, bank: str, number: int) -> list[int]:
        """The instructions after the barrier that may have written a register of bank "R" or "P"."""
        # Most barriers have no guard and fixed operands, so most pages never need this import.
        from cudainfo.sass.defuse import Bank, may_write

        return [pc for pc in self.run_on if may_write(self.cfg.at(pc)) & Bank[bank].of(number)]


class BarrierValues(NamedTuple):
    number: int | None
    threads: int | None
    """0 for the whole block."""


def site_at(cfg: Cfg, pc: int) -> BarrierSite | None:
    """A barrier that defers blocking lets the warp run on up to its next access to memory, branch or the like."""
    after = pc
    while not cfg.is_entry(after):
        instruction = cfg.at(after - INSTRUCTION_SIZE)
        if instruction.op is Op.BARRIER and (after == pc or instruction.defers_blocking):
            return BarrierSite(cfg, after - INSTRUCTION_SIZE, pc)
        if instruction.op not in (Op.ARITHMETIC, Op.MATRIX):
            break
        after -= INSTRUCTION_SIZE
    return None


def guard_held(source: Source, warp: Warp, site: BarrierSite) -> bool | None:
    """Whether the barrier's predicate let it run; None if the warp may have changed the predicate since."""
    barrier = site.cfg.at(site.barrier_pc)
    if barrier.guard and site.writers("P", barrier.guard[0]):
        return None
    return guard_holds(source, warp, barrier)


def fixed_operands(site: BarrierSite) -> BarrierValues | None:
    """Where the instruction itself holds both."""
    number, threads, _ = site.cfg.at(site.barrier_pc).barrier
    return None if number is None or threads is None else BarrierValues(number, threads)


def operands(source: Source, warp: Warp, site: BarrierSite) -> BarrierValues:
    if fixed := fixed_operands(site):
        return fixed
    number, threads, register = site.cfg.at(site.barrier_pc).barrier

    def unchanged(register: int) -> int | None:
        if register == ZERO_REGISTER:
            return 0
        return None if site.writers("R", register) else source.register(warp, warp.lead_lane, register)

    value = unchanged(register)
    if number is not None:
        return BarrierValues(number, _low_bits(value, 12))
    if threads is not None:
        return BarrierValues(_low_bits(value, 4), threads)
    if value is not None:
        return BarrierValues(value & 0xF, value >> 16 & 0xFFF)
    # From sm_90 on, the warp has shifted the number out again, but the register that it came from may still hold it.
    origin = site.cfg.at(site.barrier_pc - INSTRUCTION_SIZE).packs_barrier_number(register)
    if origin is not None and origin != register:
        number = _low_bits(unchanged(origin), 4)
    writes = site.writers("R", register)
    if len(writes) == 1 and site.cfg.at(writes[0]).unpacks_barrier_threads(register):
        threads = _low_bits(source.register(warp, warp.lead_lane, register), 12)
    return BarrierValues(number, threads)


def _low_bits(value: int | None, count: int) -> int | None:
    return None if value is None else value & (1 << count) - 1
