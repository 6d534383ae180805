"""Actions that open the memory pane."""

from __future__ import annotations

import re
from contextlib import nullcontext
from functools import partial

from cudainfo.analysis.arrays.buffers import Buffer
from cudainfo.analysis.arrays.names import kernel_names
from cudainfo.analysis.coordinates import Coordinates
from cudainfo.analysis.memory.expressions import Pointer
from cudainfo.api.memory import locate
from cudainfo.model import Address
from cudainfo.query import read_cell
from cudainfo.support.phrases import spell
from cudainfo.tui.app_state import AppState
from cudainfo.tui.model.memory_model import MemoryModel
from cudainfo.tui.panes.memory import MemoryPane

_MOST_NAMES = 5


def open_memory(app: AppState) -> None:
    """Opens the row's allocation, or what the cell points to. Otherwise it asks for a name."""
    table, selection, place = app.browser.table, app.main.selection(), _block_of_row(app)
    value = read_cell(table.column, table.gpu, selection.row) if selection and app.main is app.table_view else None
    if selection and selection.page.memory_range and not selection.is_group:
        memory = selection.page.memory_range(selection.row)
        start = Pointer(memory.address)
        start.size, start.holder = None if memory.tensor else memory.size, memory
        _show(
            app,
            Buffer(table.gpu, start, False, Coordinates()),
            (memory.tensor and memory.tensor.label) or memory.name or memory.api or "Memory",
            place,
        )
    elif isinstance(value, Address):
        _show(app, Buffer(table.gpu, value, False, Coordinates()), table.column.name, place)
    else:
        names = sorted(kernel_names(table.gpu, place), key=lambda name: bool(re.fullmatch(r"arg\d+", name)))
        names = names[:_MOST_NAMES]
        offered = f" ({', '.join(names)})" if names else ""
        app.prompt.ask(f"Memory at an address or a name{offered}", partial(_open_named, app, place))


def _block_of_row(app: AppState) -> Coordinates:
    """Empty for the focus's own block, where cuda-gdb can evaluate any expression."""
    table, selection = app.browser.table, app.main.selection()
    blocks = {warp.block for warp in table.warps_of(selection) or ()} if selection else set()
    if len(blocks) != 1 or (table.gpu.focus_warp and table.gpu.focus_warp.block in blocks):
        return Coordinates()
    (block,) = blocks
    return Coordinates(block.grid.raw.device, block.grid.raw.id, block.idx)


def _open_named(app: AppState, place: Coordinates, text: str) -> None:
    gpu, session = app.target.snapshot, app.target.session
    # With a block, a number would be taken for an offset in its shared memory.
    is_number = re.match(r"\d", text) is not None
    with session.reading() if session else nullcontext():
        buffer = locate(lambda: gpu, session, text, Coordinates() if is_number else place)
    block = place.block or (gpu.focus_warp.block.idx if gpu.focus_warp else None)
    of_block = f" of block {spell(block)}" if buffer.is_shared and block else ""
    _show(app, buffer, ("Memory" if is_number and not buffer.subscripts else text) + of_block, place)


def _show(app: AppState, buffer: Buffer, name: str, place: Coordinates) -> None:
    memory = MemoryModel(buffer, name)
    app.dialog = MemoryPane(memory, app.prompt, partial(_open_named, app, place))
    for note in memory.selection.notes:
        app.messages.say(note)
    if buffer.may_be_segment:
        app.messages.say("No tensor is recorded here, so this may run on through a caching allocator's segment.")
