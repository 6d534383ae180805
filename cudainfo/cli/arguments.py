"""Turns the options that commands share into what they name."""

from __future__ import annotations

import os
from argparse import Namespace
from typing import TYPE_CHECKING, Any

from cudainfo.analysis.coordinates import Coordinates
from cudainfo.api import arguments as api_arguments
from cudainfo.api.gpu import Gpu
from cudainfo.cli.environment import Environment
from cudainfo.errors import UsageError
from cudainfo.query import View

if TYPE_CHECKING:
    from cudainfo.support.source_files import SourceFinder

_LISTS = ("columns", "sort", "group_by", "sum")


def gpu_of(arguments: Namespace, environment: Environment) -> Gpu:
    """Opens nothing yet."""
    return Gpu(arguments.core, getattr(arguments, "record", None), environment.debugger)


def given(arguments: Namespace, *names: str) -> dict[str, Any]:
    """Those of the view's options and of `names` that the command has, as keywords for the API."""
    return {name: getattr(arguments, name) for name in (*View._fields, *names) if hasattr(arguments, name)}


def coordinates(arguments: Namespace) -> Coordinates:
    return api_arguments.coordinates(**{part: getattr(arguments, part, None) for part in Coordinates._fields})


def view_of(arguments: Namespace, preset: View | None = None) -> View:
    """A filter narrows the preset's. Anything else replaces its part, and new groups or sums what depends on them."""
    preset = preset or View()
    options = given(arguments)
    view = api_arguments.view([preset.filter, *(options.pop("filter") or ())], **options)
    kept = View() if view.group_by else View(group_by=preset.group_by) if view.sum else preset
    return view._replace(**{part: getattr(view, part) or getattr(kept, part) for part in _LISTS})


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
