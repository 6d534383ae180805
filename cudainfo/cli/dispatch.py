"""Runs one command line."""

from __future__ import annotations

import gc
from collections.abc import Sequence
from contextlib import suppress

from cudainfo import __version__
from cudainfo.cli import grammar
from cudainfo.cli.declared import COMMANDS
from cudainfo.cli.environment import Environment
from cudainfo.errors import CudainfoError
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
        environment = environment._replace(quotes_source=not getattr(arguments, "no_source", False))
        with suppress(MemoryError):
            return COMMANDS[arguments.command].handler(arguments, environment) or 0
        # Outside the handler, so that the command's objects can be freed first.
        gc.collect()
        raise CudainfoError("There is not enough memory", "allow more (see `ulimit -v`), or ask for fewer rows")
    return 0


def runs_program(words: Sequence[str]) -> bool:
    return bool(words) and words[0] in VERBS
