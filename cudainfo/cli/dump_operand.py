"""Lets a dump be named without --core, and a page's record without --record."""

from __future__ import annotations

import os
import re
from argparse import Namespace

from cudainfo.cli.options import RECORD, Command
from cudainfo.errors import UsageError
from cudainfo.recorder.finding import SUFFIX

DUMP_NAME = re.compile(r"\.nvcudmp(\.(gz|xz|zst))?$")
_PIPE_NAME = re.compile(r"/dev/(stdin|fd/\d+)|/proc/self/fd/\d+")


def has_dump_contents(path: str) -> bool:
    from cudainfo.dump.files import looks_like_dump

    # Looking into a pipe would use it up.
    return os.path.isfile(path) and looks_like_dump(path)


def is_path(word: str) -> bool:
    return "/" in word or bool(DUMP_NAME.search(word)) or os.path.lexists(word)


def move_to_core(arguments: Namespace, command: Command) -> None:
    """Takes the dump out of the operands. Those of a command with none of its own need only look like a path."""

    def is_dump(word: str) -> bool:
        if command.operands is None:
            return is_path(word)
        if command.is_own_operand(word):
            return False
        return bool(DUMP_NAME.search(word) or _PIPE_NAME.fullmatch(word)) or has_dump_contents(os.path.expanduser(word))

    if command.operands is None and RECORD in command.options and not arguments.record:
        arguments.record = next((word for word in arguments.operands if word.endswith(SUFFIX)), None)
        arguments.operands = [word for word in arguments.operands if word != arguments.record]
    found = [word for word in arguments.operands if is_dump(word)]
    named = [*found, *filter(None, [arguments.core])]
    if len(named) > 1:
        remedy = "name only one, or compare them with `cudainfo triage`"
        raise UsageError(
            f"`cudainfo {arguments.command}` reads one dump, and both {named[0]} and {named[1]} are named", remedy
        )
    if found:
        arguments.core = found[0]
        arguments.operands.remove(found[0])
