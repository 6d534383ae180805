"""Gives the breakpoints' gates to an image that the program is about to load."""

from __future__ import annotations

import struct
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple

from cudainfo.breakpoints.tracking import Tracker
from cudainfo.cubin import fatbins
from cudainfo.cubin.gating import gated
from cudainfo.cubin.image import Cubin
from cudainfo.support.grouping import grouped

_WRAPPER = struct.Struct("<4sIQQ")
"""The runtime's __fatBinC_Wrapper_t, whose third member points to the fat binary."""
_WRAPPER_MAGIC = b"\xb1\x43\x62\x46"
_ALIGNED_WRAPPER = 64


class Replacement(NamedTuple):
    image: bytes
    wrapper: bytes = b""

    def at(self, address: int) -> bytes:
        """What to put there, for the driver to be given that address."""
        if not self.wrapper:
            return self.image
        magic, version, _, rest = _WRAPPER.unpack(self.wrapper)
        return (
            _WRAPPER.pack(magic, version, address + _ALIGNED_WRAPPER, rest).ljust(_ALIGNED_WRAPPER, b"\0") + self.image
        )


def replacement(
    read: Callable[[int, int], bytes], address: int, trackers: Sequence[Tracker], majors: Collection[int]
) -> Replacement | None:
    """None if no kernel in it needs a gate. Raises one of elf.DAMAGE, and SourceError."""
    wrapper = read(address, _WRAPPER.size) if read(address, len(_WRAPPER_MAGIC)) == _WRAPPER_MAGIC else b""
    address = _WRAPPER.unpack(wrapper)[2] if wrapper else address
    if not (size := fatbins.image_size(partial(read, address))):
        return None
    image = fatbins.replaced(read(address, size), majors, partial(_with_gates, trackers))
    return Replacement(image, wrapper) if image else None


def _with_gates(trackers: Sequence[Tracker], image: bytes) -> bytes | None:
    if not (concerned := [each for each in trackers if each.request.location.may_be_in(image)]):
        return None
    cubin = Cubin(image)
    wanted = ((kernel, each.request.conditions.gate) for each in concerned for kernel in each.kernels_to_gate(cubin))
    gates = grouped(dict.fromkeys(wanted))
    return gated(cubin, gates) if gates else None
