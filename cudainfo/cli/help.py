"""The text of `cudainfo help`."""

from __future__ import annotations

from cudainfo.cli.declared import COMMANDS
from cudainfo.cli.grammar import no_such_command
from cudainfo.freeze.verbs import VERBS
from cudainfo.pages import PAGES
from cudainfo.report import reference
from filter_lang.syntax import SYNTAX

_OVERVIEW = """\
Usage: cudainfo PAGE [DUMP] [--filter EXPR] [--columns LIST] [--sort COLS] [--group-by COLS]
                     [--sum COLS] [--limit N] [--offset N] [--format table|json|csv|markdown|html]

At the cuda-gdb prompt it shows the current stop; with DUMP or --core FILE, a GPU core dump.

{commands}
  gdb          Start cuda-gdb with cudainfo loaded (from a shell).

  cudainfo warps --filter 'Status=="Breakpoint" && FlatBlockIdx > 30'
  cudainfo warps --group-by File,Line,Status

`cudainfo help PAGE` lists a page's options and columns, `cudainfo help filters` the filter syntax.

{legend}"""

_TOPICS = {
    "filters": SYNTAX,
    "gdb": """\
Usage: cudainfo gdb ARGS...          start cuda-gdb with cudainfo loaded
       cudainfo gdb --core DUMP      and open this GPU core dump in it
       cudainfo gdb --script         print the loader's path, for -x or ~/.cuda-gdbinit
       cudainfo gdb --install [DIR]  write cudainfo.py into DIR, for cuda-gdb -x cudainfo.py

CUDAINFO_GDB names the cuda-gdb to start; otherwise it comes from PATH, CUDA_HOME or /usr/local/cuda.""",
}


def help_text(topic: str | None, colour: bool) -> str:
    if topic is None:
        return _OVERVIEW.format(commands=_command_list(), legend=reference.legend(colour))
    if topic in _TOPICS:
        return _TOPICS[topic]
    topic = VERBS[topic].value if topic in VERBS else topic
    if topic not in COMMANDS:
        raise no_such_command(topic, list(_TOPICS))
    command = COMMANDS[topic]
    width = max((len(option.usage) for option in command.options), default=0)
    options = "\n".join(f"  {option.usage:<{width}}  {option.help}" for option in command.options)
    usage = " ".join(filter(None, ("Usage: cudainfo", topic, "[OPTIONS]" if options else "", command.all_operands)))
    parts = [usage, command.help, *filter(None, [options])]
    if command.more:
        parts.append(command.more)
    if topic in PAGES:
        parts += [reference.columns_of(PAGES[topic]), reference.ON_REQUEST_NOTE]
        if PAGES[topic].threads:
            parts.append(reference.legend(colour))
    return "\n\n".join(parts)


def gdb_help() -> str:
    """The text of `help cudainfo`. It is kept in debugger/help.txt, since gdb needs it at start-up."""
    return f"""\
Show the GPU's state as pages that take filters.
Usage: cudainfo COMMAND [OPTIONS]

{_command_list()}

"cudainfo help COMMAND" lists a command's options, and "cudainfo help" has the legend of the Lanes column.
"""


def _command_list() -> str:
    return "\n".join(f"  {name:<12} {command.help}" for name, command in COMMANDS.items())


if __name__ == "__main__":
    print(gdb_help(), end="")
