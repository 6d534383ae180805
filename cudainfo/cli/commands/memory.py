"""`cudainfo memory` and `cudainfo whereis`."""

from __future__ import annotations

import json
from argparse import Namespace

from cudainfo.cli.arguments import given, gpu_of
from cudainfo.cli.environment import Environment
from cudainfo.cli.options import CORE, PLACE, RECORD, VIEW, Command, Option, count, format_option
from cudainfo.cli.output import row_limit, write_rows
from cudainfo.errors import UsageError
from cudainfo.report.cells import printable


def show_memory(arguments: Namespace, environment: Environment) -> None:
    options = given(arguments, "type", "count", "shared", "block", "grid", "device")
    if arguments.filter and arguments.count is None:
        options["limit"] = row_limit(arguments.limit, arguments.format, environment)
    write_rows(gpu_of(arguments, environment).memory(_address(arguments), **options), arguments.format, environment)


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


_ON_ADDRESS = "ADDRESS is a number or a sum such as 0x7f00 + 16, and in cuda-gdb any C expression such as &tile[4]."
_ON_MEMORY = f"""\
{_ON_ADDRESS}

Types: hex, float, double, half, bfloat16, pointer, int8 to int64, uint8 to uint64, and C's names for those.
Columns: Address, Index and Value; for hex, Address, Bytes and Text. `--filter 'Value != Value'` finds NaNs."""
COMMANDS = {
    "memory": Command(
        "Show global or shared memory, as hex or as typed values.",
        (
            Option("--type", "TYPE", "of the values; hex unless named", choices=("hex", "float", "int", "half")),
            Option(
                "--count",
                "N",
                "this many values, or bytes of hex; else 32 or 256, or all with --filter",
                count,
            ),
            Option("--shared", None, "the address is in the shared memory of the focus block, or of --block"),
            *(option for option in PLACE if option.flag in ("--block", "--grid", "--device")),
            *VIEW,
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
