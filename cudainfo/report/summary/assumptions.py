"""Words what a likely answer assumes."""

from __future__ import annotations

from collections.abc import Iterable

from cudainfo.model.assumptions import Assumption

_ASSUMPTIONS = {
    Assumption.PATH: "the thread took the branches that lead to the instruction",
    Assumption.SAME_ROUND: "the loop did not go round after the fault",
    Assumption.UNCHANGED_MEMORY: "the memory that it read has not changed since",
    Assumption.EXITED_WARP: "the warp that faulted and exited is this one",
    Assumption.COMPLETE_RECORD: "the record has all the memory that the kernel may use",
    Assumption.COMPLETE_DUMP: "the kernel uses no memory of the host or of another GPU",
    Assumption.LONE_OUTLIER: "the one address that is far from all the others is the bad one",
    Assumption.UNMAPPED_SLACK: "the memory beside the allocations is not mapped",
    Assumption.FREED_FIRST: "the free came before the fault",
    Assumption.VALID_ARGUMENT: "the argument itself is a valid pointer",
    Assumption.NEAREST_ALLOCATION: "the pointer was meant for the nearest allocation",
    Assumption.USUAL_HOST_LAYOUT: "the host's memory is laid out as usual on x86-64 Linux",
    Assumption.USUAL_STRING_LAYOUT: "literals of equal length are in the compiler's usual order",
    Assumption.NOT_OLDER: "it is none of the older launches that the record no longer holds",
    Assumption.FIRST_BAD_LAUNCH: "the launch that faulted is the one whose replay uses a bad address",
    Assumption.UNCHANGED_GRAPH: "the graph still has the arguments that it was captured with",
}


def assumed(assumptions: Iterable[Assumption | None]) -> str | None:
    return " and ".join(text for each, text in _ASSUMPTIONS.items() if each in assumptions) or None
