"""Checks what a dump or a stop contains, and which columns are unavailable in it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.disassembly import nvdisasm
from cudainfo.cubin.names import short_name
from cudainfo.diagnosis.doctor.checks import Checks, Found, Lost
from cudainfo.errors import CudainfoError
from cudainfo.model import WARP_SIZE, Unavailable
from cudainfo.pages import PAGES, Page
from cudainfo.pages.modules import MODULES
from cudainfo.query import read_cell

_MAX_ROWS = 2000
_MAX_KERNELS = 8
_BUILDS = {"Full": "with -G", "Lines": "with -lineinfo", "None": "without lines"}


def contents(gpu: Snapshot) -> Checks:
    devices = Counter(f"{device.name} ({device.architecture})" for device in gpu.source.devices())
    yield Found("devices", ", ".join(f"{count} x {name}" for name, count in devices.items()) or None)
    column = MODULES.column("Debug Info")
    levels = {module: _BUILDS.get(read_cell(column, gpu, module), "unreadable") for module in gpu.source.modules()}
    counts = ", ".join(f"{count} {level}" for level, count in Counter(levels.values()).most_common())
    yield Found("modules", f"{counts} (the driver's own included)" if counts else None)
    try:
        kernels = [kernel for kernel in map(gpu.kernel, gpu.grids) if not isinstance(kernel, Unavailable)]
    except CudainfoError:
        # The grids page will say why.
        return
    builds = list(dict.fromkeys(f"{short_name(kernel.function.name)} {levels[kernel.module]}" for kernel in kernels))
    more = f", and {len(builds) - _MAX_KERNELS} more" if len(builds) > _MAX_KERNELS else ""
    yield Found("line information", ", ".join(builds[:_MAX_KERNELS]) + more or "no kernel is resident")


def columns(gpu: Snapshot) -> Checks:
    for page in PAGES.values():
        try:
            rows = _sample_rows(page, gpu)
        except CudainfoError as error:
            yield Lost.because(f"the {page.name} page", error)
            continue
        by_reason = defaultdict(list)
        for column in page.columns:
            # A missing nvdisasm is reported elsewhere. Otherwise one warp's function shows whether it works.
            costly_rows = rows[:1] if page.threads and not isinstance(nvdisasm.find(), Unavailable) else []
            cells = (read_cell(column, gpu, row) for row in (costly_rows if column.is_costly else rows))
            for reason in dict.fromkeys(cell for cell in cells if isinstance(cell, Unavailable)):
                by_reason[reason].append(column.name)
        yield from (Lost.because(f"{page.name}: {', '.join(names)}", reason) for reason, names in by_reason.items())


def _sample_rows(page: Page, gpu: Snapshot) -> Sequence[Any]:
    """Samples rows: one warp per distinct state, so that a lone fault is included, or evenly on other pages."""
    if page.threads:
        states = {
            (warp.block.grid, warp.raw.pc, warp.raw.active_mask, bool(warp.raw.exceptions)): warp for warp in gpu.warps
        }
        warps = sorted(states.values(), key=lambda warp: not warp.raw.exceptions)[:_MAX_ROWS]
        return page.threads.rows_of(warps[: _MAX_ROWS // WARP_SIZE] if page.threads.is_by_lane else warps)
    rows = page.rows(gpu)
    return rows[:: 1 + len(rows) // _MAX_ROWS]
