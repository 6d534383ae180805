"""The files that races are saved in."""

import json
import os

import pytest
from racing import REPRODUCER
from support import ROOT

from cudainfo.errors import CudainfoError
from cudainfo.race.invocation import Invocation
from cudainfo.race.replay_files import SavedRace, load, save

COMMAND = ("/src/orders", "", "größe\n", os.fsdecode(b"\xff"))
RACE = SavedRace(Invocation(COMMAND, "/src", "/src/in put"), "f00d" * 16, REPRODUCER)
OTHER = RACE._replace(reproducer=REPRODUCER._replace(launch=1))


def test_a_race_comes_back_as_it_was_saved(tmp_path):
    assert load(str(save(RACE, tmp_path))) == RACE


def test_a_race_is_saved_in_format_1(tmp_path):
    stored = ROOT / "tests/compatibility/formats/format-1.race.json"
    assert json.loads(save(load(str(stored)), tmp_path).read_text()) == json.loads(stored.read_text())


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
        ('"kernel"', '"kernal"', "kernel is missing"),
        ('"launch": 2', '"launch": "2"', "launch is not a whole number"),
        ('"launch": 2', '"launch": 0', "counted from 1"),
        ('"staged": true', '"staged": "false"', "staged is not true or false"),
        ('"/src/in put"', "0", "input is not text"),
        ('"/src/orders"', '"/src/\\u0000"', "NUL character"),
        ('"lane": 31', '"lane": 32', "32 is no lane"),
        ('"block": [', '"block": [5,', "parties.0.block is not a list of 3"),
        ('"helpers": []', '"helpers": [[0, 0, 0]]', "parties.1.helpers.0"),
        ('"visit": 4', '"visit": true', "parties.0.visit is not a whole number"),
        ('"parties": [', '"parties": [], "other": [', "one or two warps"),
    ],
)
def test_a_wrong_file_is_refused_in_a_sentence(tmp_path, old, new, phrase):
    path = save(RACE, tmp_path)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(CudainfoError) as refusal:
        load(str(path))
    assert str(refusal.value).startswith(f"{path} ")
    assert phrase in str(refusal.value)
