"""Chooses the kernels to search, from the record of a plain run."""

from __future__ import annotations

import re
from collections.abc import Sequence

from cudainfo.analysis.code import CodeLocation
from cudainfo.analysis.ownership import LIBRARY_FILE, TOOLKIT_NAME, has_own_source
from cudainfo.cubin.names import full_name, is_collective_kernel, short_name
from cudainfo.errors import SourceError, Unavailable, UsageError
from cudainfo.model.host_stacks import NativeSite, PythonSite
from cudainfo.model.recorded import Action, Record
from cudainfo.race.findings import KernelSearch
from cudainfo.support.phrases import counted, listed

_FRAMEWORK_NAME, _FRAMEWORK_FILE = r"(at|at_cuda_detail|c10)::", r"/libtorch\w*\.so"
_LINKED_IN_NAME = r"cublas(Lt)?::|cudnn::|nvjet_|sm\d+_xmma_"
"""A library that is linked statically, or called from Python, has no file of its own in the stack."""
_FORWARDING_FILE = r"/(libcuda|libcudart|recorder-\w+)\.so"
LIBRARY_KERNEL = Unavailable("it is a library's", remedy="name it in --kernel")
_LIKELY_LIBRARY_KERNEL = Unavailable(
    "Python launched it and it has no line information, like a library's", "--kernel takes it"
)
_OF_CHILD = Unavailable("a child process launched it", "name the command that launches it itself")


def is_named(symbol: str, name: str) -> bool:
    return name in (symbol, full_name(symbol)) or f"::{short_name(symbol)}".endswith(f"::{name}")


def why_not_own(code: CodeLocation, is_from_python: bool) -> Unavailable | None:
    """Says why a kernel counts as a library's. A Python stack does not show that, so line information must."""
    if ".debug_line" not in code.cubin.elf.by_name:
        return _LIKELY_LIBRARY_KERNEL if is_from_python else None
    return None if has_own_source(code.cubin, code.function) else LIBRARY_KERNEL


def choose(
    records: Sequence[Record] | Unavailable, pid: int, names: Sequence[str], launch: int, is_cut_short: bool = False
) -> list[KernelSearch]:
    """Lists the kernels in the order of their first launches. A name that the record may lack is left to cuda-gdb."""
    if isinstance(records, Unavailable):
        if not names:
            raise SourceError(f"The program's kernels are unknown, because {records.cause}", "name them in --kernel")
        return [KernelSearch(name, launch) for name in dict.fromkeys(names)]
    found = _launched(records, pid, launch, is_wanted=bool(names))
    chosen = [kernel for kernel in found.values() if not names or any(is_named(kernel.name, name) for name in names)]
    unknown = [name for name in dict.fromkeys(names) if not any(is_named(symbol, name) for symbol in found)]
    # The kernels of a graph are recorded only if it was captured.
    if is_cut_short or any(call.action is Action.GRAPH for record in records for call in record.calls):
        return [*chosen, *(KernelSearch(name, launch) for name in unknown)]
    if unknown and found:
        known = list(dict.fromkeys(map(short_name, found)))
        raise UsageError(
            f"The program launched no kernel {unknown[0]!r}", f"it has {counted(len(known), 'kernel')}: {listed(known)}"
        )
    return chosen


def _launched(records: Sequence[Record], pid: int, launch: int, is_wanted: bool) -> dict[str, KernelSearch]:
    found: dict[str, KernelSearch] = {}
    for record in sorted(records, key=lambda record: record.pid != pid):
        stacks = {each.kernel: each.stack for each in record.captures} | {c.kernel: c.stack for c in record.calls}
        launched = (each.kernel for part in (record.overwritten, record.calls, record.captures) for each in part)
        for symbol in dict.fromkeys((*filter(None, launched), *sorted(record.kernels))):
            found.setdefault(symbol, _kernel_search(record, symbol, stacks.get(symbol, 0), pid, launch, is_wanted))
    return found


def _kernel_search(record: Record, symbol: str, stack: int, pid: int, launch: int, is_wanted: bool) -> KernelSearch:
    sites = record.stacks.sites_of(stack) if record.stacks else []
    kernel = KernelSearch(symbol, launch, not is_wanted, any(isinstance(site, PythonSite) for site in sites))
    # Only the innermost counts, since PyTorch also calls the user's extensions.
    files = (site.path for site in sites if isinstance(site, NativeSite) and not re.search(_FORWARDING_FILE, site.path))
    is_from_library = (
        re.match(f"{TOOLKIT_NAME}|{_FRAMEWORK_NAME}|{_LINKED_IN_NAME}", short_name(symbol))
        or is_collective_kernel(symbol)
        or re.search(f"{LIBRARY_FILE}|{_FRAMEWORK_FILE}", next(files, ""))
    )
    if is_from_library and not is_wanted:
        kernel.left_out = LIBRARY_KERNEL
    elif record.pid != pid:
        kernel.left_out = _OF_CHILD
    return kernel
