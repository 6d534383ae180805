"""Makes the plan for a launch: the forecast, its candidates, and what it leaves uncovered."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import prod
from random import Random

from cudainfo.analysis.code import is_own_source
from cudainfo.analysis.hierarchy import ResidentBlock
from cudainfo.race.candidates import candidates
from cudainfo.race.findings import Line, Plan
from cudainfo.race.forecast import Forecast
from cudainfo.race.launch import Launch, origins_of
from cudainfo.race.overlaps import pairs
from cudainfo.race.sites import CodePoint, Site, Strength, Unjudged
from cudainfo.sass.cfg import reachable
from cudainfo.sass.instruction import Op
from cudainfo.support.collection import collecting

_NEIGHBOURS = 4


@collecting(is_wanted=False)
def plan(launch: Launch, seed: int) -> Plan:
    grid, random, forecast = launch.grid, Random(seed), Forecast(launch)
    forecast.run(_in_order_of_interest(grid.blocks, random, is_seeded=bool(seed)))
    paths, own_code = forecast.paths, _directly_called(launch)
    waiting_sites = [launch.sites[pc] for pc in forecast.waiting]
    note_waiting(launch, waiting := frozenset(site.point for site in waiting_sites))
    # The first blocks are the surest to be resident in every run.
    preferred = random.sample(list(paths), len(paths)) if seed else sorted(paths, key=lambda warp: warp.block[::-1])
    steps = [step for path in paths.values() for step in path if step.footprints]
    found = candidates(pairs(steps, launch.sites, origins_of(launch.pointers)), paths, preferred)
    held = {hold.warp for each in found.values() for candidate in each for hold in candidate.trial.holds}
    origins: dict[CodePoint, int] = defaultdict(int)
    for step in steps:
        origins[step.site.point] |= step.origins
    reached = frozenset(step.line for step in steps)
    return Plan(
        launch.code_digest,
        found,
        {warp: [(step.site.point, step.lanes) for step in paths[warp]] for warp in held},
        waiting,
        dict(origins),
        reached,
        frozenset(step.line for step in steps if step.is_guess or step.lacks_address),
        _lines(launch, (launch.sites.keys() & own_code) - forecast.reached) - reached,
        _unjudged_lines(launch, own_code, waiting_sites),
        len({warp.block for warp in paths}),
        prod(grid.raw.grid_dim),
        forecast.is_cut_short,
        any(site.strength is Strength.UNKNOWN for site in launch.sites.values()),
    )


def _in_order_of_interest(blocks: Sequence[ResidentBlock], random: Random, is_seeded: bool) -> list[ResidentBlock]:
    """Neighbours come first, since they share edges, and the last block, which often has a task of its own."""
    start = random.randrange(len(blocks)) if is_seeded else 0
    first, rest = blocks[start : start + _NEIGHBOURS], [*blocks[:start], *blocks[start + _NEIGHBOURS :]]
    return [*first[:2], *rest[-1:], *first[2:], *random.sample(rest[:-1], len(rest[:-1]))]


def _unjudged_lines(launch: Launch, own_code: set[int], waiting: Iterable[Site]) -> dict[Unjudged, frozenset[Line]]:
    unjudged = {pc: kind for pc, kind in launch.unjudged.items() if pc in own_code}
    unjudged |= {site.pc: Unjudged.SWAP_SEED for site in waiting if site.strength is Strength.PLAIN}
    kinds = (kind for kind in Unjudged if kind in unjudged.values())
    return {kind: frozenset(launch.line((pc,)) for pc in unjudged if unjudged[pc] is kind) for kind in kinds}


def _directly_called(launch: Launch) -> set[int]:
    """The PCs reached without calls through pointers, which may lead to any function of the module."""
    program = launch.program

    def onward(pc: int) -> list[int]:
        callees = program.callees(pc) if program.op(pc) is Op.CALL else []
        return [*program.cfg(pc).successors(pc), *(callees if len(callees) == 1 else ())]

    return reachable(launch.kernel.pc, onward, program.text.__contains__)


def _lines(launch: Launch, pcs: Iterable[int]) -> frozenset[Line]:
    """The user's lines among these PCs. A debug build has whole functions of the toolkit's that no one calls."""
    lines, has_source = (launch.line((pc,)) for pc in pcs), launch.line((launch.kernel.pc,)).is_source
    return frozenset(line for line in lines if not has_source or (line.is_source and is_own_source(line.path)))


def note_waiting(launch: Launch, points: Iterable[CodePoint]) -> None:
    for pc in map(launch.pcs.__getitem__, points):
        launch.sites[pc] = launch.sites[pc]._replace(strength=Strength.WAITING)
