"""Nothing is loaded or run from where another user can write."""

import grp
import os
import pwd
import re
import shutil
import subprocess
import sys

import pytest
from support import ROOT, Output, assert_one_sentence, cuda_gdb, cudainfo

from cudainfo.cubin.names import full_name
from cudainfo.support.trust import distrust, refusal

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
    assert f"CUDAINFO_TRUST={file.parent})" in refusal(file).reason
    monkeypatch.setenv("CUDAINFO_TRUST", str(file.parent))
    assert refusal(file) is None
    beside = file.parents[1] / "folder2"
    beside.mkdir()
    assert "every user" in distrust(beside)


@pytest.fixture
def checkout(tmp_path):
    for name in ("cudainfo", "filter_lang", "gdb_scripts"):
        shutil.copytree(ROOT / name, tmp_path / "checkout" / name, ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path / "checkout"


def in_debugger(loader, command="cudainfo --version", **variables):
    line = [cuda_gdb(), "-nx", "-batch", "-x", loader, "-ex", command]
    env = {"PATH": "/usr/bin:/bin", "HOME": os.environ["XDG_CACHE_HOME"], **variables}
    return subprocess.run(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=env).stdout


def remedy_in(said):
    return dict([re.search(r"(CUDAINFO_TRUST)=(\S+)\)", said).groups()])


@pytest.mark.parametrize("place", ["..", "cudainfo/debugger", "filter_lang"])
def test_the_loader_leaves_exposed_code_alone(checkout, place):
    loader = checkout / "gdb_scripts/cudainfo.py"
    (checkout / place).chmod(0o777)
    said = in_debugger(loader)
    assert said.startswith("cudainfo is not loaded")
    assert 'Undefined command: "cudainfo"' in said
    assert in_debugger(loader, **remedy_in(said)).startswith("cudainfo 0.")


@as_root
def test_a_checkout_may_be_another_users_only_if_the_loader_is_too(checkout):
    loader = checkout / "gdb_scripts/cudainfo.py"
    for path in (checkout, *checkout.rglob("*")):
        os.chown(path, STRANGER, STRANGER)
    assert in_debugger(loader).startswith("cudainfo 0.")
    os.chown(loader, 0, 0)
    (checkout / "cudainfo/debugger/bootstrap.py").write_text("print('planted')")
    said = in_debugger(loader)
    assert said.startswith("cudainfo is not loaded")
    assert "planted" not in said


def test_packages_are_not_lent_from_an_exposed_folder(checkout, tmp_path):
    for name in ("open", "closed"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "tomlkit.py").write_text(f"print('from {name}')")
    (tmp_path / "open").chmod(0o777)
    job = (checkout / "gdb_scripts/cudainfo.py", "python import tomlkit")
    said = in_debugger(*job, CUDAINFO_PYTHONPATH=f"{tmp_path}/open")
    assert said.startswith(f"The package tomlkit is not loaded, since {tmp_path}/open can be written")
    assert "from open" not in said
    assert in_debugger(*job, CUDAINFO_PYTHONPATH=f"{tmp_path}/open:{tmp_path}/closed") == "from closed\n"
    assert in_debugger(*job, CUDAINFO_PYTHONPATH=f"{tmp_path}/open", **remedy_in(said)) == "from open\n"


@pytest.fixture
def plant(tmp_path, monkeypatch):
    """Puts a program that only leaves a mark first on PATH, in a folder that anyone can write to."""

    def planted(name):
        (folder := tmp_path / "open").mkdir()
        folder.chmod(0o777)
        (folder / name).write_text(f"#!/bin/sh\ntouch {tmp_path}/mark\n")
        (folder / name).chmod(0o755)
        monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
        return folder / name

    yield planted
    assert not (tmp_path / "mark").exists()


def test_an_exposed_cuda_gdb_is_not_run(plant, monkeypatch):
    monkeypatch.delenv("CUDAINFO_GDB", raising=False)
    program = plant("cuda-gdb")
    result = subprocess.run([sys.executable, "-m", "cudainfo", "gdb"], capture_output=True, text=True)
    assert_one_sentence(Output(result.stdout, result.stderr, result.returncode), 1, f"{program} is not run")


def test_an_exposed_nvdisasm_is_not_run(plant, dump, monkeypatch):
    program = plant("nvdisasm")
    words = ("warps", "--core", dump("trap"), "--columns", "LiveRegisters", "--format", "json")
    assert cudainfo(*words).json["unavailable"] == {}
    monkeypatch.setenv("CUDAINFO_NVDISASM", str(program))
    assert f"{program} is not run" in cudainfo(*words).json["unavailable"]["Live Registers"]


def test_an_exposed_demangler_is_not_run(plant):
    plant("c++filt")
    mangled = f"_Z1200{'e' * 1200}v"
    assert full_name(mangled) == mangled


def test_no_loader_is_written_where_others_can_change_it(file):
    file.parent.chmod(0o777)
    assert_one_sentence(cudainfo("gdb", "--install", file.parent / "new"), 1, "every user")
    assert list(file.parent.iterdir()) == [file]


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
