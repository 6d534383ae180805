"""Calls private functions of cuda-gdb. No other module of cudainfo does.

cuda-gdb contains the client of NVIDIA's debugger API, whose documented resumeWarpsUntilPC no command offers, and
whose reads of registers need no change of focus. The functions are found in its symbol table.
A mangled name spells out the arguments, so one that has changed is not found.
"""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Collection, Sequence
from functools import cache

from cudainfo.cubin.elf import DAMAGE, Elf
from cudainfo.model import SlotId, Unavailable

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
_READ_OF_LANE, _READ_OF_WARP = (ctypes.CFUNCTYPE(_U32, *[_U32] * count, _POINTER) for count in (6, 5))
_LIVE_READS = "_ZL22cudbgReadRegisterRangejjjjjjPj", "_ZL29cudbgReadUniformRegisterRangejjjjjPj"
_DUMP_READS = "cuCoreApi_readRegisterRange", "cuCoreApi_readUniformRegisterRange"
_RENAMED = {
    "_ZL25cudbgResumeWarpsUntilPC60jjmm": "_ZL23cudbgResumeWarpsUntilPCjjmm",
    "_ZL24cudbgReadRegisterRange60jjjjjjPj": _LIVE_READS[0],
}
"""From 13.2 on, the old names are those of calls that older drivers lack. These send the old requests."""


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


class RegisterReader:
    """Its reads return None where the API refuses them."""

    def __init__(self, of_lane: int, of_warp: int) -> None:
        self._of_lane, self._of_warp = _READ_OF_LANE(of_lane), _READ_OF_WARP(of_warp)

    def of_lanes(self, warp: SlotId, lanes: Sequence[int], first: int, count: int) -> bytes | None:
        words, (device, sm, slot) = (_U32 * (count * len(lanes)))(), warp
        places = range(ctypes.addressof(words), ctypes.addressof(words) + ctypes.sizeof(words), 4 * count)
        for lane, place in zip(lanes, places, strict=True):
            if self._of_lane(device, sm, slot, lane, first, count, place):
                return None
        return bytes(words)

    def of_warp(self, warp: SlotId, first: int, count: int) -> bytes | None:
        words = (_U32 * count)()
        return None if self._of_warp(*warp, first, count, words) else bytes(words)


def locate(program: str, names: Collection[str] = _FUNCTIONS.keys()) -> list[int] | Unavailable:
    try:
        with open(program, "rb") as file:
            image = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        if image[16] != _ET_EXEC:
            return Unavailable("this cuda-gdb is position-independent")
        symbols = [
            (name, symbol.address)
            for symbol in Elf(image).function_symbols()
            if (name := _RENAMED.get(symbol.name, symbol.name)) in names and symbol.section
        ]
    except (OSError, *DAMAGE) as error:
        return Unavailable(f"cuda-gdb's own symbols cannot be read ({error})")
    for name in names:
        if sum(found == name for found, _address in symbols) != 1:
            return Unavailable(f"this cuda-gdb has no function {name}")
    addresses = dict(symbols)
    return [addresses[name] for name in names]


@cache
def load() -> PrivateApi | Unavailable:
    addresses = locate("/proc/self/exe")
    return addresses if isinstance(addresses, Unavailable) else PrivateApi(addresses)


@cache
def register_reader(is_of_dump: bool) -> RegisterReader | None:
    """The names of a dump's functions spell out no arguments. Where the live ones have the old, so do they."""
    addresses = locate("/proc/self/exe", (*_LIVE_READS, *_DUMP_READS))
    return (
        None if isinstance(addresses, Unavailable) else RegisterReader(*addresses[2:] if is_of_dump else addresses[:2])
    )
