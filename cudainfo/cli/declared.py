"""Finds each command's declaration, from which parsing, help and completion follow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from importlib import import_module

from cudainfo.cli.options import Command, Option
from cudainfo.freeze.verbs import Verb
from cudainfo.pages import PAGES
from cudainfo.support.lazy import LazyMapping

_FILES = {
    **dict.fromkeys((*PAGES, "watch"), "page"),
    **{name: name for name in ("focus", "tui", "bookmark", "summary", "triage", "run", "status", "snapshot")},
    "memory": "memory",
    "whereis": "memory",
    **{name: name for name in ("record", "pressure", "race")},
    "break": "breaks",
    "catch": "catch",
    "freeze": "freeze",
    **dict.fromkeys(("thaw", "freeze-mode", *(verb.value for verb in Verb)), "freeze"),
    **{name: name for name in ("doctor", "completion")},
}
"""The file in commands/ of each command, in the order of `cudainfo help`."""


def _load(name: str) -> Command:
    command: Command = import_module(f"{__package__}.commands.{_FILES[name]}").COMMANDS[name]
    return command


COMMANDS = LazyMapping(_FILES, _load)


def all_options(words: Sequence[str] = ()) -> Iterator[Option]:
    """Those of the commands among the words come first, so that a search seldom has to import the others."""
    return (option for name in (*words, *COMMANDS) if name in COMMANDS for option in COMMANDS[name].options)


def is_flag(word: str, words: Sequence[str] = ()) -> bool:
    return word.startswith("--") and (word == "--help" or any(option.flag == word for option in all_options(words)))


def takes_value(word: str, words: Sequence[str] = ()) -> bool:
    is_bare_flag = word.startswith("--") and "=" not in word
    option = next((each for each in all_options(words) if each.flag == word), None) if is_bare_flag else None
    return bool(option and option.value and not option.implied)
