"""Finds the one file that a folder, an archive or a pipe holds for a summary."""

import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cudainfo.diagnosis.notes import NOTE_SUFFIX
from cudainfo.diagnosis.triage.archives import IN_ARCHIVE, unpacked
from cudainfo.diagnosis.triage.inputs import find_inputs
from cudainfo.errors import UsageError
from cudainfo.support.shown_paths import shown_as


@contextmanager
def only_file(name: str, notify: Callable[[str], None]) -> Iterator[str]:
    """Gives the path of a dump, a saved summary or a record. `name` may pick one as triage does: ARCHIVE//MEMBER."""
    archive = name.partition(IN_ARCHIVE)[0]
    whole = archive if os.path.isfile(archive) else name
    with unpacked([whole]) as found:
        files, _, unreadable = find_inputs(found.paths, found.named)
        files = [file for file in files if name in (whole, str(file))]
        if len(files) > 1:
            cause = f"{name} holds {len(files):,} dumps, summaries or records, such as {files[0]}"
            raise UsageError(cause, f"name one, or compare them with `cudainfo triage {shlex.quote(name)}`")
        if not files:
            remedy = f"`cudainfo triage {shlex.quote(whole)}` lists what there is, and what cannot be read"
            raise UsageError(f"There is no dump, saved summary or record in {name}", remedy)
        for path, problem in (*found.unreadable, *unreadable):
            # The summary itself reports its note.
            if not path.endswith(NOTE_SUFFIX):
                notify(problem)
        archive, _, member = str(files[0]).rpartition(IN_ARCHIVE)
        if is_member := bool(archive and found.shown):
            notify(f"Reading {member} from {archive}. Unpack that to run the commands below.")
        yield shown_as(files[0], member) if is_member else files[0]
