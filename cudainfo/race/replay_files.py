"""The file that a race is saved in. docs/race.md describes its format."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from cudainfo.errors import CudainfoError
from cudainfo.race.findings import Party, Recipe, Trial, WarpId
from cudainfo.race.invocation import Invocation
from cudainfo.race.sites import CodePoint
from cudainfo.support.versioned_files import FORMAT, VersionedFile

_SECTION = "race"
_KINDS = {str: "text", int: "a whole number", bool: "true or false", list: "a list", dict: "an object"}


class SavedRace(NamedTuple):
    invocation: Invocation
    program_digest: str
    recipe: Recipe


def save(race: SavedRace, folder: Path) -> Path:
    """Takes the name of a file which has this very race, or else the first free one. Raises OSError."""
    invocation, (kernel, launch, code_digest, trial) = race.invocation, race.recipe
    described = {
        "command": list(invocation.command),
        "directory": invocation.directory,
        "input": invocation.input,
        "program_sha256": race.program_digest,
        "kernel": kernel,
        "launch": launch,
        "code_sha256": code_digest,
        "staged": trial.is_staged,
        "parties": [_party_document(party) for party in trial.parties],
    }
    for path in sorted(folder.glob("race-*.json")):
        with suppress(CudainfoError):
            if load(str(path)) == race:
                return path
    for number in count(1):
        path = folder / f"race-{number}.json"
        with suppress(FileExistsError), open(path, "x") as file:
            print(json.dumps({"format": FORMAT, _SECTION: described}, indent=2), file=file)
            break
    return path


def _party_document(party: Party) -> dict[str, object]:
    return {
        "block": party.warp.block,
        "warp": party.warp.warp_index,
        "lane": party.lane,
        "function": party.point.function,
        "offset": party.point.offset,
        "visit": party.visit,
        "helpers": [[*warp.block, warp.warp_index] for warp in party.helpers],
    }


def load(path: str) -> SavedRace:
    if not os.path.exists(path := os.path.abspath(os.path.expanduser(path))):
        raise CudainfoError(f"{path} does not exist", "name a file that `cudainfo race` has saved")
    file = VersionedFile(Path(path), json.loads, json.dumps, _SECTION)
    if (race := file.read().get(_SECTION)) is None:
        raise CudainfoError(f"{path} holds no race", "name a race-N.json that `cudainfo race` has saved")
    try:
        command, given = tuple(_typed(word, str) for word in _typed(race["command"], list)), race.get("input")
        trial = Trial(tuple(map(_party, _typed(race["parties"], list))), _typed(race["staged"], bool))
        if not command or len(trial.parties) not in (1, 2):
            raise ValueError("it needs a command, and one or two parties")
        recipe = Recipe(_typed(race["kernel"], str), _counted(race["launch"]), _typed(race["code_sha256"], str), trial)
        invocation = Invocation(command, _typed(race["directory"], str), None if given is None else _typed(given, str))
        return SavedRace(invocation, _typed(race["program_sha256"], str), recipe)
    except KeyError as error:
        raise file.damaged(f"it has no {error}") from None
    except ValueError as error:
        raise file.damaged(str(error)) from None


def _party(described: Mapping[str, Any]) -> Party:
    warp = _warp([*_typed(_typed(described, dict)["block"], list), described["warp"]])
    point = CodePoint(_typed(described["function"], str), _typed(described["offset"], int))
    if (lane := described["lane"]) is not None and _typed(lane, int) not in range(32):
        raise ValueError(f"{lane} is no lane")
    return Party(warp, point, lane, _counted(described["visit"]), tuple(map(_warp, _typed(described["helpers"], list))))


def _warp(numbers: object) -> WarpId:
    if len(found := [_typed(number, int) for number in _typed(numbers, list)]) != 4:
        raise ValueError(f"{numbers} is no block and warp")
    return WarpId((found[0], found[1], found[2]), found[3])


def _counted(value: object) -> int:
    if (number := int(_typed(value, int))) < 1:
        raise ValueError(f"{number} is no count from 1")
    return number


def _typed(value: object, kind: type) -> Any:
    if type(value) is not kind or (isinstance(value, str) and "\0" in value):
        raise ValueError(f"{json.dumps(value)[:40]} stands where {_KINDS[kind]} belongs")
    return value
