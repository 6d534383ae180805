"""Reads the GPU memory of a process that its recorder holds between its dump and its abort."""

from __future__ import annotations

import ctypes
import socket
import struct
from ctypes import byref, c_char, c_int, c_size_t, c_uint64, c_void_p
from functools import cached_property
from typing import NamedTuple

from cudainfo.errors import SourceError
from cudainfo.support.caching import cached_on_self

_REQUEST, _SIZE, _EXPORT = struct.Struct("3Q"), struct.Struct("Q"), struct.Struct("3Q64s")
_PATIENCE = 0.5
"""Seconds. A copy takes a millisecond, unless another thread holds the context's lock, which it then does for good."""
_LAZY_PEER_ACCESS = 1
_LOCKED = "a thread of the program waits inside the driver"


class _Export(NamedTuple):
    serial: int
    address: int
    size: int
    handle: bytes


class _Handle(ctypes.Structure):
    _fields_ = (("data", ctypes.c_ubyte * 64),)


class HeldProcess:
    """The process copies any kind of memory itself. If it cannot, what came from cuMemAlloc is opened from here."""

    def __init__(self, connection: socket.socket, pci_bus: str) -> None:
        self._connection, self._answers, self._pci_bus = connection, connection.makefile("rb"), pci_bus
        received = iter(
            lambda: _Export._make(_EXPORT.unpack(self._answers.read(_EXPORT.size))), _Export(0, 0, 0, bytes(64))
        )
        self._exports, self._is_locked = list(received), False
        connection.settimeout(_PATIENCE)

    def read(self, context: int | None, address: int, size: int) -> bytes:
        """At most 1 MB of one allocation. Without a context, of the host's memory. Raises SourceError."""
        if not self._is_locked:
            try:
                return self._ask(context, address, size)
            except TimeoutError:
                self._is_locked = True
            except (OSError, struct.error):
                raise SourceError("the process ended meanwhile") from None
        export = next((each for each in self._exports if 0 <= address - each.address < each.size), None)
        if export is None:
            raise SourceError(f"{_LOCKED}, and no other process can open memory from a pool, a mapping or a module")
        buffer = (c_char * size)()
        self._call("cuMemcpyDtoH_v2", buffer, c_uint64(self._opened(export) + address - export.address), c_size_t(size))
        return buffer.raw

    def _ask(self, context: int | None, address: int, size: int) -> bytes:
        self._connection.sendall(_REQUEST.pack(context or 0, address, size))
        (given,) = _SIZE.unpack(self._answers.read(_SIZE.size))
        if len(data := self._answers.read(given)) < size:
            raise SourceError(f"the driver would not copy the memory at {address:#x}")
        return data

    @cached_property
    def _driver(self) -> ctypes.CDLL:
        try:
            return ctypes.CDLL("libcuda.so.1")
        except OSError:
            raise SourceError(f"{_LOCKED}, and cudainfo cannot load libcuda.so.1") from None

    def _call(self, function: str, *arguments: object) -> None:
        if status := self._driver[function](*arguments):
            raise SourceError(f"{_LOCKED}, and from another process {function.removesuffix('_v2')} gave error {status}")

    @cached_property
    def _context(self) -> c_void_p:
        device, context = c_int(), c_void_p()
        self._call("cuInit", 0)
        self._call("cuDeviceGetByPCIBusId", byref(device), self._pci_bus.encode())
        self._call("cuDevicePrimaryCtxRetain", byref(context), device)
        return context

    @cached_on_self
    def _opened(self, export: _Export) -> int:
        address = c_uint64()
        self._call("cuCtxSetCurrent", self._context)
        self._call("cuIpcOpenMemHandle_v2", byref(address), _Handle.from_buffer_copy(export.handle), _LAZY_PEER_ACCESS)
        return address.value
