"""Runs one command line."""

from __future__ import annotations

from collections.abc import Sequence

from cudainfo import __version__
from cudainfo.cli import grammar
from cudainfo.cli.environment import Environment
from cudainfo.cli.focus import move_focus
from cudainfo.cli.show import show_page


def run(words: Sequence[str], environment: Environment) -> None:
    """Raises CudainfoError for whatever the user should be told."""
    if not words or words[0] == "help" or "--help" in words or "-h" in words:
        from cudainfo.cli.help import help_text

        topic = next((word for word in words[:2] if word != "help"), None)
        topic = None if topic is None or topic.startswith("-") else topic.lower()
        environment.write(help_text(topic, environment.colour) + "\n")
    elif words[0] == "--version":
        environment.write(f"cudainfo {__version__}\n")
    else:
        arguments = grammar.parse(words)
        (move_focus if arguments.command == "focus" else show_page)(arguments, environment)
