"""The arguments of the resident grids, those that faulted first."""

from __future__ import annotations

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.model import Unavailable
from cudainfo.model.summary import Summary
from cudainfo.pages.arguments import ARGUMENTS
from cudainfo.query import Query, View
from cudainfo.query.cells import Cells
from cudainfo.report.cells import clipped
from cudainfo.report.html.document import folded, note
from cudainfo.report.html.rows import html_table
from cudainfo.report.notes import unavailable_notes
from cudainfo.support.phrases import counted

_OF_GRID, _OF_ARGUMENT = "Device,Grid ID,Kernel,", "Index,Offset,Name,Type,Value,Constant,Points To"
_MOST_ROWS, _MOST_UNFOLDED, _LONGEST_CELL = 256, 16, 64


def arguments(summary: Summary, gpu: Snapshot) -> str:
    faulted = {(fault.device, fault.grid) for fault in summary.faults}
    rows = sorted(ARGUMENTS.rows(gpu), key=lambda row: (row.grid.raw.device, row.grid.raw.id) not in faulted)
    if not (gpu.grids or rows):
        return ""
    columns = _OF_GRID + _OF_ARGUMENT if len({*gpu.grids, *(row.grid for row in rows)}) > 1 else _OF_ARGUMENT
    result = Query(ARGUMENTS, View(columns=columns, limit=_MOST_ROWS)).run(gpu, rows)
    notes = [*ARGUMENTS.notes(gpu), *unavailable_notes(result.unavailable())]
    if len(rows) > _MOST_ROWS:
        notes.append(f"These are the first {_MOST_ROWS} of {len(rows):,} rows; `cudainfo arguments` has them all.")
    # A template's name can take kilobytes, and stands in the row of each of its words.
    cells = [[clipped(cell, _LONGEST_CELL) if isinstance(cell, str) else cell for cell in row] for row in result.cells]
    blank = [
        column.name
        for column, values in zip(result.columns, zip(*cells, strict=True), strict=False)
        if all(value is None or isinstance(value, Unavailable) for value in values)
    ]
    table = "".join(html_table(result._replace(cells=Cells.of_rows(cells)).without(blank)))
    table = folded(counted(len(cells), "row"), table) if len(cells) > _MOST_UNFOLDED else table
    return table + "".join(map(note, notes or ([] if rows else ["The kernel takes none."])))
