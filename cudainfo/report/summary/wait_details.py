"""The masks, counts and names behind a wait, as JSON and as the lines under its sentence."""

from collections.abc import Iterator

from cudainfo.diagnosis.summary.schema import MbarrierJson, RegistersJson, WarpSyncJson
from cudainfo.diagnosis.summary.waits import AwaitedMbarrier, WaitFinding
from cudainfo.model import ALL_LANES, known, lanes_of
from cudainfo.model.waits import WaitKind
from cudainfo.support.phrases import counted, numbered

ONLY_IN_FLIGHT = "no thread is left to complete it, so only a copy or an arrival that is still in flight can"
_WHAT_ENDS_IT = {
    WaitKind.TENSOR_MEMORY: "it ends when a block on that SM frees enough tensor memory",
    WaitKind.EARLIER_GRID: "it ends when the grid that this launch depends on has finished",
}


def details_of(wait: WaitFinding) -> Iterator[str]:
    if wait.mbarrier:
        yield from _of_mbarrier(wait.mbarrier)
    elif wait.sync:
        whose = f"the {wait.sync.operation}'s" if wait.sync.operation else "the"
        for mask, needed in wait.sync.masks:
            # For a plain wait of the whole warp, the wait's own sentence says it all.
            if mask != ALL_LANES or wait.sync.operation not in (None, "barrier"):
                yield f"{whose} mask {mask:#010x} still needs {numbered('lane', lanes_of(needed))}"
    elif request := wait.registers:
        yield (
            f"each thread has {request.held} registers and asks for {request.wanted}, which is "
            f"{request.wanted - request.held} more; the block was launched with {request.launched_with} a thread, "
            f"and has {request.free} free for a warp group"
        )
    elif ending := _WHAT_ENDS_IT.get(wait.waiting_on.barrier.kind):
        yield ending


def _of_mbarrier(mbarrier: AwaitedMbarrier) -> Iterator[str]:
    test, state = mbarrier.test, known(mbarrier.state)
    if test:
        name = f"the variable {mbarrier.variable}, at" if mbarrier.variable else "at"
        parity = "" if test.parity is None else f"; the wait is for the phase of parity {test.parity} to end"
        yield f"it is {name} {test.offset:#x} in shared memory{parity}"
    if state and state.pending_bytes < 0:
        yield f"copies have brought {counted(-state.pending_bytes, 'byte')} more than it has been told to expect"
    elif state and state.pending_bytes and state.pending:
        yield f"it also lacks {counted(state.pending_bytes, 'byte')}"


def mbarrier_json(wait: WaitFinding) -> MbarrierJson | None:
    if not (wait.mbarrier and wait.mbarrier.test and (state := known(wait.mbarrier.state))):
        return None
    return {
        "offset": state.offset,
        "expected": state.expected,
        "pending": state.pending,
        "phase": state.phase,
        "pending_bytes": state.pending_bytes,
        "awaited_parity": wait.mbarrier.test.parity,
        "variable": wait.mbarrier.variable,
    }


def warp_sync_json(wait: WaitFinding) -> WarpSyncJson | None:
    if wait.sync is None:
        return None
    return {"operation": wait.sync.operation, "masks": [{"mask": m, "needed": n} for m, n in wait.sync.masks]}


def registers_json(wait: WaitFinding) -> RegistersJson | None:
    if wait.registers is None:
        return None
    wanted, held, launched_with, free = wait.registers
    return {"wanted": wanted, "held": held, "launched_with": launched_with, "free": free}
