"""A job's processes as a grid in the order of their ranks, coloured by state."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from typing import NamedTuple

from cudainfo.model.summary import State
from cudainfo.model.triage import Cohort, Triage
from cudainfo.report.cells import clipped
from cudainfo.report.html.document import escaped, note
from cudainfo.report.html.mosaic import legend, mosaic
from cudainfo.report.triage.cohorts import state_lines
from cudainfo.support.phrases import counted, numbered

_MOST_NUMBERED, _PER_ROW, _ROWS_PER_LABEL, _MOST_RINGS = 512, 128, 4, 1024
_LONGEST_NAME, _LONGEST_STATE = 24, 200


class _Look(NamedTuple):
    name: str
    """Its class."""
    meaning: str


class _Process(NamedTuple):
    rank: int | None
    name: str
    look: _Look


_NO_DUMP = _Look("absent", "no readable dump")


def rank_grid(triage: Triage) -> str:
    processes = sorted(_processes(triage), key=lambda process: (process.rank is None, process.rank))
    if len(processes) < 2:
        return ""
    blamed, counts = triage.blamed_ranks, Counter(process.look for process in processes)
    entries = [(look.name, f"{counted(n, 'process', 'processes')}: {look.meaning}") for look, n in counts.most_common()]
    if blamed:
        entries.append(("blamed", f"{numbered('rank', sorted(blamed))}: blamed under Collectives"))
    grid = _tiles(processes, blamed) if len(processes) <= _MOST_NUMBERED else _mosaic(processes, blamed)
    return f'<div class="ranks">{grid}{legend(entries)}</div>\n'


def _processes(triage: Triage) -> Iterator[_Process]:
    dumped = set[int | None]()
    for cohort, look in _looks(triage.groups):
        dumped.update(cohort.ranks)
        yield from map(_Process, cohort.ranks, cohort.names, repeat(look))
    in_calls = (rank for stall in triage.collectives for rank in (*stall.ranks, *stall.other_ranks))
    unreadable = (each.rank for each in triage.unreadable)
    for rank in {*triage.missing_ranks, *in_calls, *unreadable} - dumped - {None}:
        yield _Process(rank, f"rank{rank}", _NO_DUMP)


def _looks(cohorts: Sequence[Cohort]) -> Iterator[tuple[Cohort, _Look]]:
    """The commonest states have a colour each, and only faults are red."""
    faults = chain(["state-red"], repeat("other-faults"))
    others = chain(["state-blue", "state-orange", "state-purple", "state-teal", "state-green"], repeat("other-states"))
    shared = {"other-faults": "other faults", "other-states": "other states"}
    # Faults stay in their order, which has the earliest first.
    for cohort in sorted(cohorts, key=lambda cohort: 0 if cohort.state is State.FAULT else -len(cohort.dumps)):
        name = next(faults if cohort.state is State.FAULT else others)
        yield cohort, _Look(name, shared.get(name) or state_of(cohort))


def state_of(cohort: Cohort) -> str:
    return clipped(state_lines(cohort)[0], _LONGEST_STATE)


def _label(process: _Process) -> str:
    return clipped(process.name, _LONGEST_NAME) if process.rank is None else str(process.rank)


def _tiles(processes: Sequence[_Process], blamed: set[int]) -> str:
    tiles = (
        f'<li class="{each.look.name}{" blamed" if each.rank in blamed else ""}"'
        f' title="{escaped(clipped(f"{each.name}: {each.look.meaning}", _LONGEST_STATE))}">{escaped(_label(each))}</li>'
        for each in processes
    )
    return '<ul class="tiles">\n' + "\n".join(tiles) + "</ul>\n"


def _mosaic(processes: Sequence[_Process], blamed: set[int]) -> str:
    starts = range(0, len(processes), _PER_ROW)
    rows = [[each.look.name for each in processes[start : start + _PER_ROW]] for start in starts]
    left = {y: _label(processes[starts[y]]) for y in range(0, len(rows), _ROWS_PER_LABEL)}
    below = {x: f"+{x}" for x in range(0, _PER_ROW, 16)}
    rings = [
        f'<circle class="blamed" cx="{at % _PER_ROW}.5" cy="{at // _PER_ROW}.5" r="1.3">'
        f"<title>rank {each.rank}</title></circle>"
        for at, each in enumerate(processes)
        if each.rank in blamed
    ]
    text = f"A cell for each of {len(processes):,} processes, in the order of their ranks, {_PER_ROW} to a row."
    text += f" The first {_MOST_RINGS:,} blamed ones are ringed." if len(rings) > _MOST_RINGS else ""
    return mosaic(rows, left, below, "\n".join(rings[:_MOST_RINGS]), text) + note(text)
