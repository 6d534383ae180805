"""Words what polling loops read, the blocks that have no room to start, and what may be queued on an idle GPU."""

from __future__ import annotations

from collections.abc import Iterator

from cudainfo.model import Unavailable, known
from cudainfo.model.summary import Kernel
from cudainfo.model.summary.hangs import Queued, Read, ThreadGroup, Unstarted
from cudainfo.support.phrases import agreeing, counted, listed

_STREAM_WAIT = "a stream's wait for a value, an event, a copy or a host function"
_SMALL = 1 << 20
"""Larger numbers are more likely to be flags, pointers or packed fields than counts."""


def reads_of(group: ThreadGroup) -> Iterator[str]:
    if isinstance(group.reads, Unavailable):
        yield f"what it reads is unknown, because {group.reads.reason}"
    yield from map(_read, known(group.reads) or ())
    if group.reads_more:
        yield "and more, in other threads" if group.reads else "they read many different addresses"


def _read(read: Read) -> str:
    text, value = f"reads {place_of(read)}", read.value
    if until := read.until:
        text += f" until it is {until.comparison} {_number(until.value, read.size)}"
    if value is None:
        return f"{text}; its value is unknown, because neither that memory nor a register with it can be read"
    text += f"; it {'holds' if read.is_current else 'was last read as'} {_number(value, read.size)}"
    return text if read.is_certain else f"{text}, unless the thread has only just entered the loop"


def place_of(read: Read) -> str:
    address, offset = f"{read.address:#x}", read.offset
    address += " in shared memory" if read.space == "shared" else ""
    if read.variable:
        return f"the variable {read.variable}{f' + {offset:,}' if offset else ''} ({address})"
    if read.argument is not None and offset is not None and offset % read.size == 0:
        array = read.argument_name or f"argument {read.argument}"
        return f"{address} ({read.size}-byte element {offset // read.size:,} of {array})"
    where = "in" if offset is None else f"byte {offset:,} of"
    return f"{address} ({where} a {size:,}-byte allocation)" if (size := read.allocation_size) else address


def _number(value: int, size: int) -> str:
    if -_SMALL < value < 0 or 0 <= value < _SMALL:
        return f"{value:,}"
    negative = value - (1 << 8 * size)
    return f"{value:#x} ({negative:,})" if -_SMALL < negative < 0 else f"{value % (1 << 8 * size):#x}"


def unstarted_of(kernel: Kernel, are_awaited: bool) -> Iterator[str]:
    """The first sentence is the finding, and the others are its details."""
    if not (blocks := kernel.unstarted):
        return
    resident, launched = kernel.blocks, kernel.launched_blocks
    subject = f"the last {blocks.blocks:,} of the {launched:,} blocks of {kernel.name or 'an unknown kernel'}"
    if (per_sm := blocks.per_sm) is None:
        yield f"{subject} may have no room to start, because other grids or whole clusters need the SMs"
    else:
        limits = listed([_limit(limiter, blocks) for limiter in blocks.limited_by])
        yield f"{subject} cannot start until a resident one ends, assuming that blocks start in order"
        yield f"each of the {blocks.sms:,} SMs is full with {counted(per_sm, 'block')}, limited by {limits}"
    if are_awaited:
        yield f"the loop has counted {resident:,}, as many as are resident, and waits for all {launched:,}"
        yield "launch no more blocks than fit at once; a cooperative launch checks that"
    else:
        yield "if the polling loop waits for them, it cannot end"


def _limit(limiter: str, blocks: Unstarted) -> str:
    if limiter == "shared memory" and blocks.shared_memory:
        return f"shared memory ({blocks.shared_memory:,} bytes a block)"
    if limiter == "registers" and blocks.registers:
        return f"registers ({blocks.registers} a thread)"
    return {"warps": "its warp slots", "blocks": "its block slots"}.get(limiter, limiter)


def idle(queued: Queued | None) -> str:
    """What an idle GPU says about a hang."""
    if queued is None or isinstance(queued.most, Unavailable):
        reason = f", because {queued.most.reason}" if queued and isinstance(queued.most, Unavailable) else ""
        return (
            f"If the program hangs, it is on the host, or its launches are queued behind {_STREAM_WAIT}. "
            f"Which is unknown{reason}."
        )
    if not (most := queued.most):
        return f"Every recorded launch has finished. If the program hangs, it is on the host or in {_STREAM_WAIT}."
    names = listed([name or "a graph or an unnamed kernel" for name in queued.kernels] or ["an unknown kernel"])
    return (
        f"{counted(most, 'launch', 'launches')} ({agreeing(most, '', 'most recently ')}{names}) may be queued, "
        f"since no synchronization has followed {agreeing(most, 'it', 'them')}. "
        f"{agreeing(most, 'It', 'Each')} is held back by {_STREAM_WAIT}, or else has finished."
    )
