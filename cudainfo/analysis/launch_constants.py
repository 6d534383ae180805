"""What a warp reads besides registers and memory: constant banks, special registers and relocated addresses."""

from __future__ import annotations

import struct
from contextlib import suppress
from itertools import product
from typing import NamedTuple

from cudainfo.analysis.hierarchy import flatten, unflatten
from cudainfo.cubin.elf import DAMAGE
from cudainfo.cubin.image import Cubin
from cudainfo.cubin.variables import variables
from cudainfo.model import WARP_SIZE, Dim3, Grid
from cudainfo.sass.constants import grid_dim_offset
from cudainfo.sass.opcodes import Space
from cudainfo.sass.values import FROM_SHARED, FROM_STACK, INVENTED, WORD, Value, parameter_origin
from cudainfo.support.caching import cached_on_self

LOCAL_SIZE = 1 << 24
USUAL_STACK_POINTER = 0xFFFDC0
"""As driver 580 starts a thread. The replay corrects it from the registers."""
PARAMETERS_ADDRESS = 0x7A << 56
"""Stands in for the generic address of the parameters, which no source reports."""


class Windows(NamedTuple):
    """Where shared and local memory appear among generic addresses."""

    shared: int
    local: int

    def resolve(self, space: Space, address: int) -> tuple[Space, int]:
        """The memory that an instruction's address lies in, and the address there."""
        if space is not Space.GENERIC:
            return space, address
        if 0 <= address - self.local < LOCAL_SIZE:
            return Space.LOCAL, address - self.local
        return (Space.SHARED, address & WORD) if address >> 32 == self.shared >> 32 else (Space.GLOBAL, address)


INVENTED_WINDOWS = Windows(0x7B << 56, 0x7C << 56)
_LANE_MASKS = {"EQMASK": (1, 0), "LTMASK": (1, -1), "LEMASK": (2, -1), "GTMASK": (-2, 0), "GEMASK": (-1, 0)}
"""Each is the lane's bit times a factor, plus an addend."""


class LaunchConstants:
    def __init__(self, cubin: Cubin, grid: Grid, start: int, parameters: bytes, windows: Windows | None) -> None:
        """`start` is the parameters' offset in bank 0."""
        self.grid, self.windows = grid, windows or INVENTED_WINDOWS
        self.cluster_dims: dict[Dim3, Dim3 | None] = {}
        """By block, where it is known. A preferred cluster is larger than the grid's regular one."""
        self._cubin, self._start, self._parameters = cubin, start, parameters
        self._invented = 0 if windows else INVENTED
        version = cubin.elf.sm_version
        block_dim, local, self.stack_offset = (0x360, 0x2F8, 0x37C) if version >= 100 else (0, 32, 40)
        grid_dim = grid_dim_offset(version)
        pairs = {local: Value(self.windows.local, FROM_STACK | self._invented)}
        if version < 90:
            pairs[0x18] = Value(self.windows.shared, FROM_SHARED | self._invented)
        else:
            pairs[0x198 if version < 100 else 0x348] = Value(PARAMETERS_ADDRESS, INVENTED)
        sizes = (*enumerate(grid.block_dim, block_dim // 4), *enumerate(grid.grid_dim, grid_dim // 4))
        if version == 90:
            pairs[0xC0] = Value(PARAMETERS_ADDRESS - start, INVENTED)  # The bank's own address, which cuBLAS uses.
        self._set_by_driver = {4 * word: Value(size) for word, size in sizes}
        for (at, pair), half in product(pairs.items(), (0, 1)):
            self._set_by_driver[at + 4 * half] = Value(pair.lanes >> 32 * half & WORD, pair.origins)

    def constant(self, bank: int, offset: int) -> Value:
        """Reads a word of a constant bank. Bank 3 is unknown, since the host may have changed its variables."""
        if bank == 0 and 0 <= (at := offset - self._start) < len(self._parameters):
            return Value(int.from_bytes(self._parameters[at : at + 4], "little"), parameter_origin(at))
        if bank == 0:
            return self._set_by_driver.get(offset) or Value()
        if bank == 4 and offset % 4 == 0:
            with suppress(*DAMAGE):
                table = self._cubin.elf.read(".nv.constant4")
                # The driver fills in its own functions' addresses later.
                if struct.unpack_from("<Q", table, offset & ~7)[0]:
                    return Value(struct.unpack_from("<I", table, offset)[0])
        return Value()

    def known(self, bank: int, offset: int) -> int | None:
        value = self.constant(bank, offset)
        return None if value.origins & INVENTED else value.at(0)

    def symbol(self, name: str) -> int | None:
        return _addresses(self._cubin).get(name)

    def special(self, name: str, block: Dim3, warp_index: int) -> Value:
        family, _, axis = name.removeprefix("SR_").partition(".")
        if family == "TID" and axis:
            return Value(self._thread_indices(warp_index, "XYZ".index(axis)))
        if family == "CTAID" and axis:
            return Value(block["XYZ".index(axis)])
        if family == "LANEID":
            return Value(list(range(WARP_SIZE)))
        if mask := _LANE_MASKS.get(family):
            return Value([(mask[0] << lane) + mask[1] & WORD for lane in range(WARP_SIZE)])
        if family == "SWINHI":
            return Value(self.windows.shared >> 32, FROM_SHARED | self._invented)
        size = self.cluster_dims.get(block) or self.grid.cluster_dim or (1, 1, 1)
        if family == "CgaCtaId" and isinstance(size, tuple):
            return Value(flatten((block[0] % size[0], block[1] % size[1], block[2] % size[2]), size), FROM_SHARED)
        return Value()

    @cached_on_self
    def _thread_indices(self, warp_index: int, axis: int) -> list[int]:
        threads = range(warp_index * WARP_SIZE, (warp_index + 1) * WARP_SIZE)
        return [unflatten(flat, self.grid.block_dim)[axis] for flat in threads]


@cached_on_self
def _addresses(cubin: Cubin) -> dict[str, int]:
    functions = {function.name: function.address for function in cubin.functions if function.address}
    return functions | {variable.name: variable.address for variable in variables(cubin.elf)}
