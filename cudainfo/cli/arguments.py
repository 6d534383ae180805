"""Turns the options that commands share into what they name."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from cudainfo.analysis.coordinates import Coordinates
from cudainfo.api import arguments as api_arguments
from cudainfo.api.gpu import Gpu
from cudainfo.cli.environment import Environment
from cudainfo.query import View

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
