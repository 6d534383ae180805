"""What the user chose is trusted. What cudainfo picks up by itself must be safe from other users."""

import grp
import os
import pwd
import re
import shutil
import subprocess
import sys

import pytest
from support import ROOT, cuda_gdb, cudainfo

from cudainfo.cubin.disassembly import nvdisasm
from cudainfo.recorder import building
from cudainfo.support import files
from cudainfo.support.trust import refusal, why_untrusted

STRANGER = 54321
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
TEAM = 54322


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "above" / "folder" / "file"
    path.parent.mkdir(parents=True)
    path.touch()
    return path


def test_own_and_system_files_are_trusted(file, monkeypatch):
    monkeypatch.chdir(file.parent)
    for path in (file, file.parent, "file", "../folder/./file", "/bin/sh", "/", file.parent / "absent" / "too"):
        assert why_untrusted(path) is None


@pytest.mark.parametrize("level", range(3))
def test_write_access_for_all_is_named_at_any_level(file, level):
    place = [file, *file.parents][level]
    place.chmod(0o777)
    assert why_untrusted(file) == f"{place} can be written by every user"


def test_a_sticky_folder_protects_what_is_in_it(file):
    file.parent.chmod(0o1777)
    assert why_untrusted(file) is None
    file.chmod(0o1666)
    assert "every user" in why_untrusted(file)


def test_a_missing_file_is_judged_by_its_folder(file):
    file.parent.chmod(0o777)
    assert "every user" in why_untrusted(file.parent / "absent")


@as_root
def test_a_strangers_file_is_distrusted_in_a_sticky_folder_too(file):
    file.parent.chmod(0o1777)
    os.chown(file, STRANGER, -1)
    assert why_untrusted(file) == f"{file} belongs to another user, number {STRANGER}"


@as_root
def test_only_a_private_group_may_write(file):
    file.chmod(0o664)
    assert grp.getgrgid(file.stat().st_gid).gr_name == pwd.getpwuid(0).pw_name
    assert why_untrusted(file) is None
    for group in (STRANGER, grp.getgrnam("daemon").gr_gid):
        os.chown(file, -1, group)
        assert "its group" in why_untrusted(file)


def test_both_ends_of_a_link_count(file, tmp_path):
    links = tmp_path / "links"
    links.mkdir()
    (links / "relative").symlink_to("../above/folder")
    (links / "absolute").symlink_to(file)
    (links / "loop").symlink_to("loop")
    paths = (links / "relative" / "file", links / "absolute")
    assert [why_untrusted(path) for path in paths] == [None, None]
    assert "loop of links" in why_untrusted(links / "loop")
    for place in (file.parent, links):
        place.chmod(0o777)
        assert {why_untrusted(path) for path in paths} == {f"{place} can be written by every user"}


def test_the_remedy_works_and_vouches_for_that_folder_alone(file, monkeypatch):
    file.parents[1].chmod(0o777)
    assert f"CUDAINFO_TRUST={file.parent})" in refusal(file).reason
    monkeypatch.setenv("CUDAINFO_TRUST", str(file.parent))
    assert refusal(file) is None
    beside = file.parents[1] / "folder2"
    beside.mkdir()
    assert "every user" in why_untrusted(beside)


