"""Puts the user's code and memory before the libraries' and the driver's.

Nothing marks whose a module is, so these are guesses. They decide only the order of rows.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress

from cudainfo.analysis.code import CodeLocation, is_own_source
from cudainfo.analysis.memory.ranges import REGION, MemoryRange
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.elf import FunctionSymbol
from cudainfo.cubin.image import Cubin
from cudainfo.cubin.names import short_name
from cudainfo.cubin.variables import variables
from cudainfo.errors import SourceError
from cudainfo.model import Module, Unavailable
from cudainfo.model.host_stacks import NativeSite
from cudainfo.support.caching import cached_on_self

TOOLKIT_NAME = r"__|cudart|(cuda|thrust|cub|std)::"
LIBRARY_FILE = r"/lib(cu(blas|dnn|fft|rand|solver|sparse|tensor)|nccl|nvshmem)\w*\.so"


def has_own_source(cubin: Cubin, function: FunctionSymbol) -> bool:
    """Whether its line information says that the user wrote it."""
    if ".debug_line" not in cubin.elf.by_name or function.name.rpartition("$")[2].startswith("__cuda"):
        return False
    path = cubin.frames(function, function.address)[-1].path
    return isinstance(path, str) and is_own_source(path)


@cached_on_self
def _running(gpu: Snapshot) -> list[CodeLocation]:
    """Reads no warp: the modules can be listed without, and a debugger is slow to walk them."""
    # A debugger that lacks a part of its Python API raises either.
    with suppress(SourceError, AttributeError):
        return [
            kernel for kernel in map(gpu.code.declared_kernel, gpu.source.grids()) if isinstance(kernel, CodeLocation)
        ]
    return []


@cached_on_self
def _signs(gpu: Snapshot, module: Module) -> tuple[bool, bool, bool]:
    """Whether it has the user's source, whether it runs, and whether it is C++, which the driver's own are not."""
    cubin = gpu.code.cubin(module)
    if isinstance(cubin, Unavailable):
        return False, False, False
    return (
        any(has_own_source(cubin, function) for function in cubin.functions),
        any(kernel.module == module for kernel in _running(gpu)),
        any(function.name.startswith("_Z") for function in cubin.functions),
    )


def modules(gpu: Snapshot) -> list[Module]:
    by_handle = sorted(gpu.source.modules(), key=lambda module: (module.device, module.context, module.handle))
    return sorted(by_handle, key=lambda module: _signs(gpu, module), reverse=True)


def functions(gpu: Snapshot) -> list[tuple[Module, Cubin, FunctionSymbol]]:
    """Within a module, the kernels that run come first, and device functions last."""
    running = {kernel.function for kernel in _running(gpu)}
    found = [
        (module, cubin, function)
        for module in modules(gpu)
        if not isinstance(cubin := gpu.code.cubin(module), Unavailable)
        for function in sorted(cubin.functions, key=lambda each: (each not in running, not each.is_kernel))
    ]
    return sorted(found, key=lambda each: not has_own_source(*each[1:]))


def ranges(gpu: Snapshot, found: Iterable[MemoryRange]) -> list[MemoryRange]:
    """The program's allocations and variables, a dump's regions, the libraries' allocations, and other variables."""
    own, positions = _own_variables(gpu), {module.handle: at for at, module in enumerate(modules(gpu))}

    def order(memory: MemoryRange) -> tuple[int, int]:
        if memory.module is None:
            return 2 if memory.status == REGION else 3 if _is_librarys(gpu, memory) else 0, 0
        return 1 if memory.address in own else 4, positions[memory.module]

    return sorted(found, key=order)


def _own_variables(gpu: Snapshot) -> set[int]:
    """The addresses of those that the user declared. The compiler adds others, such as `$str` for a string."""
    cubins = (cubin for module, cubin in gpu.code.cubins() if any(_signs(gpu, module)[:2]))
    named = (each for cubin in cubins for each in variables(cubin.elf) if "$str" not in each.name)
    return {each.address for each in named if not re.match(TOOLKIT_NAME, short_name(each.name))}


def _is_librarys(gpu: Snapshot, memory: MemoryRange) -> bool:
    """Whether one of NVIDIA's libraries allocated it, which only a recorded native stack shows."""
    stacks = None if isinstance(gpu.recorded, Unavailable) else gpu.recorded.record.stacks
    sites = () if stacks is None or memory.allocated_from is None else stacks.sites_of(memory.allocated_from)
    return any(isinstance(site, NativeSite) and re.search(LIBRARY_FILE, site.path) for site in sites)
