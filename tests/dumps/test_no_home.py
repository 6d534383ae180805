"""A container's user often has neither HOME nor an entry in /etc/passwd."""

import os
import pwd

import pytest
from support import assert_one_sentence, cudainfo

from cudainfo.bookmarks.view_state import ViewState
from cudainfo.recorder import building


@pytest.fixture(autouse=True, params=[None, "~"])
def no_home(request, tmp_path, monkeypatch):
    for variable in ("HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(variable, raising=False)
    if request.param:
        monkeypatch.setenv("HOME", request.param)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    yield
    assert os.listdir() == []


@pytest.mark.parametrize("line", ["bookmark add Mine", "record off", "gdb --install ~/gdb"])
def test_what_cannot_be_saved_says_why(line):
    assert_one_sentence(cudainfo(*line.split()), 2 if "~" in line else 1, "there is no home folder (set HOME")


def test_the_view_works_from_memory():
    errors = []
    state = ViewState(errors.append)
    state.add_filter("warps", "SM == 1")
    state.save()
    assert state.filters("warps") == ["SM == 1"]
    assert [error.cause for error in errors] == ["there is no home folder"]


def test_reading_needs_no_home(dump):
    for words in (("bookmark", "list"), ("record",), ("pressure", "--instructions", "--core", dump("trap"))):
        assert cudainfo(*words)[1:] == ("", 0)


def test_the_recorder_and_the_doctor(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDAINFO_GDB", str(tmp_path / "absent"))
    report = cudainfo("doctor", "--format", "json").json
    assert building.library().is_relative_to(tmp_path)
    assert report["found"]["settings folder"] is None
    lost = {each["feature"]: each["reason"] for each in report["unavailable"]}
    assert lost["saving bookmarks"] == "there is no home folder"
