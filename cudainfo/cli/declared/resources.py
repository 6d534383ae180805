"""The commands on what a program uses: memory and registers."""

from __future__ import annotations

from cudainfo.cli.options import CORE, PLACE, RECORD, SOURCE_MAP, VIEW, Command, Option, count, format_option

_ON_PRESSURE = """\
FUNCTION is a Name, Full Name, Mangled Name or Address of `cudainfo functions`; without one, the focus warp's function.
A line shows the most registers that any of its instructions has in use. A full bar is all that it was compiled with.

Columns: Peak, File, Path, Line and Live Registers; # Instructions and Source, or PC, Offset and Instruction.
It needs NVIDIA's nvdisasm: the toolkit's, `pip install nvidia-cuda-nvdisasm`, or one named in CUDAINFO_NVDISASM."""
_ON_ADDRESS = "ADDRESS is a number or a sum such as 0x7f00 + 16, and in cuda-gdb any C expression such as &tile[4]."
_ON_MEMORY = f"""\
{_ON_ADDRESS}

Types: hex, float, double, half, bfloat16, pointer, int8 to int64, uint8 to uint64, and C's names for those.
Columns: Address, Index and Value; for hex, Address, Bytes and Text. `--filter 'Value != Value'` finds NaNs."""
_ON_RECORD = """\
  cudainfo record              say whether programs are recorded, and where the debugged one's record is
  cudainfo record on|off       for every later program, in cuda-gdb and under `cudainfo run`
  cudainfo record save DUMP    in cuda-gdb: keep the record beside a dump that gcore has just written"""

COMMANDS = {
    "memory": Command(
        "Show global or shared memory, as hex or as typed values.",
        (
            Option("--type", "TYPE", "of the values; hex unless named", choices=("hex", "float", "int", "half")),
            Option("--count", "N", "this many values, or bytes of hex; 32 values or 256 bytes unless named", count),
            Option("--shared", None, "the address is in the shared memory of the focus block, or of --block"),
            *(option for option in PLACE if option.flag in ("--block", "--grid", "--device")),
            *VIEW,
        ),
        "commands.memory:show_memory",
        "ADDRESS",
        _ON_MEMORY,
    ),
    "whereis": Command(
        "Say which allocation an address is in or near, or that it is freed, unmapped or not dumped.",
        (format_option("text", "json"), CORE, RECORD),
        "commands.memory:show_whereabouts",
        "ADDRESS",
        _ON_ADDRESS,
    ),
    "record": Command(
        "Turn the recording of allocations and launches on or off, or keep a record with a dump.",
        (),
        "commands.record:run_record",
        "[on|off|save DUMP]",
        _ON_RECORD,
        ("on", "off", "save"),
    ),
    "pressure": Command(
        "Show a function's source or instructions, with a bar for the registers in use at each line.",
        (
            Option("--instructions", None, "one row for each instruction, also where there are source lines"),
            Option("--module", "ID", "the function in this CUmodule, where several have one of that name", count),
            SOURCE_MAP,
            *(option._replace(help="show N rows at most") if option.flag == "--limit" else option for option in VIEW),
        ),
        "commands.pressure:show_pressure",
        "[FUNCTION]",
        _ON_PRESSURE,
    ),
}
