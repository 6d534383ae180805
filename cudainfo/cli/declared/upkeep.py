"""`doctor` and `completion`."""

from __future__ import annotations

from cudainfo.cli.options import CORE, RECORD, Command, format_option

SHELLS = ("bash", "zsh")
_ON_DOCTOR = """\
With a dump, or at a stop in cuda-gdb, it also lists the columns that are unavailable there.
The exit status is 0 whatever is missing, and 1 if the dump cannot be used."""
_ON_COMPLETION = """\
  eval "$(cudainfo completion bash)"    in ~/.bashrc
  eval "$(cudainfo completion zsh)"     in ~/.zshrc

At the cuda-gdb prompt, Tab works without this."""

COMMANDS = {
    "doctor": Command(
        "List what was found, and for whatever is unavailable, why and what fixes it.",
        (CORE, RECORD, format_option("text", "json", "markdown")),
        "commands.doctor:run_doctor",
        "[DUMP]",
        _ON_DOCTOR,
    ),
    "completion": Command(
        "Print the script that makes Tab complete cudainfo's commands in a shell.",
        (),
        "commands.completion:run_completion",
        "|".join(SHELLS),
        _ON_COMPLETION,
        SHELLS,
    ),
}
