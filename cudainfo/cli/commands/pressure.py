"""`cudainfo pressure`."""

from __future__ import annotations

from argparse import Namespace
from functools import cache, partial

from cudainfo.analysis import function_lookup
from cudainfo.analysis.code import CodeLocation
from cudainfo.analysis.occupancy import pressure
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cli.arguments import open_snapshot, source_finder, view_of
from cudainfo.cli.commands.page import show_rows
from cudainfo.cli.environment import Environment
from cudainfo.cubin import properties
from cudainfo.cubin.names import full_name, short_name
from cudainfo.errors import CudainfoError, UsageError
from cudainfo.model import Unavailable
from cudainfo.pages.pressure import by_instruction, by_line, page_of
from cudainfo.query import Query
from cudainfo.report.cells import printable
from cudainfo.support.source_files import SourceFinder
from filter_lang.errors import closest

_LONGEST_TITLE = 60


def show_pressure(arguments: Namespace, environment: Environment) -> None:
    sources = source_finder(arguments, environment)
    gpu, _ = open_snapshot(arguments, environment)
    place, choice = _function(gpu, " ".join(arguments.operands).strip("'\" "), arguments.module)
    counts = pressure.of_function(place.cubin, place.function)
    if isinstance(counts, Unavailable):
        raise CudainfoError(f"Live registers cannot be counted: {counts.reason}.")
    notes = [*gpu.source.caveats(), *filter(None, [choice])]

    rows, source = by_instruction(place, counts), None
    if not arguments.instructions:
        if any(isinstance(row.line, int) for row in rows):
            source = cache(partial(_lines_of, sources))
            rows = by_line(rows, source)
        elif isinstance(missing := rows[0].line, Unavailable):
            notes.append(f"Instructions are shown, since {missing.reason}.")

    is_table = arguments.format in (None, "table")
    peak = pressure.peak(counts)
    compiled = properties.registers(place.cubin, place.cubin.owner(place.function))
    full_bar = max(peak.registers, 1 if isinstance(compiled, Unavailable) else compiled)
    view = view_of(arguments)._replace(offset=arguments.offset or 0, limit=arguments.limit or 0)
    page = page_of(place, counts, rows, source, full_bar if is_table else None)
    result = Query(page, view, every_column=not is_table).run(gpu, rows)
    summary = _summary(place, peak, compiled)
    if is_table:
        environment.write(printable(summary) + "\n")
    show_rows(result, notes if is_table else [summary, *notes], arguments.format, environment)


def _function(gpu: Snapshot, wanted: str, module: int | None) -> tuple[CodeLocation, str | None]:
    if not wanted:
        if module is not None:
            raise UsageError("--module only tells functions of one name apart", "name the function too")
        return function_lookup.function_at_focus(gpu), None
    places = [place for place in function_lookup.all_functions(gpu) if module in (None, place.module.handle)]
    if found := function_lookup.matching(places, wanted):
        return function_lookup.one_of(gpu, found, wanted)
    guess = closest(wanted, {short_name(place.function.name) for place in places})
    remedy = f"did you mean {guess}?" if guess else "`cudainfo functions` lists them, and inlined ones are not there."
    raise UsageError(f"No function {'' if module is None else f'of module {module:#x} '}matches {wanted}", remedy)


def _summary(place: CodeLocation, peak: pressure.Peak, compiled: int | Unavailable) -> str:
    name = full_name(place.function.name)
    name = name if len(name) <= _LONGEST_TITLE else short_name(place.function.name)
    frame = pressure.own_frame(place.cubin, place.function, peak.pc)
    where = frame.file_and_line or f"offset {peak.pc - place.function.address:#x}"
    summary = f"{name}: at most {peak.registers} live registers, first at {where}"
    if isinstance(compiled, Unavailable):
        return f"{summary}."
    traded = ", which its warps trade" * properties.trades_registers(place.cubin, place.function)
    return f"{summary}; compiled with {compiled}{traded}."


def _lines_of(sources: SourceFinder, path: str) -> list[str] | Unavailable:
    file = sources.read(path)
    return file if isinstance(file, Unavailable) else file.lines
