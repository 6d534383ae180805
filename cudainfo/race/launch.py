"""One launch of a kernel, stopped at its start in a debugger."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Protocol

from cudainfo.analysis.arguments import Argument, arguments
from cudainfo.analysis.code import CodeLocation, is_own
from cudainfo.analysis.hierarchy import ResidentGrid, ResidentWarp
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.disassembly.listing import disassemble_ahead, instructions_of_all
from cudainfo.cubin.image import Cubin, Frame
from cudainfo.cubin.program import program_of
from cudainfo.emulator.inputs import constants_of
from cudainfo.errors import SourceError
from cudainfo.freeze.barrier_tracker import BarrierTracker
from cudainfo.freeze.goals import Goal
from cudainfo.freeze.scheduler import Ending, SmOrder
from cudainfo.model import Address, Dim3, GridId, SmId, Unavailable, WarpKey, known
from cudainfo.model.exceptions import exception_name
from cudainfo.race.findings import Line, WarpId
from cudainfo.race.sites import find_sites, point_at
from cudainfo.sass.instruction import INSTRUCTION_SIZE
from cudainfo.sass.values import parameter_origin
from cudainfo.support.caching import cached_on_self
from cudainfo.support.collection import collecting
from cudainfo.support.phrases import listed

_OPERATION_SIZE = 2
"""The bytes of an instruction that hold its opcode and its guard."""


class WarpController(Protocol):
    """What the search needs of a debugger."""

    @property
    def barriers(self) -> BarrierTracker: ...

    def snapshot(self) -> Snapshot: ...

    def move(self, goals: Mapping[WarpKey, Goal], order: SmOrder) -> Ending:
        """Runs those warps towards their goals, and holds all others."""

    def clock(self) -> float: ...


class Launch:
    def __init__(self, controller: WarpController, grid: ResidentGrid, kernel: CodeLocation) -> None:
        """Raises SourceError if the kernel's instructions cannot be read."""
        program = program_of(kernel.cubin, kernel.function)
        if isinstance(program, Unavailable):
            raise SourceError.because("", program)
        self.controller, self.grid, self.kernel, self.program = controller, grid, kernel, program
        gpu = controller.snapshot()
        self.pointers = [each for each in known(arguments(gpu, grid, False)) or () if isinstance(each.value, Address)]
        self.constants = constants_of(gpu, grid, kernel.cubin, None)
        self.sites, self.unjudged = find_sites(program)
        self.limits: set[Unavailable] = set()
        """What has kept trials from deciding."""
        self.pcs = {site.point: pc for pc, site in self.sites.items()}

    @cached_property
    def code_digest(self) -> str:
        """A digest of the kernel and all that it can call, without the addresses that the driver fills in."""
        cubin, sections = self.kernel.cubin, []
        for owner in {cubin.owner(each) for each in cubin.functions if each.address in self.program.text}:
            code = bytearray(cubin.code(owner))
            for relocation in cubin.elf.relocations(owner.section):
                start = relocation.offset - relocation.offset % INSTRUCTION_SIZE
                code[start + _OPERATION_SIZE : start + INSTRUCTION_SIZE] = bytes(INSTRUCTION_SIZE - _OPERATION_SIZE)
            sections.append(code)
        return hashlib.sha256(b"".join(sorted(sections))).hexdigest()

    def key(self, warp: WarpId) -> WarpKey:
        return WarpKey(*self.grid.raw.key, *warp)

    def warps(self) -> Mapping[WarpId, ResidentWarp]:
        """The grid's warps as they stand now."""
        return _warps_of(self.controller.snapshot(), self.grid.raw.key)

    @collecting(is_wanted=False)
    def move(self, goals: Mapping[WarpId, Goal], first: Sequence[Dim3] = (), last: Sequence[Dim3] = ()) -> None:
        """Runs warps to their goals, by block index except for the blocks named. Raises SourceError at a fault."""
        warps = self.warps()
        turns: dict[SmId, tuple[bool, bool, int]] = {}
        for warp in filter(None, map(warps.get, goals)):
            turn = warp.block.idx not in first, warp.block.idx in last, warp.block.flat_idx
            turns[warp.raw.sm_id] = min(turn, turns.get(warp.raw.sm_id, turn))

        def order(sms: Iterable[SmId]) -> list[SmId]:
            return sorted(sms, key=lambda sm: turns.get(sm, (True, True, 0)))

        keyed = {self.key(warp): goal for warp, goal in goals.items() if warp in warps}
        if keyed and self.controller.move(keyed, order) is Ending.FAULT:
            raise _fault_in(self.controller.snapshot())

    @cached_on_self
    def line(self, pcs: tuple[int, ...]) -> Line:
        """The user's source line for an instruction and the calls that led to it, innermost first."""
        cubin, frames = self.kernel.cubin, list[Frame]()
        for pc in pcs:
            if function := cubin.function_at(pc):
                frames += cubin.frames(function, pc)
        for frame in (*filter(is_own, frames), *frames[:1]):
            if isinstance(frame.path, str) and isinstance(frame.line, int):
                return Line(frame.path, frame.line, True)
        return Line(*point_at(self.program, pcs[0]), False)


def _fault_in(gpu: Snapshot) -> SourceError:
    codes = {code for warp in gpu.source.warps() for code in warp.exceptions.values()}
    codes |= {fault.code for fault in gpu.source.sm_faults()}
    named = f", with {listed(sorted(map(exception_name, codes)))}" if codes else ""
    return SourceError(
        f"the kernel faulted while some of its warps were held{named}", "`cudainfo run` explains a fault"
    )


@contextmanager
def disassembling(cubin: Cubin, symbol: str | None) -> Iterator[None]:
    """Has nvdisasm work on the next kernel meanwhile. Its cache keeps the text for when the driver has loaded that."""
    # Code with relocations will have changed by then.
    owners = [each for each in cubin.functions if each.name == symbol and not cubin.elf.relocations(each.section)]
    disassemble_ahead(cubin, owners)
    yield
    instructions_of_all(cubin, owners)


def origins_of(arguments: Iterable[Argument]) -> int:
    return sum(parameter_origin(argument.offset) for argument in arguments)


@cached_on_self
@collecting(is_wanted=False)
def _warps_of(gpu: Snapshot, key: GridId) -> Mapping[WarpId, ResidentWarp]:
    grids = (grid for grid in gpu.grids if grid.raw.key == key)
    return {WarpId(block.idx, warp.index): warp for grid in grids for block in grid.blocks for warp in block.warps}
