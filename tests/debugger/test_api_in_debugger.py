"""`cudainfo.current()`, and the help that gdb itself shows."""

import pytest
from support import ROOT, cuda_gdb, debug, debug_dump

from cudainfo.cli.declared import COMMANDS
from cudainfo.cli.help import gdb_help

START = "python import cudainfo, json; gpu = cudainfo.current()"


@pytest.mark.parametrize("version", ["12.9", "13.1"])
def test_it_gives_what_the_commands_give_and_leaves_the_focus(dump, version):
    where = "cuda kernel block thread"
    _, before, rows, after, printed, summary, printed_summary = debug_dump(
        dump("breakpoint"),
        START,
        where,
        "python print(json.dumps(gpu.page('watch', eval=['v', 'v + 1'], block=3, warp=1)[:]))",
        where,
        "cudainfo watch v, v + 1 --block 3 --warp 1 --format json",
        "python print(json.dumps(gpu.summary()))",
        "cudainfo summary --format json",
        debugger=cuda_gdb(version),
    )
    assert rows.json == printed.rows
    assert any(row["v"] is not None for row in rows.json)
    assert before == after
    assert summary.json == printed_summary.json


def test_it_follows_the_debugger_and_raises_typed_errors(dump, tmp_path):
    (script := tmp_path / "count.py").write_text(
        "try:\n    print(len(gpu.page('warps')))\nexcept cudainfo.SourceError as error:\n    print(error.cause)\n"
    )
    count = f"source {script}"
    _, without, _, with_dump, other = debug(
        START,
        count,
        f"target cudacore {dump('breakpoint')}",
        count,
        f"python print(len(cudainfo.open('{dump('waits_opt')}').page('warps')))",
    )
    assert (without.out, with_dump.out, other.out) == ("No program is being debugged\n", "160\n", "56\n")


def test_gdbs_help_is_made_from_the_declarations():
    assert (ROOT / "cudainfo/debugger/help.txt").read_text() == gdb_help(), "run `python -m cudainfo.cli.help`"
    (shown,) = debug("help cudainfo")
    assert [name for name, command in COMMANDS.items() if command.help not in shown.out] == []
