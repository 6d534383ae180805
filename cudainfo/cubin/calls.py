"""Which functions a call can lead to."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from cudainfo.cubin.elf import DAMAGE, FunctionSymbol
from cudainfo.cubin.image import Cubin
from cudainfo.cubin.operands import replaces
from cudainfo.sass.cfg import Cfg
from cudainfo.sass.instruction import INSTRUCTION_SIZE, ZERO_REGISTER, Instruction, Op

_RELATIVE_CALL, _CALL_BY_REGISTER, _LOAD_CONSTANT, _MOVE_NUMBER = 0x944, 0x343, 0xB82, 0x802


class Calls:
    def __init__(self, cubin: Cubin) -> None:
        self._cubin = cubin
        self._named: dict[int, dict[int, FunctionSymbol]] = {}

    def targets(self, caller: FunctionSymbol, cfg: Cfg, pc: int) -> Sequence[FunctionSymbol]:
        """None for a call into the driver, and every candidate for one through a register."""
        call = cfg.at(pc)
        if call.bits(0, 12) == _RELATIVE_CALL:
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

    def reached_from(self, start: FunctionSymbol) -> list[tuple[FunctionSymbol, Cfg]]:
        """The code that can run once `start` does: one entry for each section."""
        found: dict[int, tuple[FunctionSymbol, Cfg]] = {}
        pending = [start]
        while pending:
            function = self._cubin.owner(pending.pop())
            if function.section not in found and isinstance(cfg := self._cubin.cfg(function), Cfg):
                found[function.section] = function, cfg
                pending += (target for pc in cfg.pcs_of(Op.CALL) for target in self.targets(function, cfg, pc))
        return list(found.values())

    @cached_property
    def _by_number(self) -> dict[int, FunctionSymbol]:
        return {symbol.number: symbol for symbol in self._cubin.symbols}

    def _named_in(self, section: int) -> dict[int, FunctionSymbol]:
        """The functions that relocations name, by offset. The address in a relocated call cannot be relied on."""
        if section not in self._named:
            relocations = self._cubin.elf.relocations(section)
            self._named[section] = {
                at.offset: self._by_number[at.symbol] for at in relocations if at.symbol in self._by_number
            }
        return self._named[section]


def _table_offset(cfg: Cfg, call_pc: int) -> int | None:
    """For `MOV a, offset; LDC.64 b, c[0x4][a]; CALL b`, with other instructions between."""
    call = cfg.at(call_pc)
    found = _last_write(cfg, call_pc, call.bits(24, 8)) if call.bits(0, 12) == _CALL_BY_REGISTER else None
    if found is None or found[1].bits(0, 12) != _LOAD_CONSTANT or found[1].bits(54, 5) != 4:
        return None
    load_pc, load = found
    if load.bits(24, 8) == ZERO_REGISTER:
        return load.bits(38, 16)
    found = _last_write(cfg, load_pc, load.bits(24, 8))
    return load.bits(38, 16) + found[1].bits(32, 32) if found and found[1].bits(0, 12) == _MOVE_NUMBER else None


def _last_write(cfg: Cfg, pc: int, register: int) -> tuple[int, Instruction] | None:
    """In the straight run of code before `pc`."""
    while cfg.predecessors(pc) == [pc - INSTRUCTION_SIZE]:
        pc -= INSTRUCTION_SIZE
        if replaces(cfg.at(pc)) >> register & 1:
            return pc, cfg.at(pc)
    return None
