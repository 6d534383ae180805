"""The commands that say why a GPU crashed or hangs."""

from __future__ import annotations

import argparse

from cudainfo.cli.options import CORE, RECORD, Command, Option, count, format_option

_LONGEST_WAIT = 1e9


def _seconds(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = 0
    if not 0 < value < _LONGEST_WAIT:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")
    return value


def _positive(text: str) -> int:
    if not (value := count(text)):
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return value


_FORMAT = format_option("text", "json", "markdown")
_ALL = Option("--all", None, "leave nothing out to fit a screen")
_FULL = Option("--full", None, "dump all of the GPU's memory too")
_PATIENCE = Option("--patience", "SECS", "give up on a dump that does not grow for this long; 60", _seconds)
_ON_SUMMARY = """\
With two dumps of one process, it also says which warps made no progress between them.
A summary that --format json saved can be named instead of a dump."""
_ON_TRIAGE = """\
A PATH is a dump, a saved JSON summary, or a folder with any of those in it or below it."""
_ON_RUN = """\
  cudainfo run --timeout 600 -- torchrun --nproc-per-node 8 train.py

Options go before the dashes. The exit status is the command's, or 124 after a timeout.
On a cluster, put it inside srun or mpirun."""
_ON_SNAPSHOT = """\
It attaches cuda-gdb for a moment, since the driver's own dumps end a process's GPU work.
A process that was set to dump on a fault then no longer does, and may learn of a fault late.
The pid of a launcher stands for all the processes under it."""

COMMANDS = {
    "summary": Command(
        "Say why the GPU crashed, or who waits for whom.",
        (
            CORE._replace(is_repeatable=True),
            RECORD,
            Option("--sample", "SECONDS", "in cuda-gdb: run that long, and say which warps got nowhere", _seconds),
            _ALL,
            _FORMAT,
        ),
        "commands.summary:show_summary",
        "[DUMP [LATER_DUMP]]",
        _ON_SUMMARY,
    ),
    "triage": Command(
        "Group the dumps of many processes by their state, and name the odd ones out.",
        (
            Option("--ranks", "N", "the job has this many ranks; name those that left no dump", _positive),
            Option("--jobs", "N", "read this many dumps at a time, instead of one for each core", _positive),
            Option("--scheduler", "ADDRESS", "read them on the workers of this Dask scheduler"),
            _ALL,
            _FORMAT,
        ),
        "commands.triage:show_triage",
        "PATH...",
        _ON_TRIAGE,
    ),
    "run": Command(
        "Run a program with GPU dumps set up, and explain a crash or a hang (from a shell).",
        (
            Option("--timeout", "SECONDS", "after this long, dump the program's GPU state and end it", _seconds),
            _FULL,
            Option("--no-record", None, "do not record the program's allocations and launches"),
            Option("--output", "DIR", "put the dumps here, instead of in a new folder cudainfo-DATE-TIME-PID"),
            _PATIENCE,
            _FORMAT,
        ),
        "commands.run:run_program",
        "-- COMMAND...",
        _ON_RUN,
    ),
    "snapshot": Command(
        "Dump a running process, leave it running, and summarise the dump (from a shell).",
        (
            Option("--sample", "SECONDS", "dump it again that much later, and say which warps got nowhere", _seconds),
            _FULL,
            Option("--output", "DIR", "put the dump here, instead of in `cudainfo run`'s folder or the current one"),
            Option("--final", None, "have the driver write it, which needs no debugger and ends the process"),
            _PATIENCE,
            _FORMAT,
        ),
        "commands.run:take_snapshot",
        "PID...",
        _ON_SNAPSHOT,
    ),
}
