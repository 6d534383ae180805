"""Names and finds the files that are kept beside a dump."""

from __future__ import annotations

import os
import re

from cudainfo.support import log
from cudainfo.support.shown_paths import derived

KEPT_SUFFIX = ".memory"
_DUMP_ENDING = re.compile(r"(\.nvcudmp)?(\.(gz|xz|zst))?$")


def name_beside(dump: str, suffix: str) -> str:
    return derived(dump, lambda path: _DUMP_ENDING.sub("", os.path.expanduser(path), count=1) + suffix)


def found_beside(dump: str, suffix: str) -> str | None:
    """For a link, the file beside it or else the one beside its target."""
    link = os.path.expanduser(dump)
    paths = [name_beside(each, suffix) for each in (dump, *([os.path.realpath(link)] if os.path.islink(link) else []))]
    log.debug(__name__, "looking for %s", " and ".join(paths))
    return next(filter(os.path.isfile, paths), None)
