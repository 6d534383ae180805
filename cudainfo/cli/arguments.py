"""Turns the options that commands share into what they name."""

from __future__ import annotations

import os
from argparse import Namespace
from typing import TYPE_CHECKING

from cudainfo.analysis.coordinates import Coordinates
from cudainfo.analysis.snapshot import NO_RECORD, Snapshot
from cudainfo.cli.environment import Environment
from cudainfo.dump import DumpSource
from cudainfo.errors import UsageError
from cudainfo.model import Control
from cudainfo.pages import PAGES, Page
from cudainfo.query import View
from cudainfo.recorder.finding import read_beside
from filter_lang.errors import closest

if TYPE_CHECKING:
    from cudainfo.support.source_files import SourceFinder


def open_snapshot(arguments: Namespace, environment: Environment) -> tuple[Snapshot, Control | None]:
    record = getattr(arguments, "record", None)
    if arguments.core is not None:
        return with_record(open_dump(arguments.core), record), None
    if record is not None and environment.debugged is None:
        from cudainfo.cli.commands.record import of_record_alone

        return of_record_alone(record), None
    gpu, control = environment.current_stop()
    return with_record(gpu, record), control


def open_dump(path: str) -> Snapshot:
    return with_record_beside(DumpSource(path), path)


def with_record_beside(source: DumpSource, path: str) -> Snapshot:
    return Snapshot(source, record=lambda: read_beside(path) or NO_RECORD)


def with_record(gpu: Snapshot, name: str | None) -> Snapshot:
    if name is None:
        return gpu
    from cudainfo.cli.commands.record import with_named_record

    return with_named_record(gpu, name)


def coordinates(arguments: Namespace) -> Coordinates:
    place = Coordinates(*(getattr(arguments, part, None) for part in Coordinates._fields))
    if (place.warp is not None or getattr(arguments, "warps", None)) and place.thread is not None:
        raise UsageError("--warp and --thread both pick a warp", "give only one")
    return place


def filter_text(arguments: Namespace, preset: str = "") -> str:
    filters = [text for text in (preset, *(arguments.filter or ())) if text.strip()]
    return filters[0] if len(filters) == 1 else " && ".join(f"({text})" for text in filters)


def view_of(arguments: Namespace, preset: View | None = None) -> View:
    """A filter narrows the preset's. Anything else replaces its part, and a grouping the columns and the order too."""
    preset = preset or View()
    columns, sort, group_by = (
        ",".join(words or ()) for words in (arguments.columns, arguments.sort, arguments.group_by)
    )
    kept = View() if group_by else preset
    return View(
        filter_text(arguments, preset.filter), columns or kept.columns, sort or kept.sort, group_by or kept.group_by
    )


def page_named(word: str) -> Page:
    if word.lower() in PAGES:
        return PAGES[word.lower()]
    if os.path.isfile(word):
        raise UsageError(f"There is no page {word!r}", f"to open that file, write --core {word}")
    guess = closest(word, PAGES)
    remedy = f"did you mean {guess}?" if guess else f"the pages are {', '.join(PAGES)}."
    raise UsageError(f"There is no page {word!r}", remedy)


def source_finder(arguments: Namespace, environment: Environment) -> SourceFinder:
    from cudainfo.support.source_files import SourceFinder

    source_map = [_mapping(text) for text in arguments.source_map or ()]
    own = environment.debugger().source_finder() if environment.debugger else SourceFinder()
    return SourceFinder([*source_map, *own.source_map], own.folders)


def _mapping(text: str) -> tuple[str, str]:
    old, sign, new = text.partition("=")
    if not (sign and new):
        raise UsageError(f"--source-map takes OLD=NEW, such as /build/src=./src, and {text!r} is not that.")
    if not os.path.exists(os.path.expanduser(new)):
        raise UsageError(f"--source-map names {new}, which does not exist", "check the path")
    return old, os.path.expanduser(new)
