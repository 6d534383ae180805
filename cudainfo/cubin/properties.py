"""What the compiler recorded about a module and its functions."""

from __future__ import annotations

import re
import struct

from cudainfo.cubin.elf import FunctionSymbol
from cudainfo.cubin.image import Cubin, attributes
from cudainfo.model import Unavailable
from cudainfo.sass.cfg import reachable
from cudainfo.sass.instruction import opcode_names
from cudainfo.support.caching import cached_on_self
from cudainfo.support.grouping import grouped

DEBUG_INFO_LEVELS = ("Full", "Lines", "None")
EIATTR_REGCOUNT = 0x2F
_EIATTR_VRC_CTA_INIT_COUNT = 0x4A
_EIATTR_NUM_BARRIERS = 0x4C
RESERVED_SHARED_BYTES = 1024
_LAUNCHER = re.compile(r"cudaLaunchDevice|cudaCDP2LaunchDevice|__cuda_syscall_cnp\w*Launch")


def debug_info(cubin: Cubin) -> str:
    sections = cubin.elf.by_name
    return "Full" if ".debug_info" in sections else "Lines" if ".debug_line" in sections else "None"


def launches_kernels(cubin: Cubin) -> bool:
    """Whether a kernel can call the device runtime's launch. Being linked with that runtime does not count."""
    launchers = {symbol.number for symbol in cubin.symbols if _LAUNCHER.search(symbol.name)}
    graph = cubin.elf.read(".nv.callgraph")
    if not launchers or not graph:
        return bool(launchers)
    callees: dict[int, list[int]] = grouped(struct.iter_unpack("<ii", graph))
    kernels = (function.number for function in cubin.functions if function.is_kernel)
    return any(launchers & reachable(kernel, callees.__getitem__) for kernel in kernels)


def registers(cubin: Cubin, function: FunctionSymbol) -> int | Unavailable:
    # Older compilers kept the count only in the top byte of the section's info field.
    count = _register_counts(cubin).get(function.number)
    if count is None and cubin.owner(function) is function:
        count = cubin.elf.sections[function.section].info >> 24
    return count or Unavailable("the compiler records no register count for a function that shares its caller's")


@cached_on_self
def _register_counts(cubin: Cubin) -> dict[int, int]:
    entries = (entry for attribute, entry in attributes(cubin, ".nv.info") if attribute == EIATTR_REGCOUNT)
    return dict(struct.unpack_from("<II", entry, 4) for entry in entries)


def _small_attribute(cubin: Cubin, kernel: FunctionSymbol, wanted: int) -> int:
    return next((entry[2] for number, entry in attributes(cubin, f".nv.info.{kernel.name}") if number == wanted), 0)


def barriers(cubin: Cubin, kernel: FunctionSymbol) -> int:
    """Block barriers that a block needs: one more than the highest number in use."""
    # Older compilers kept the count only in the section's flags.
    return _small_attribute(cubin, kernel, _EIATTR_NUM_BARRIERS) or cubin.elf.sections[kernel.section].flags >> 20 & 31


def virtual_resources(cubin: Cubin, kernel: FunctionSymbol) -> int:
    """What a block takes of an SM's 128 "virtual resources". Compilers give all to a user of tensor memory."""
    return _small_attribute(cubin, kernel, _EIATTR_VRC_CTA_INIT_COUNT)


def uses_setmaxnreg(cubin: Cubin, kernel: FunctionSymbol) -> bool:
    """Whether its warps change their register counts, with `setmaxnreg`."""
    return cubin.elf.sm_version >= 90 and "USETMAXREG" in opcode_names(cubin.code(kernel), cubin.elf.sm_version)


def static_shared_memory(cubin: Cubin, function: FunctionSymbol) -> int | None:
    """Bytes that a kernel declares, as ptxas reports them. From sm_90 on the section also has the system's part."""
    if not function.is_kernel:
        return None
    section = cubin.elf.by_name.get(f".nv.shared.{function.name}")
    size = section.size if section else 0
    return size - RESERVED_SHARED_BYTES if cubin.elf.sm_version >= 90 and size >= RESERVED_SHARED_BYTES else size
