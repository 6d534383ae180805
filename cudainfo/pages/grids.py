"""The grids and blocks pages."""

from __future__ import annotations

from cudainfo.analysis.hierarchy import QueuedGrid, RecordedGrid, ResidentBlock, ResidentGrid
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.statuses import WARP_STATUSES
from cudainfo.cubin.names import short_name
from cudainfo.model import Dim3, GridStatus, Unavailable, needs_driver
from cudainfo.pages.allocations import gap_notes
from cudainfo.pages.common import current_column, name_columns, residency_notes, status_column
from cudainfo.pages.declaration import ON_REQUEST, Column, Link, Page, Style, derived
from cudainfo.pages.host_stacks import ORIGIN_COLUMNS
from cudainfo.pages.occupancy import GRID_COLUMNS, occupancy_notes

CUCONTEXT = Column("CUcontext", Style.ADDRESS, 20, "The context's handle", Snapshot.context_handle)
DEVICE = Column("Device", Style.NUMBER, 2, "The device's number", lambda _, grid: grid.raw.device, dull_rank=19)
GRID_ID = Column(
    "Grid ID",
    Style.NUMBER,
    2,
    "Negative for a grid that another launched",
    lambda _, grid: grid.id if isinstance(grid, RecordedGrid) else grid.raw.id,
    dull_rank=19,
)
_QUEUED = "Queued"
_NO_NAME = needs_driver(545, "do not tell the name of a kernel that is launched")


def _kernel_symbol(gpu: Snapshot, grid: ResidentGrid) -> str | Unavailable:
    if isinstance(grid, QueuedGrid):
        return grid.launch.kernel or _NO_NAME
    kernel = gpu.kernel(grid)
    return kernel if isinstance(kernel, Unavailable) else kernel.function.name


KERNEL = Column("Kernel", Style.TEXT, ON_REQUEST, "The grid's `Name`", derived(_kernel_symbol, short_name))


def _entry_point(gpu: Snapshot, grid: ResidentGrid) -> tuple[int, int] | None:
    kernel = gpu.kernel(grid)
    return None if isinstance(kernel, Unavailable) else (kernel.module.device, kernel.pc)


def _stream(gpu: Snapshot, grid: ResidentGrid) -> int | Unavailable | None:
    return gpu.recorded if isinstance(gpu.recorded, Unavailable) else gpu.recorded.queues.stream_of(grid)


def _parameter_count(gpu: Snapshot, grid: ResidentGrid) -> int | Unavailable | None:
    from cudainfo.cubin.parameters import parameters

    if isinstance(grid, QueuedGrid):
        return None
    kernel = gpu.kernel(grid)
    found = kernel if isinstance(kernel, Unavailable) else parameters(kernel.cubin, kernel.function)
    return found if isinstance(found, Unavailable) else len(found.each)


def _queue_notes(gpu: Snapshot) -> list[str]:
    if isinstance(gpu.recorded, Unavailable):
        return [f"Queued grids are unknown, because {gpu.recorded.reason}."]
    queues, notes = gpu.recorded.queues, gap_notes(gpu)
    if count := queues.queued_graphs:
        notes.append(f"Queued graphs: {count:,}. The grids in a graph are not recorded.")
    if count := queues.undecided:
        notes.append(f"Other launches that may be queued or may have finished, with nothing to tell which: {count:,}.")
    return notes


