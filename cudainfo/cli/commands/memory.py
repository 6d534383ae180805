"""`cudainfo memory` and `cudainfo whereis`."""

from __future__ import annotations

import json
from argparse import Namespace

from cudainfo.cli.arguments import given, gpu_of
from cudainfo.cli.environment import Environment
from cudainfo.cli.options import CORE, PLACE, RECORD, SOURCE_MAP, VIEW, Command, Option, count, format_option
from cudainfo.cli.output import is_table, row_limit, write_rows
from cudainfo.cli.source_maps import with_source_map
from cudainfo.errors import UsageError
from cudainfo.report.cells import printable


def show_memory(arguments: Namespace, environment: Environment) -> None:
    options = given(arguments, "type", "count", "shape", "stats", "output", "shared", "block", "grid", "device")
    if not isinstance(arguments.count, int):
        options["limit"] = row_limit(arguments.limit, arguments.format, environment)
    gpu, form = with_source_map(gpu_of(arguments, environment), arguments, environment), arguments.format
    write_rows(gpu.memory(_address(arguments), **options, every_column=not is_table(form)), form, environment)


def _count(text: str) -> int | str:
    return "all" if text.lower() == "all" else count(text)


def show_whereis(arguments: Namespace, environment: Environment) -> None:
    found = gpu_of(arguments, environment).whereis(_address(arguments))
    if arguments.format == "json":
        environment.write(json.dumps(found) + "\n")
    else:
        for at, answer in enumerate(found["answers"]):
            environment.write(printable(f"{'It' if at else hex(found['address'])} is {answer['text']}.") + "\n")
    for note in found["notes"]:
        environment.notify(note)


def _address(arguments: Namespace) -> str:
    if text := " ".join(arguments.operands).strip("'\" "):
        return text
    raise UsageError("No address is named", f"write one, as in `cudainfo {arguments.command} 0x7f0000000000`")


_ON_ADDRESS = """\
ADDRESS is a number, a sum such as 0x7f00 + 16, or a name: a shared or global variable, a pointer argument, or
arg0, arg1... by its place. NAME + 4 and &NAME[4] count elements. In cuda-gdb it can be any C expression."""
_ON_MEMORY = f"""\
{_ON_ADDRESS}
Subscripts pick values as in NumPy: 'arg0[0,0,319,:]', 'x[..., -1]', 'x[::2]'. PyTorch's tensors have their own
type, shape and end; for other memory, give --type and --shape.

Types: hex, float, double, half, bfloat16, fp8_e4m3, fp8_e5m2, pointer, int8 to int64, uint8 to uint64, and C's names.
Columns: Address, Index and Value, with Row and Column, or Element and Dim 0, Dim 1...; for hex, Bytes and Text.
`--filter 'isnan(Value)'` finds NaNs."""
_TYPES = ("hex", "float", "double", "int", "half", "bfloat16", "fp8_e4m3", "fp8_e5m2")
COMMANDS = {
    "memory": Command(
        "Show, summarise or save an array, or any global or shared memory.",
        (
            Option("--type", "TYPE", "of the values; else the declared type, the tensor's, or hex", choices=_TYPES),
            Option("--count", "N", "this many values or bytes of hex, or all to the end", _count, choices=("all",)),
            Option("--shape", "SIZES", "read an array of this shape, as in 2,64,128; one size may be -1"),
            Option("--stats", None, "the least, greatest and mean, and the NaNs and infinities"),
            Option("--output", "FILE", "save the values in this .npy file"),
            Option("--shared", None, "the address is in the shared memory of the focus block, or of --block"),
            *(option for option in PLACE if option.flag in ("--block", "--grid", "--device")),
            *VIEW,
            SOURCE_MAP,
        ),
        show_memory,
        "ADDRESS",
        _ON_MEMORY,
    ),
    "whereis": Command(
        "Say which allocation an address is in or near, or that it is freed, unmapped or not dumped.",
        (format_option("text", "json"), CORE, RECORD),
        show_whereis,
        "ADDRESS",
        _ON_ADDRESS,
    ),
}
