"""Groups the processes of a cohort by what their hosts are doing."""

from __future__ import annotations

from collections.abc import Iterable

from cudainfo.model import known
from cudainfo.model.summary.host import HostState, QuotedStack, leading
from cudainfo.model.triage import HostGroup
from cudainfo.support.grouping import grouped

_MOST_GROUPS = 8


def brief_state(state: HostState) -> HostState:
    """Keeps the leading frames of the main thread, of those in CUDA, and of the first workers in the user's code."""
    threads = [each for each in known(state.threads) or () if each.is_main or each.cuda_call or each.callback]
    workers = [each for each in state.workers if (frame := leading(each.stack)) and not frame.library]
    return HostState(
        tuple(each._replace(stack=_cut(each.stack)) for each in threads),
        tuple(each._replace(stack=_cut(known(each.stack) or ())) for each in workers[:1]),
    )


def _cut(stack: QuotedStack) -> QuotedStack:
    return tuple(frame for frame in stack if frame.leads)


def host_groups(states: Iterable[tuple[str, HostState]]) -> list[HostGroup]:
    """Takes each process's name and brief state. The smallest group comes first."""
    alike = grouped((_places(state), (name, state)) for name, state in states if state.threads or state.workers)
    smallest = sorted(alike.values(), key=len)[:_MOST_GROUPS]
    return [HostGroup([name for name, _ in same], same[0][1]) for same in smallest]


def _places(state: HostState) -> object:
    """Leaves out ids, streams and times, which differ between processes that do the same."""
    threads = [
        (each.stack, each.cuda_call and each.cuda_call.name, each.callback and each.callback.function)
        for each in known(state.threads) or ()
    ]
    return frozenset(threads), tuple(each.stack for each in state.workers)