GRIDS = Page(
    "grids",
    "The grids on the devices, those launched by other grids included, and those that are known to be queued.",
    lambda gpu: gpu.launched_grids,
    (
        current_column("in", lambda gpu, grid: gpu.focus_warp is not None and gpu.focus_warp.block.grid is grid),
        CUCONTEXT,
        Column("CUmodule", Style.ADDRESS, ON_REQUEST, "The handle of its kernel's module", Snapshot.module_handle),
        DEVICE,
        GRID_ID._replace(rank=1, dull_rank=None),
        Column("Parent Grid ID", Style.NUMBER, 4, "The grid that launched it", lambda _, grid: grid.raw.parent_id),
        *name_columns(_kernel_symbol, "Name", 1, "Its kernel's qualified name"),
        Column(
            "Status",
            Style.TEXT,
            2,
            "Its state in the driver, or `Queued` behind another in its stream",
            lambda _, grid: _QUEUED if isinstance(grid, QueuedGrid) else grid.raw.status.name,
            (*(status.name for status in GridStatus), _QUEUED),
            dull_rank=5,
        ),
        Column("Stream", Style.ADDRESS, 6, "The recorded handle; 1 is the legacy stream, 2 a thread's own", _stream),
        Column("gridDim", Style.TRIPLE, 2, "Blocks launched", lambda _, grid: grid.raw.grid_dim),
        Column("blockDim", Style.TRIPLE, 2, "Threads in a block", lambda _, grid: grid.raw.block_dim),
        Column("clusterDim", Style.TRIPLE, 6, "Blocks in a cluster, if any", lambda _, grid: grid.raw.cluster_dim),
        Column("# Blocks", Style.NUMBER, 3, "Resident blocks", lambda _, grid: len(grid.blocks)),
        Column("# Warps", Style.NUMBER, 3, "Resident warps", lambda _, grid: sum(len(b.warps) for b in grid.blocks)),
        Column("Arguments", Style.NUMBER, 8, "How many it has, if it has started", _parameter_count),
        *GRID_COLUMNS,
        *ORIGIN_COLUMNS,
    ),
    lambda gpu: [*residency_notes(gpu), *_queue_notes(gpu), *occupancy_notes(gpu)],
    identity=("Device", "Grid ID"),
    named_by=("Grid ID", "Kernel"),
    counted_by="# Grids",
    links={
        "Arguments": Link("arguments", {"Device": "Device", "Grid ID": "Grid ID"}),
        "Parent Grid ID": Link("grids", {"Device": "Device", "Grid ID": "Parent Grid ID"}),
        "Name": Link("functions", {"CUmodule": "CUmodule", "Full Name": "Full Name"}),
    },
    row_link="# Blocks",
    entry_point=_entry_point,
)

SM = Column("SM", Style.NUMBER, 14, "The SM that it runs on", lambda _, block: block.sm)
BLOCK_IDX = Column("blockIdx", Style.TRIPLE, 1, "The block's place in its grid", lambda _, block: block.idx)
FLAT_BLOCK_IDX = Column(
    "FlatBlockIdx", Style.NUMBER, 11, "`x + gridDim.x * (y + gridDim.y * z)`", lambda _, block: block.flat_idx
)


def _cluster_idx(_: Snapshot, block: ResidentBlock) -> Dim3 | Unavailable | None:
    dim = block.grid.raw.cluster_dim
    return dim if isinstance(dim, Unavailable) else block.cluster_idx


BLOCKS = Page(
    "blocks",
    "The resident blocks: those that have started and still have a warp.",
    lambda gpu: gpu.blocks,
    (
        current_column("in", lambda gpu, block: gpu.focus_warp is not None and gpu.focus_warp.block is block),
        *(column.via(lambda block: block.grid) for column in (CUCONTEXT, DEVICE, GRID_ID, KERNEL)),
        SM._replace(rank=3),
        BLOCK_IDX,
        FLAT_BLOCK_IDX,
        Column("clusterIdx", Style.TRIPLE, 4, "Its cluster's place in the grid, if any", _cluster_idx),
        Column("# Warps", Style.NUMBER, 2, "Its warps that have not exited", lambda _, block: len(block.warps)),
        status_column(
            "The gravest of its warps' statuses", lambda gpu, block: gpu.statuses.of_warps(block.warps), WARP_STATUSES
        ),
    ),
    residency_notes,
    identity=(*GRIDS.identity, "blockIdx"),
    named_by=("blockIdx", "FlatBlockIdx"),
    counted_by="# Blocks",
    links={"clusterIdx": Link("blocks", {name: name for name in (*GRIDS.identity, "clusterIdx")})},
    row_link="# Warps",
    label_columns=("blockIdx",),
    entry_point=lambda gpu, block: _entry_point(gpu, block.grid),
)
