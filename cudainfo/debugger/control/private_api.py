"""Calls private functions of cuda-gdb. No other module of cudainfo does.

cuda-gdb contains the client of NVIDIA's debugger API, whose documented resumeWarpsUntilPC no command offers. The
functions are found in its symbol table. A mangled name spells out the arguments, so one that has changed is not found.
"""

from __future__ import annotations

import ctypes
import mmap
from functools import cache

from cudainfo.cubin.elf import DAMAGE, Elf
from cudainfo.model import Unavailable

WARP_IS_AT_BARRIER = 0x29
"""CUDBG_ERROR_WARP_RESUME_NOT_POSSIBLE."""
_ET_EXEC = 2
_ANY_LANE, _NOT_OVER_WARP_BARRIERS = 0xFFFFFFFF, 1
_CHANGES_ONLY = 1

_U32, _U64, _POINTER = ctypes.c_uint32, ctypes.c_uint64, ctypes.c_void_p
_FUNCTIONS = {
    "_ZL23cudbgResumeWarpsUntilPCjjmm": ctypes.CFUNCTYPE(_U32, _U32, _U32, _U64, _U64),
    "_ZL19cudbgSingleStepWarpjjjjjjPm": ctypes.CFUNCTYPE(_U32, *[_U32] * 6, _POINTER),
    "_ZL18cudbgSetBreakpointjm": ctypes.CFUNCTYPE(_U32, _U32, _U64),
    "_ZL20cudbgUnsetBreakpointjm": ctypes.CFUNCTYPE(_U32, _U32, _U64),
    "_ZN10cuda_state6deviceEj": ctypes.CFUNCTYPE(_POINTER, _U32),
    "_ZN11cuda_device6updateE26CUDBGDeviceInfoQueryType_t": ctypes.CFUNCTYPE(None, _POINTER, _U32),
    "_ZN11cuda_device19get_active_sms_maskEv": ctypes.CFUNCTYPE(_POINTER, _POINTER),
    "_ZN11cuda_bitset3setEjb": ctypes.CFUNCTYPE(None, _POINTER, _U32, ctypes.c_bool),
}
_RENAMED = {"_ZL25cudbgResumeWarpsUntilPC60jjmm": "_ZL23cudbgResumeWarpsUntilPCjjmm"}
"""From 13.2 on, the old name is that of a call with flags, which older drivers lack. This one sends the old request."""


class PrivateApi:
    """The API's functions return its status, which is 0 for success."""

    def __init__(self, addresses: list[int]) -> None:
        functions = [prototype(address) for prototype, address in zip(_FUNCTIONS.values(), addresses, strict=True)]
        self.resume_warps_until, self._step, self.set_breakpoint, self.unset_breakpoint = functions[:4]
        self._device, self._update, self._active_sms, self._set_bit = functions[4:]

    def step(self, device: int, sm: int, slot: int) -> int:
        return int(self._step(device, sm, slot, _ANY_LANE, 1, _NOT_OVER_WARP_BARRIERS, ctypes.byref(_U64())))

    def reread(self, device: int) -> None:
        """Brings cuda-gdb's picture of the warps up to date. It throws through Python if the driver has gone."""
        self._update(self._device(device), _CHANGES_ONLY)

    def mark_active(self, device: int, sm: int, is_active: bool) -> None:
        """A rereading leaves only the SMs that changed marked as active, and cuda-gdb overlooks the others."""
        self._set_bit(self._active_sms(self._device(device)), sm, is_active)


def locate(program: str) -> list[int] | Unavailable:
    try:
        with open(program, "rb") as file:
            image = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        if image[16] != _ET_EXEC:
            return Unavailable("this cuda-gdb is position-independent")
        symbols = [
            (name, symbol.address)
            for symbol in Elf(image).function_symbols()
            if (name := _RENAMED.get(symbol.name, symbol.name)) in _FUNCTIONS and symbol.section
        ]
    except (OSError, *DAMAGE) as error:
        return Unavailable(f"cuda-gdb's own symbols cannot be read ({error})")
    for name in _FUNCTIONS:
        if sum(found == name for found, _address in symbols) != 1:
            return Unavailable(f"this cuda-gdb has no function {name}")
    addresses = dict(symbols)
    return [addresses[name] for name in _FUNCTIONS]


@cache
def load() -> PrivateApi | Unavailable:
    addresses = locate("/proc/self/exe")
    return addresses if isinstance(addresses, Unavailable) else PrivateApi(addresses)
