"""The files that races are saved in."""

import json
import os

import pytest
from racing import RECIPE

from cudainfo.errors import CudainfoError
from cudainfo.race.invocation import Invocation
from cudainfo.race.replay_files import SavedRace, load, save

COMMAND = ("/src/orders", "", "größe\n", os.fsdecode(b"\xff"))
RACE = SavedRace(Invocation(COMMAND, "/src", "/src/in put"), "f00d" * 16, RECIPE)
OTHER = RACE._replace(recipe=RECIPE._replace(launch=1))


def test_a_race_comes_back_as_it_was_saved(tmp_path):
    assert load(str(save(RACE, tmp_path))) == RACE


def test_a_race_is_saved_once_and_overwrites_nothing(tmp_path):
    (tmp_path / "race-1.json").write_text("notes")
    (tmp_path / "race-2.json").mkdir()
    assert [save(each, tmp_path).name for each in (RACE, OTHER, RACE)] == ["race-3.json", "race-4.json", "race-3.json"]
    assert (tmp_path / "race-1.json").read_text() == "notes"
    (tmp_path / "race-3.json").unlink()
    assert save(OTHER, tmp_path).name == "race-4.json"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_editor_may_save_it_otherwise(tmp_path, encoding):
    path = save(RACE, tmp_path)
    path.write_text(json.dumps(json.loads(path.read_text()), indent="\t", sort_keys=True), encoding, newline="\r\n")
    assert (load(str(path)), save(RACE, tmp_path)) == (RACE, path)


@pytest.mark.parametrize(
    ("old", "new", "phrase"),
    [
        ('"format": 1', '"format": 2', "has the newer format 2 and is left as it is; upgrade cudainfo."),
        ('"race"', '"races"', "holds no race; name a race-N.json that `cudainfo race` has saved."),
        ('"parties": [', '"parties": [[', "is damaged (Expecting"),
        ('"kernel"', '"kernal"', "is damaged (it has no 'kernel')"),
        ('"launch": 2', '"launch": "2"', '"2" stands where a whole number belongs'),
        ('"launch": 2', '"launch": 0', "0 is no count from 1"),
        ('"staged": true', '"staged": "false"', '"false" stands where true or false belongs'),
        ('"/src/in put"', "0", "0 stands where text belongs"),
        ('"/src/orders"', '"/src/\\u0000"', "stands where text belongs"),
        ('"lane": 31', '"lane": 32', "32 is no lane"),
        ('"block": [', '"block": [5,', "is no block and warp"),
    ],
)
def test_a_wrong_file_is_refused_in_a_sentence(tmp_path, old, new, phrase):
    path = save(RACE, tmp_path)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(CudainfoError) as refusal:
        load(str(path))
    assert str(refusal.value).startswith(f"{path} ")
    assert phrase in str(refusal.value)
