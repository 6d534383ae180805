"""`cudainfo completion`. The scripts know no command: they ask `cudainfo completion SHELL -- LINE WORD` each time.

Users keep copies of them, so that question and its answer must stay as they are. The answer's first line is `files`,
`command` or `words`, and the words follow, one on each line. The shell itself finds and quotes the names of files.
"""

from __future__ import annotations

import re
from argparse import Namespace
from pathlib import Path

from cudainfo.cli import completion
from cudainfo.cli.declared import COMMANDS as DECLARED
from cudainfo.cli.environment import Environment
from cudainfo.cli.grammar import split_own_words
from cudainfo.cli.options import Command
from cudainfo.errors import UsageError

SHELLS = ("bash", "zsh")
_CLOSED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)


def run_completion(arguments: Namespace, environment: Environment) -> None:
    shell, *question = arguments.operands or [""]
    if shell not in SHELLS or len(question) not in (0, 2):
        raise UsageError(f"`cudainfo completion` takes the name of a shell: {' or '.join(SHELLS)}.")
    if question:
        environment.write("".join(line + "\n" for line in _answer(*question)))
    else:
        environment.write(Path(__file__).with_name(f"completion.{shell}").read_text())


def _answer(typed: str, word: str) -> list[str]:
    """`typed` runs from the program's name to the cursor, and `word` is the end of it that the shell will replace."""
    line = re.sub(r"^\s*\S+\s*", "", typed)
    *before, last = re.split(r"\s+", line)
    if before[:1] == ["gdb"] and not (len(before) == 1 and last.startswith("--")):
        return ["files"]
    if before and before[0] in DECLARED and DECLARED[before[0]].takes_command_line:
        program = split_own_words([*before, last])[1]
        if program:
            return ["command" if len(program) == 1 else "files"]
    if completion.wants_path(line):
        return ["files"]
    start, candidates = completion.complete(line)
    if before == ["gdb"]:
        start, candidates = len(line) - len(last), [flag for flag in ("--script", "--install") if flag.startswith(last)]
    elif not before and "gdb".startswith(last):
        candidates.append("gdb")
    quote = re.search("""['"]""", _CLOSED.sub("", line))
    words = []
    for candidate in candidates:
        if quote is None:
            candidate = re.sub(r"[^\w.,:=-]", r"\\\g<0>", candidate) + ("" if candidate.endswith("(") else " ")
        words.append((line[:start] + candidate)[len(line) - len(word) :])
    # After a sole match, readline closes any open quote. With a twin it only types the word.
    return ["words", *words, *([words[0] + " "] if quote and len(words) == 1 else [])]


_ON_COMPLETION = """\
  eval "$(cudainfo completion bash)"    in ~/.bashrc
  eval "$(cudainfo completion zsh)"     in ~/.zshrc

At the cuda-gdb prompt, Tab works without this."""
COMMANDS = {
    "completion": Command(
        "Print the script that makes Tab complete cudainfo's commands in a shell.",
        (),
        run_completion,
        "|".join(SHELLS),
        _ON_COMPLETION,
        SHELLS,
    )
}
