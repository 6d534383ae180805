"""Runs one command line."""

from __future__ import annotations

from collections.abc import Sequence

from cudainfo import __version__
from cudainfo.cli import grammar
from cudainfo.cli.declared import COMMANDS
from cudainfo.cli.environment import Environment
from cudainfo.freeze.verbs import VERBS
from cudainfo.support import log


def run(words: Sequence[str], environment: Environment) -> int:
    """Returns the exit status. Raises CudainfoError for whatever the user should be told."""
    own = grammar.split_own_words(words)[0]
    if not own or own[0] == "help" or "--help" in own or "-h" in own:
        from cudainfo.cli.help import help_text

        topic = next((word for word in own[:2] if word != "help"), None)
        topic = None if topic is None or topic.startswith("-") else topic.lower()
        environment.write(help_text(topic, environment.colour) + "\n")
    elif own[0] == "--version":
        environment.write(f"cudainfo {__version__}\n")
    else:
        arguments = grammar.parse(words)
        log.debug(__name__, "running %s", arguments)
        return COMMANDS[arguments.command].handler(arguments, environment) or 0
    return 0


def runs_program(words: Sequence[str]) -> bool:
    return bool(words) and words[0] in VERBS
