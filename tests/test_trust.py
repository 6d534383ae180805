"""Nothing is loaded or run from where another user can write."""

import grp
import os
import pwd

import pytest

from cudainfo.trust import distrust, refusal

STRANGER = 54321
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "above" / "folder" / "file"
    path.parent.mkdir(parents=True)
    path.touch()
    return path


def test_own_and_system_files_are_trusted(file, monkeypatch):
    monkeypatch.chdir(file.parent)
    for path in (file, file.parent, "file", "../folder/./file", "/bin/sh", "/", file.parent / "absent" / "too"):
        assert distrust(path) is None


@pytest.mark.parametrize("level", range(3))
def test_write_access_for_all_is_named_at_any_level(file, level):
    place = [file, *file.parents][level]
    place.chmod(0o777)
    assert distrust(file) == f"{place} can be written by every user"


def test_a_sticky_folder_protects_what_is_in_it(file):
    file.parent.chmod(0o1777)
    assert distrust(file) is None
    file.chmod(0o1666)
    assert "every user" in distrust(file)


def test_a_missing_file_is_judged_by_its_folder(file):
    file.parent.chmod(0o777)
    assert "every user" in distrust(file.parent / "absent")


@as_root
def test_a_strangers_file_is_distrusted_in_a_sticky_folder_too(file):
    file.parent.chmod(0o1777)
    os.chown(file, STRANGER, -1)
    assert distrust(file) == f"{file} belongs to another user, number {STRANGER}"


@as_root
def test_only_a_private_group_may_write(file):
    file.chmod(0o664)
    assert grp.getgrgid(file.stat().st_gid).gr_name == pwd.getpwuid(0).pw_name
    assert distrust(file) is None
    for group in (STRANGER, grp.getgrnam("daemon").gr_gid):
        os.chown(file, -1, group)
        assert "its group" in distrust(file)


def test_both_ends_of_a_link_count(file, tmp_path):
    links = tmp_path / "links"
    links.mkdir()
    (links / "relative").symlink_to("../above/folder")
    (links / "absolute").symlink_to(file)
    (links / "loop").symlink_to("loop")
    paths = (links / "relative" / "file", links / "absolute")
    assert [distrust(path) for path in paths] == [None, None]
    assert "loop of links" in distrust(links / "loop")
    for place in (file.parent, links):
        place.chmod(0o777)
        assert {distrust(path) for path in paths} == {f"{place} can be written by every user"}


def test_the_remedy_works_and_vouches_for_that_folder_alone(file, monkeypatch):
    file.parents[1].chmod(0o777)
    assert f"CUDAINFO_TRUST={file.parent})" in refusal(file)
    monkeypatch.setenv("CUDAINFO_TRUST", str(file.parent))
    assert refusal(file) is None
    beside = file.parents[1] / "folder2"
    beside.mkdir()
    assert "every user" in distrust(beside)
