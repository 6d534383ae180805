"""Which functions a call can lead to."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cudainfo.cubin.elf import DAMAGE, FunctionSymbol
from cudainfo.cubin.image import Cubin
from cudainfo.sass.cfg import Cfg
from cudainfo.sass.dataflow import last_definition
from cudainfo.sass.defuse import Bank, must_write
from cudainfo.sass.instruction import INSTRUCTION_SIZE, ZERO_REGISTER, Op
from cudainfo.support.caching import cached_on_self


class Calls:
    def __init__(self, cubin: Cubin) -> None:
        self._cubin = cubin
        self._by_number = {symbol.number: symbol for symbol in cubin.symbols}

    def targets(self, caller: FunctionSymbol, cfg: Cfg, pc: int) -> Sequence[FunctionSymbol]:
        """Empty for a call into the driver, and every candidate for one through a register."""
        call = cfg.at(pc)
        if call.opcode.name == "CALL.REL" and call.form == 4:
            target = pc + INSTRUCTION_SIZE + call.branch_distance
            return [function for function in self._cubin.in_section_of(caller) if function.address == target]
        if named := self.named(caller, cfg, pc):
            return [named] if named.section else []
        return [function for function in self._cubin.functions if self._may_be_pointed_at(function, caller)]

    def named(self, caller: FunctionSymbol, cfg: Cfg, pc: int) -> FunctionSymbol | None:
        """Optimised code calls the driver, and other modules, through a table in constant bank 4."""
        elf = self._cubin.elf
        try:
            if direct := self._named_in(caller.section).get(pc - cfg.pcs.start):
                return direct
            table, offset = elf.by_name.get(".nv.constant4"), _table_offset(cfg, pc)
            return None if table is None or offset is None else self._named_in(elf.sections.index(table)).get(offset)
        except DAMAGE:
            return None

    def _may_be_pointed_at(self, function: FunctionSymbol, caller: FunctionSymbol) -> bool:
        owner = self._cubin.owner(function)
        is_loaded = bool(owner.address) or not self._cubin.owner(caller).address
        return is_loaded and not function.is_kernel and (owner is function or function.section == caller.section)

    def reached_from(self, start: FunctionSymbol, most_bytes: float = math.inf) -> list[tuple[FunctionSymbol, Cfg]]:
        """The code that can run once `start` does: one entry for each section, as far as they fit beside its own."""
        found: dict[int, tuple[FunctionSymbol, Cfg]] = {}
        pending = [start]
        while pending:
            function = self._cubin.owner(pending.pop())
            is_wanted = function.section not in found and (function.size < most_bytes or not found)
            if is_wanted and isinstance(cfg := self._cubin.cfg(function), Cfg):
                most_bytes -= function.size if function.address else 0
                found[function.section] = function, cfg
                pending += (target for pc in cfg.pcs_of(Op.CALL) for target in self.targets(function, cfg, pc))
        return list(found.values())

    @cached_on_self
    def _named_in(self, section: int) -> dict[int, FunctionSymbol]:
        """The functions that relocations name, by offset. The address in a relocated call cannot be relied on."""
        relocations = self._cubin.elf.relocations(section)
        return {at.offset: self._by_number[at.symbol] for at in relocations if at.symbol in self._by_number}


def _table_offset(cfg: Cfg, call_pc: int) -> int | None:
    """For `MOV a, offset; LDC.64 b, c[0x4][a]; CALL b`, with other instructions between."""
    is_indirect = cfg.at(call_pc).opcode.name == "CALL.ABS" and cfg.at(call_pc).form == 1
    if not is_indirect or (load_pc := _source_definition(cfg, call_pc, "LDC")) is None:
        return None
    bank, offset = cfg.at(load_pc).constant
    index: int | None = 0
    if cfg.at(load_pc).source != ZERO_REGISTER:
        move_pc = _source_definition(cfg, load_pc, "MOV")
        index = None if move_pc is None else cfg.at(move_pc).immediate
    return offset + index if bank == 4 and index is not None else None


def _source_definition(cfg: Cfg, pc: int, name: str) -> int | None:
    """The instruction that defines the first source of the one at `pc`, if it has that opcode."""
    found = last_definition(cfg, pc, Bank.R.of(cfg.at(pc).source), must_write)
    return found if found is not None and cfg.at(found).opcode.name == name else None