@pytest.fixture
def checkout(tmp_path):
    for name in ("cudainfo", "filter_lang", "gdb_scripts"):
        shutil.copytree(ROOT / name, tmp_path / "checkout" / name, ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path / "checkout"


def in_debugger(loader, command="cudainfo --version", **variables):
    line = [cuda_gdb(), "-nx", "-batch", "-x", loader, "-ex", command]
    env = {"PATH": "/usr/bin:/bin", "HOME": os.environ["XDG_CACHE_HOME"], **variables}
    return subprocess.run(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=env).stdout


@pytest.fixture(params=["group", "everyone"])
def project(request, tmp_path, monkeypatch):
    """A cluster's project folder, which others can write to, with the umask that goes with it."""
    if request.param == "group":
        if os.geteuid() != 0:
            pytest.skip("only root can give a folder to another group")
        os.chown(tmp_path, STRANGER, TEAM)
    tmp_path.chmod(0o2775 if request.param == "group" else 0o777)
    assert why_untrusted(tmp_path)
    monkeypatch.chdir(tmp_path)
    before = os.umask(0o002)
    yield tmp_path
    os.umask(before)


def test_an_installation_in_a_project_loads_with_its_packages(project, checkout):
    (project / "tomlkit.py").write_text("print('lent')")
    loader = checkout / "gdb_scripts/cudainfo.py"
    assert in_debugger(loader).startswith("cudainfo 0.")
    assert in_debugger(loader, "python import tomlkit", CUDAINFO_PYTHONPATH=str(project)) == "lent\n"
    line = [sys.executable, "-m", "cudainfo", "gdb", "-nx", "-batch", "-ex", "cudainfo --version"]
    (project / "cuda-gdb").symlink_to(cuda_gdb())
    env = {**os.environ, "PATH": f"{project}:/usr/bin:/bin", "CUDAINFO_GDB": "", "PYTHONPATH": str(checkout)}
    assert subprocess.run(line, capture_output=True, text=True, env=env).stdout.startswith("cudainfo 0.")


def test_a_loader_is_written_where_the_user_says(project):
    assert cudainfo("gdb", "--install", project / "new") == (f"{project}/new/cudainfo.py\n", "", 0)
    assert in_debugger(project / "new/cudainfo.py").startswith("cudainfo 0.")


def test_programs_in_a_project_are_run(project, dump, monkeypatch):
    (project / "nvdisasm").symlink_to(nvdisasm.find()[0])
    monkeypatch.setenv("CUDAINFO_NVDISASM", str(project / "nvdisasm"))
    assert "live registers" in cudainfo("pressure", "--core", dump("trap")).out


def test_a_projects_bookmarks_are_read_back(project):
    assert cudainfo("bookmark", "add", "Ours", "--project").status == 0
    assert (project / ".cudainfo.toml").stat().st_mode & 0o777 == 0o664
    listed = cudainfo("bookmark", "list")
    assert ("Ours" in listed.out, listed.err) == (True, "")


@as_root
def test_a_colleagues_bookmarks_are_read_and_changed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path.chmod(0o775)
    (tmp_path / ".cudainfo.toml").write_text("[bookmarks.Theirs]")
    os.chown(tmp_path / ".cudainfo.toml", STRANGER, TEAM)
    assert cudainfo("bookmark", "rename", "Theirs", "Ours", "--project").status == 0


@pytest.fixture
def temporary(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("temporary")
    folder.chmod(0o1777)
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder / f"cudainfo-{os.geteuid()}"


def test_the_recorder_moves_out_of_a_cache_that_others_can_write(project, temporary, monkeypatch):
    (cached,) = (project / "cache/cudainfo").iterdir()
    cached.write_text("replaced")
    library = building.library()
    assert library == temporary / "cudainfo" / cached.name
    assert library.read_bytes().startswith(b"\x7fELF")
    assert temporary.stat().st_mode & 0o777 == 0o700
    monkeypatch.setenv("CUDAINFO_TRUST", str(project))
    assert building.library() == cached


@pytest.mark.parametrize("cache", ["a b", "file/cache"])
def test_the_recorder_moves_out_of_a_cache_that_cannot_be_used(tmp_path, temporary, monkeypatch, cache):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / cache))
    assert building.library().parents[1] == temporary


def test_no_recorder_is_loaded_if_every_folder_is_exposed(project, monkeypatch):
    monkeypatch.setattr(building, "_folders", lambda: [project / "cache/cudainfo", project / "private"])
    assert re.match(f"neither the cache nor .* since {project} (belongs|can be written)", building.library().reason)
    assert not (project / "private").exists()


def test_the_umask_does_not_open_a_new_cache(tmp_path):
    before = os.umask(0)
    files.make_private_folder(tmp_path / "new/cache/cudainfo")
    os.umask(before)
    assert why_untrusted(tmp_path / "new/cache/cudainfo") is None


@as_root
def test_a_loader_takes_no_strangers_package_from_above_it(checkout):
    loader = checkout / "gdb_scripts/cudainfo.py"
    for path in (checkout, *checkout.rglob("*")):
        os.chown(path, STRANGER, STRANGER)
    assert in_debugger(loader).startswith("cudainfo 0.")
    (checkout / "mine").mkdir()
    said = in_debugger(shutil.copy(loader, checkout / "mine"))
    assert "cannot find cudainfo; write it again with `cudainfo gdb --install`" in said
    assert 'Undefined command: "cudainfo"' in said


def test_python_m_imports_nothing_from_the_working_folder(dump, tmp_path):
    for name in ("__future__", "argparse", "json", "mmap", "typing", "filter_lang"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('planted')")
    line = [sys.executable, "-m", "cudainfo", "devices", "--core", dump("trap"), "--format", "json"]
    result = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


@as_root
def test_a_strangers_bookmarks_in_a_sticky_folder_are_passed_over(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path.chmod(0o1777)
    (tmp_path / ".cudainfo.toml").write_text("[bookmarks.Planted]")
    assert "Planted" in cudainfo("bookmark", "list").out
    os.chown(tmp_path / ".cudainfo.toml", STRANGER, -1)
    listed = cudainfo("bookmark", "list")
    assert "Planted" not in listed.out
    assert "belongs to another user" in listed.err
