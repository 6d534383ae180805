"""Turns --source-map into where sources are looked for."""

from __future__ import annotations

import os
from argparse import Namespace
from typing import TYPE_CHECKING

from cudainfo.cli.environment import Environment
from cudainfo.errors import UsageError

if TYPE_CHECKING:
    from cudainfo.api.gpu import Gpu
    from cudainfo.support.source_files import SourceFinder


def source_finder(arguments: Namespace, environment: Environment) -> SourceFinder:
    from cudainfo.support.source_files import SourceFinder

    source_map = [_mapping(text) for text in arguments.source_map or ()]
    own = environment.debugger.for_tui().source_finder() if environment.debugger else SourceFinder()
    return SourceFinder([*source_map, *own.source_map], own.folders, not environment.quotes_source)


def with_source_map(gpu: Gpu, arguments: Namespace, environment: Environment) -> Gpu:
    """For a command that reads sources only for the names of a Triton kernel's arguments."""
    if arguments.source_map:
        gpu.snapshot().sources = source_finder(arguments, environment)
    return gpu


def _mapping(text: str) -> tuple[str, str]:
    old, sign, new = text.partition("=")
    if not (sign and new):
        raise UsageError(f"--source-map takes OLD=NEW, such as /build/src=./src, and {text!r} is not that.")
    if not os.path.exists(os.path.expanduser(new)):
        raise UsageError(f"--source-map names {new}, which does not exist", "check the path")
    return old, os.path.expanduser(new)
