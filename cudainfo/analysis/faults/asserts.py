"""Finds the lanes that have failed an assert, from their PCs. The driver marks only the first few warps."""

from __future__ import annotations

from typing import NamedTuple

from cudainfo.analysis.code import CodeMap
from cudainfo.analysis.hierarchy import ResidentGrid
from cudainfo.cubin.calls import Calls
from cudainfo.cubin.elf import FunctionSymbol
from cudainfo.cubin.image import Cubin
from cudainfo.model import known
from cudainfo.sass.cfg import Cfg, reachable
from cudainfo.sass.instruction import Op
from cudainfo.support.caching import cached_on_self

_HANDLERS = ("__assertfail", "__assert_fail")
"""The driver's function, and the wrapper around it in a build with -G."""


class _AssertCalls(NamedTuple):
    calls: set[int]
    behind: dict[int, int]
    """For each PC that is reached only through a failed assert: its call or, of several, the nearest."""


@cached_on_self
def failed_call(code: CodeMap, grid: ResidentGrid, pcs: tuple[int, ...]) -> tuple[int, ...] | None:
    """Returns the call stack of the assert that a lane with this one has failed, if the code proves any."""
    places = [known(code.place(grid.raw.device, pc)) for pc in pcs]
    for depth, (pc, place) in reversed(list(enumerate(zip(pcs, places, strict=True)))):
        if place is None or (found := _assert_calls(place.cubin, place.function)) is None:
            continue
        # The innermost PC is of an instruction that has not run yet.
        if (call := pc if depth and pc in found.calls else found.behind.get(pc)) is not None:
            return call, *pcs[depth + 1 :]
    # A dump has no stack for a lane in the driver's code, but the kernel may have no other way there.
    kernel = None if places[0] else known(code.kernel(grid))
    calls = _only_driver_calls(kernel.cubin, kernel.function) if kernel else ()
    return (calls if len(calls) == 1 else pcs[:1]) if calls else None


@cached_on_self
def _only_driver_calls(cubin: Cubin, kernel: FunctionSymbol) -> tuple[int, ...]:
    """Returns the calls of the kernel's asserts, or none if another call may leave its module too."""
    finder, found = Calls(cubin), list[int]()
    for function, cfg in finder.reached_from(kernel) if _has_asserts(cubin) else ():
        asserts = own.calls if (own := _assert_calls(cubin, function)) else set()
        for pc in set(cfg.pcs_of(Op.CALL)) - asserts:
            named, call = finder.named(function, cfg, pc), cfg.at(pc)
            if not (named.section if named else call.opcode.name == "CALL.REL"):
                return ()
        found += (pc for pc in asserts if not (cubin.function_at(pc) or function).name.endswith(_HANDLERS))
    return tuple(found)


@cached_on_self
def _assert_calls(cubin: Cubin, function: FunctionSymbol) -> _AssertCalls | None:
    if not _has_asserts(cubin) or not isinstance(cfg := cubin.cfg(function), Cfg):
        return None
    finder = Calls(cubin)

    def is_assert(pc: int) -> bool:
        targets = [named] if (named := finder.named(function, cfg, pc)) else finder.targets(function, cfg, pc)
        return len(targets) == 1 and targets[0].name.endswith(_HANDLERS)

    calls = set(filter(is_assert, cfg.pcs_of(Op.CALL)))
    # A jump table may lead behind a call that never returns, which the graph does not show.
    certain = set() if cfg.pcs_of(Op.INDIRECT_BRANCH) else {pc for pc in calls if not cfg.at(pc).is_conditional}
    if not certain:
        return _AssertCalls(calls, {})
    passed = reachable(function.address, cfg.successors, lambda pc: pc not in certain)
    behind: dict[int, int] = {}
    for call in sorted(certain):
        after = reachable(call, cfg.successors, lambda pc: pc not in passed and pc not in certain)
        behind |= dict.fromkeys(after - passed, call)
    return _AssertCalls(calls, behind)


@cached_on_self
def _has_asserts(cubin: Cubin) -> bool:
    return any(symbol.name.endswith(_HANDLERS) for symbol in cubin.symbols)
