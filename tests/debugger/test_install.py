"""The installed command and the loader, outside the checkout."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from support import LOADER, ROOT, SAMPLES, assert_one_sentence, cuda_gdb, cudainfo, missing

MAIN_JOB = """cudainfo warps --filter 'Status=="Breakpoint" && FlatBlockIdx > 30'"""
FIND_TABULATE = "python import tabulate; print(tabulate.__file__)"


def run(*command, folder, **variables):
    inherited = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    env = {**inherited, **variables}
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, env=env, stdin=subprocess.DEVNULL)
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy(dump, tmp_path, origin):
    source, home = tmp_path / "source", tmp_path / "a user's folder"
    home.mkdir()
    for name in ("cudainfo", "filter_lang", "gdb_scripts", "scripts"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    run(sys.executable, "-m", "venv", "env", folder=tmp_path)
    pip, program = tmp_path / "env/bin/pip", tmp_path / "env/bin/cudainfo"
    if origin == "wheel":
        run(pip, "wheel", "--no-deps", source, folder=tmp_path)
        run(pip, "install", *tmp_path.glob("*.whl"), folder=tmp_path)
    else:
        for step in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m test"):
            run("git", *step.split(), folder=source)
        run(pip, "install", f"git+file://{source}", folder=tmp_path)
    (installed,) = tmp_path.glob("env/lib/python*/site-packages")
    # Not only Python: C sources and shell scripts are read at run time.
    files = [path.relative_to(source) for path in source.glob("cudainfo/**/*") if path.is_file()]
    assert [path for path in files if not (installed / path).exists()] == []
    assert list(installed.glob("cudainfo-*.dist-info/licenses/LICENSE"))
    shutil.rmtree(source)

    # With no compiler and no cache, the recorder can only be the wheel's.
    bare = {"PATH": "/nowhere", "CC": "", "XDG_CACHE_HOME": str(tmp_path / "empty")}
    (recorder,) = installed.glob("cudainfo/recorder/*.so")
    assert f"LD_PRELOAD={recorder}\n" in run(program, "run", "/usr/bin/env", folder=home, **bare)
    assert b"GLIBC_2.3" not in recorder.read_bytes()
    if origin == "wheel":
        assert "-py3-none-manylinux_2_17_" in next(tmp_path.glob("*.whl")).name

    condition = '$("Active Mask")==0xffffffff'
    shown = run(program, "warps", "--core", SAMPLES / "breakpoint.nvcudmp.xz", "--filter", condition, folder=home)
    assert shown.endswith("80 of 160 rows\n")

    job = ("-nx", "-batch", "-ex", f"target cudacore {dump('breakpoint')}", "-ex", MAIN_JOB, "-ex", FIND_TABULATE)
    script = run(program, "gdb", "--script", folder=home).strip()
    run(program, "gdb", "--install", folder=home)
    for shown in (
        *(run(program, "gdb", *job, folder=home, CUDAINFO_GDB=cuda_gdb(version)) for version in ("12.9", "13.1")),
        run(cuda_gdb(), "-x", script, *job, folder=home),
        run(cuda_gdb(), "-x", "cudainfo.py", *job, folder=home),
        # The loader must not be mistaken for the package, nor mind being loaded twice.
        run(cuda_gdb(), "-x", "cudainfo.py", "-x", script, *job, folder=home, PYTHONPATH="."),
    ):
        assert "9 of 160 rows" in shown
        assert str(tmp_path / "env") in shown

    report = json.loads(run(program, "doctor", "--format", "json", folder=home, CUDAINFO_GDB=cuda_gdb()))
    assert str(installed) in report["found"]["cudainfo"]
    assert report["found"]["recorder"].startswith("on, ")
    assert [lost for lost in report["unavailable"] if "cuda-gdb" in lost["feature"]] == []


def test_dependencies_are_found_in_an_environment_of_another_python(tmp_path):
    import tabulate

    packages = tmp_path / "lib/python3.99/site-packages"
    shutil.copytree(os.path.dirname(tabulate.__file__), packages / "tabulate")
    for name in ("cudainfo", "filter_lang", "gdb_scripts"):
        shutil.copytree(ROOT / name, tmp_path / "checkout" / name)
    command = (
        cuda_gdb("13.1"),
        "-nx",
        "-batch",
        "-x",
        "checkout/gdb_scripts/cudainfo.py",
        "-ex",
        "cudainfo help warps",
    )
    assert "Active Mask" in run(*command, folder=tmp_path, PATH="/usr/bin:/bin")
    assert str(packages) in run(*command, "-ex", FIND_TABULATE, folder=tmp_path, VIRTUAL_ENV=str(tmp_path))


def test_what_format_1_loaders_rely_on(tmp_path):
    call = f"python import runpy; runpy.run_path('{ROOT}/cudainfo/debugger/bootstrap.py')['load'](['{ROOT}'])"
    assert "cudainfo 0." in run(cuda_gdb(), "-nx", "-batch", "-ex", call, "-ex", "cudainfo --version", folder=tmp_path)


@pytest.mark.parametrize(
    ("version", "phrase"),
    [("13.2", "needs a cuda-gdb with Python"), ("12.4", "Python 3.10 or later"), ("plain", "cudainfo needs")],
)
def test_an_unfit_debugger_gets_one_sentence(tmp_path, version, phrase):
    debugger = (shutil.which("gdb") or missing("a plain gdb")) if version == "plain" else cuda_gdb(version)
    said = run(debugger, "-nx", "-batch", "-x", LOADER, folder=tmp_path).splitlines()
    (sentence,) = (line for line in said if not line.startswith("Using python library"))
    assert phrase in sentence


def test_a_loader_copied_by_hand_says_what_to_do(tmp_path):
    shutil.copy(LOADER, tmp_path)
    assert "cudainfo gdb --install" in run(cuda_gdb(), "-nx", "-batch", "-x", "cudainfo.py", folder=tmp_path)


def test_install_replaces_only_its_own_loader(tmp_path):
    assert [cudainfo("gdb", "--install", tmp_path / "new").status for _ in range(2)] == [0, 0]
    (tmp_path / "cudainfo.py").write_text("mine")
    assert_one_sentence(cudainfo("gdb", "--install", tmp_path), 1, "not cudainfo's loader")
    assert (tmp_path / "cudainfo.py").read_text() == "mine"


def test_a_missing_debugger(monkeypatch):
    monkeypatch.setenv("CUDAINFO_GDB", "/absent/cuda-gdb")
    assert_one_sentence(cudainfo("gdb", "./program"), 1, "CUDAINFO_GDB")
