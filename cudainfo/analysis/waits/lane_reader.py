"""Reads an instruction's operands as one lane has them now."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cudainfo.analysis.code import CodeMap
from cudainfo.analysis.hierarchy import ResidentGrid, ResidentWarp
from cudainfo.model import Source, Unavailable
from cudainfo.sass.instruction import Constant, Operand, Register
from cudainfo.support.caching import cached_on_self

if TYPE_CHECKING:
    from cudainfo.analysis.launch_constants import LaunchConstants


class LaneReader:
    def __init__(self, source: Source, code: CodeMap, warp: ResidentWarp, lane: int) -> None:
        self._source, self._code, self._warp, self._lane = source, code, warp, lane

    def read(self, operand: Operand | None) -> int | None:
        if isinstance(operand, Register):
            if operand.bank == "UR":
                return self._source.uniform_register(self._warp.raw, operand.number)
            return self._source.register(self._warp.raw, self._lane, operand.number)
        if isinstance(operand, Constant):
            constants = _constants(self._code, self._source, self._warp.block.grid)
            return constants.known(*operand) if constants else None
        return operand


@cached_on_self
def _constants(code: CodeMap, source: Source, grid: ResidentGrid) -> LaunchConstants | None:
    # Few waits have a constant among their operands, and the pages do without these modules.
    from cudainfo.analysis.launch_constants import LaunchConstants
    from cudainfo.cubin.parameters import parameters

    kernel = code.kernel(grid)
    if isinstance(kernel, Unavailable) or isinstance(layout := parameters(kernel.cubin, kernel.function), Unavailable):
        return None
    passed = source.parameters(grid.raw, layout.start, layout.size) if layout.size else None
    return LaunchConstants(kernel.cubin, grid.raw, layout.start, passed or b"", None)
