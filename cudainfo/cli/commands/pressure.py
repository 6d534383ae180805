"""`cudainfo pressure`."""

from __future__ import annotations

from argparse import Namespace

from cudainfo.analysis import function_lookup
from cudainfo.analysis.code import CodeLocation
from cudainfo.analysis.occupancy import pressure
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.api.rows import Rows
from cudainfo.cli.arguments import gpu_of, view_of
from cudainfo.cli.environment import Environment
from cudainfo.cli.options import SOURCE_MAP, VIEW, Command, Option, count
from cudainfo.cli.output import is_table, write_rows
from cudainfo.cli.source_maps import source_finder
from cudainfo.cubin import properties
from cudainfo.cubin.names import full_name, short_name
from cudainfo.errors import CudainfoError, UsageError
from cudainfo.model import Unavailable
from cudainfo.pages.pressure import by_instruction, by_line, page_of
from cudainfo.query import Query
from cudainfo.report.cells import printable
from filter_lang.errors import closest

_LONGEST_TITLE = 60


def show_pressure(arguments: Namespace, environment: Environment) -> None:
    sources = source_finder(arguments, environment)
    gpu = gpu_of(arguments, environment).snapshot()
    gpu.sources = sources
    place, choice = _function(gpu, " ".join(arguments.operands).strip("'\" "), arguments.module)
    counts = pressure.of_function(place.cubin, place.function)
    if isinstance(counts, Unavailable):
        raise CudainfoError(f"Live registers cannot be counted: {counts.reason}.")
    notes = [*gpu.source.caveats(), *filter(None, [choice])]

    rows, source = by_instruction(place, counts), None
    if not arguments.instructions:
        if any(isinstance(row.line, int) for row in rows):
            source = gpu.source_lines
            rows = by_line(rows, source)
        elif isinstance(missing := rows[0].line, Unavailable):
            notes.append(f"Instructions are shown, since {missing.reason}.")

    as_table = is_table(arguments.format)
    peak = pressure.peak(counts)
    compiled = properties.registers(place.cubin, place.cubin.owner(place.function))
    full_bar = max(peak.registers, 1 if isinstance(compiled, Unavailable) else compiled)
    view = view_of(arguments)
    page = page_of(place, counts, rows, source, full_bar if as_table else None)
    result = Query(page, view, every_column=not as_table).run(gpu, rows)
    summary = _summary(place, peak, compiled)
    if as_table:
        environment.write(printable(summary) + "\n")
    write_rows(Rows(result, notes if as_table else [summary, *notes]), arguments.format, environment)


def _function(gpu: Snapshot, wanted: str, module: int | None) -> tuple[CodeLocation, str | None]:
    if not wanted:
        if module is not None:
            raise UsageError("--module only tells functions of one name apart", "name the function too")
        return function_lookup.function_at_focus(gpu), None
    places = [place for place in gpu.code.functions() if module in (None, place.module.handle)]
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
    changed = ", which `setmaxnreg` changes" if properties.uses_setmaxnreg(place.cubin, place.function) else ""
    return f"{summary}; compiled with {compiled}{changed}."


_ON_PRESSURE = """\
FUNCTION is a Name, Full Name, Mangled Name or Address of `cudainfo functions`; without one, the focus warp's function.
A line shows the most registers that any of its instructions has in use. A full bar is all that it was compiled with.

Columns: Peak, File, Path, Line and Live Registers; # Instructions and Source, or PC, Offset and Instruction.
It needs NVIDIA's nvdisasm: the toolkit's, `pip install nvidia-cuda-nvdisasm`, or one named in CUDAINFO_NVDISASM."""
COMMANDS = {
    "pressure": Command(
        "Show a function's source or instructions, with a bar for the registers in use at each line.",
        (
            Option("--instructions", None, "one row for each instruction, also where there are source lines"),
            Option("--module", "ID", "the function in this CUmodule, where several have one of that name", count),
            SOURCE_MAP,
            *(option._replace(help="show N rows at most") if option.flag == "--limit" else option for option in VIEW),
        ),
        show_pressure,
        "[FUNCTION]",
        _ON_PRESSURE,
    )
}
