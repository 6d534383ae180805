"""Section types and entry layouts of the dump format, from driver 346 to 615.

Entries only ever grow at their end. A field that an older driver did not write reads as ABSENT, and
whatever a newer one adds is skipped.
"""

from __future__ import annotations

import re
import struct
from enum import IntEnum

from cudainfo.support.caching import cached_on_self

ABSENT = -1
_USER = 0x80000000


class Type(IntEnum):
    MANAGED_MEMORY = _USER + 1
    GLOBAL_MEMORY = _USER + 2
    SHARED_MEMORY = _USER + 4
    REGISTERS = _USER + 5
    RELOCATED_IMAGE = _USER + 7
    BACKTRACE = _USER + 8
    DEVICES = _USER + 9
    CONTEXTS = _USER + 10
    SMS = _USER + 11
    GRIDS = _USER + 12
    BLOCKS = _USER + 13
    WARPS = _USER + 14
    LANES = _USER + 15
    MODULES = _USER + 16
    PREDICATES = _USER + 17
    PARAMETERS = _USER + 18
    UNIFORM_REGISTERS = _USER + 19
    UNIFORM_PREDICATES = _USER + 20
    METADATA = _USER + 22


class Layout:
    def __init__(self, oldest: str, added: str = "") -> None:
        """Both arguments are struct formats: the fields that driver 346 wrote, and those appended since."""
        self.oldest_size = struct.calcsize("<" + oldest)
        self._fields = re.findall(r"\d*x|[IQq]", oldest + added)

    @cached_on_self
    def _fit(self, size: int) -> tuple[struct.Struct, tuple[int, ...]]:
        fields, absent = list(self._fields), 0
        while struct.calcsize("<" + "".join(fields)) > size:
            absent += not fields.pop().endswith("x")
        known = "<" + "".join(fields)
        return struct.Struct(f"{known}{size - struct.calcsize(known)}x"), (ABSENT,) * absent

    def read(self, table: memoryview, size: int) -> list[tuple[int, ...]]:
        entry, absent = self._fit(size)
        return [values + absent for values in entry.iter_unpack(table)]


# name, chip, architecture, id, PCI bus, PCI device, SMs, warps per SM
DEVICE = Layout("QQQ IIIII 28x")
# handle
CONTEXT = Layout("Q 32x")
# shared window, local window
CONTEXT_WINDOWS = Layout("8x QQ 16x")
# handle
MODULE = Layout("Q")
# id, context, entry PC, module, parent, origin, status, gridDim, blockDim | clusterDim
GRID = Layout("qQ 8x QQq 12x II 4x III III 8x", "III")
# id, registers per thread at launch
GRID_REGISTERS = Layout("q 60x I 32x")
# id | exception, error PC valid, error PC, exception string
SM = Layout("I 4x", "IIQ 16x Q")
# id | target block valid, target block
SM_CLUSTER_TARGET = Layout("I 4x", "16x IIII")
# grid, blockIdx | clusterIdx, clusterDim
BLOCK = Layout("q III 4x", "III 4x III")
# error PC, slot, valid lanes, active lanes, broken, error PC valid | barrier scope
WARP = Layout("Q IIIII 4x", "32x I")
# | lanes in a collective that has begun
WARP_COLLECTIVE = Layout("32x", "28x I")
# | registers per thread, shared memory per block
WARP_RESOURCES = Layout("32x", "I 4x I")
# PC, lane, threadIdx, exception, call depth | convergence state
LANE = Layout("Q 8x I III II 8x", "I")
LANE_EXCEPTION_OFFSET = 32
# return address, level
FRAME = Layout("8x QI 4x")

METADATA_DRIVER = slice(8, 12)
METADATA_CUDA_MAJOR = slice(16, 20)
METADATA_CUDA_MINOR = slice(20, 24)
METADATA_FLAGS = slice(24, 28)
METADATA_TIME = slice(28, 32)
SKIPS_GLOBAL_MEMORY = 2
SHARED_WINDOW_SIZE = 1 << 32
"""In a cluster, the top byte of a shared address selects the block."""
LOCAL_WINDOW_SIZE = 1 << 24
FIRST_CUDA_WITHOUT_PARENTS = (13, 4)
MAX_MEMBERS = 4096
"""Threads in a block, or blocks in a cluster."""
ORIGIN_GPU = 1
BLOCKED_LANE_STATES = range(6, 25)
"""CUDBG_CBU_THREAD_STATE_BLOCKEDPLUS to BLOCKEDB15."""
READY_AT_NEXT = 5
KNOWN_LANE_STATES = range(1, 25)
