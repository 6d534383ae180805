"""Recognises the trap of a grid's barrier in a launch that is not cooperative.

Only a cooperative launch gets the barrier's workspace. The toolkit's code traps if the pointer to that is null.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from cudainfo.analysis.hierarchy import ResidentGrid
from cudainfo.analysis.origins import is_cooperative
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.stacks import stack_at
from cudainfo.cubin.program import Program, program_of
from cudainfo.model import known
from cudainfo.sass.cfg import reachable
from cudainfo.sass.defuse import reads
from cudainfo.sass.instruction import Op
from cudainfo.support.caching import cached_on_self

_BARRIER = re.compile(r"cooperative_groups.*grid_group.*(sync|barrier_arrive)")
_WORKSPACE = {100: {0x254, 0x258}, 90: {0x44, 0x48}, 0: {0x8C, 0x90}}
"""Where bank 0 has the halves of the pointer, from each architecture on."""
_MOST_INSTRUCTIONS = 32


@cached_on_self
def is_not_cooperative(gpu: Snapshot, grid: ResidentGrid, pcs: tuple[int, ...]) -> bool:
    """`pcs` has the trap, and the calls that led to it."""
    device = grid.raw.device
    if not pcs or is_cooperative(gpu.recorded, grid):
        return False
    stack = stack_at(gpu.code, device, pcs)
    if any(_BARRIER.search(entry.frame.symbol) for entry in stack):
        return True
    # With no lines there are no inlined frames, and only the trap's condition tells.
    place = known(gpu.code.place(device, pcs[0])) if stack and stack[0].offset is not None else None
    program = place and known(program_of(place.cubin, place.function))
    return program is not None and tests_workspace(program, pcs[0])


def tests_workspace(program: Program, trap: int) -> bool:
    """Whether the pointer to the workspace, and nothing else, decides if that instruction runs."""
    cfg, version = program.cfg(trap), program.cubin.elf.sm_version
    deciding = [trap] if cfg.at(trap).guard else cfg.predecessors(trap)
    if not all(pc == trap or cfg.at(pc).op is Op.BRANCH for pc in deciding):
        return False
    return _constants_behind(program, deciding) == next(pair for first, pair in _WORKSPACE.items() if version >= first)


def _constants_behind(program: Program, pcs: Sequence[int]) -> set[int] | None:
    """Returns the words of bank 0 that those instructions' inputs come from; None if they come from elsewhere too."""
    found, seen, pending = set[int](), set(pcs), list(pcs)
    while pending:
        text = program.text[pc := pending.pop()]
        if len(seen) > _MOST_INSTRUCTIONS or re.search(r"SR_|\[(?!0x0\])", re.sub(r"\]\[", "]", text)):
            return None
        found |= {int(offset, 16) for offset in re.findall(r"c\[0x0\]\[(?:UR\d+\+)?(0x\w+)\]", text)}
        for register in _inputs(program, pc):

            def keeps(other: int, register: int = register) -> bool:
                return not program.written(other) & register

            writers = {other for other in reachable(pc, program.cfg(pc).predecessors, keeps) if not keeps(other)}
            pending += writers - seen
            seen |= writers
    return found


def _inputs(program: Program, pc: int) -> list[int]:
    """Returns each register that it reads, as a bit. The index of a constant is left out."""
    if "LDC" in program.statement(pc).name:
        return []
    read = reads(program.cfg(pc).at(pc))
    return [1 << bit for bit in range(read.bit_length()) if read >> bit & 1]
