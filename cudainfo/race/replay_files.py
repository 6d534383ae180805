"""The file that a race is saved in. docs/reference/race.md describes its format."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Annotated, NamedTuple

from cudainfo.errors import CudainfoError
from cudainfo.model import WARP_SIZE
from cudainfo.race.findings import Reproducer
from cudainfo.race.invocation import Invocation
from cudainfo.support.codec import Json, Mismatch, decode, encode
from cudainfo.support.versioned_files import FORMAT, VersionedFile

_SECTION = "race"


class SavedRace(NamedTuple):
    invocation: Annotated[Invocation, Json(is_inline=True)]
    program_digest: Annotated[str, Json("program_sha256")]
    reproducer: Annotated[Reproducer, Json(is_inline=True)]


def save(race: SavedRace, folder: Path) -> Path:
    """Writes the race under the first free name, unless a file there has it already. Raises OSError."""
    for path in sorted(folder.glob("race-*.json")):
        with suppress(CudainfoError):
            if load(str(path)) == race:
                return path
    for number in count(1):
        path = folder / f"race-{number}.json"
        with suppress(FileExistsError), open(path, "x") as file:
            print(json.dumps({"format": FORMAT, _SECTION: encode(race)}, indent=2), file=file)
            break
    return path


def load(path: str) -> SavedRace:
    if not os.path.exists(path := os.path.abspath(os.path.expanduser(path))):
        raise CudainfoError(f"{path} does not exist", "name a file that `cudainfo race` has saved")
    file = VersionedFile(Path(path), _SECTION, json.loads)
    if (race := file.read().get(_SECTION)) is None:
        raise CudainfoError(f"{path} holds no race", "name a race-N.json that `cudainfo race` has saved")
    try:
        saved = decode(SavedRace, race)
    except Mismatch as mismatch:
        raise file.damaged(str(mismatch)) from None
    if problem := next(_out_of_range(saved), None):
        raise file.damaged(problem)
    return saved


def _out_of_range(race: SavedRace) -> Iterator[str]:
    (command, *paths), holds = race.invocation, race.reproducer.trial.holds
    if not command or len(holds) not in (1, 2):
        yield "it needs a command, and one or two warps under `parties`"
    if any("\0" in text for text in (*command, *paths, race.reproducer.kernel) if text):
        yield "a word or a path has a NUL character"
    if min(race.reproducer.launch, *(hold.visit for hold in holds)) < 1:
        yield "launches and visits are counted from 1"
    yield from (f"{hold.lane} is no lane" for hold in holds if (hold.lane or 0) not in range(WARP_SIZE))
