"""Checks the programs, packages and folders that cudainfo needs."""

from __future__ import annotations

import os
import re
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from cudainfo import __version__
from cudainfo.bookmarks.store import BookmarkStore, Origin
from cudainfo.bookmarks.view_state import ViewState
from cudainfo.cubin import demangling, names
from cudainfo.cubin.disassembly import nvdisasm
from cudainfo.diagnosis.doctor.checks import Checks, Found, Lost
from cudainfo.errors import CudainfoError
from cudainfo.model import Unavailable
from cudainfo.support import files, tools
from cudainfo.support.extension import PACKAGE

_TIMEOUT = 10
_DRIVER_FILES = ("/sys/module/nvidia/version", "/proc/driver/nvidia/version")
_FROM_NVDISASM = (
    "Live Registers, Max Live Registers, `pressure`, `disassemble`, `race`, and replaying a warp for its address"
)
_MANGLED = "_Z6kernelPi"
_FOLDERS = {
    "settings folder": (files.SETTINGS, "saving bookmarks"),
    "state folder": (files.STATE, "remembering the pages of `tui`"),
    "cache folder": (files.CACHE, "keeping results between commands"),
}


def version_of(program: str, pattern: str = r"\d+\.\d+[.\d]*") -> str | Unavailable:
    result = tools.run([program, "--version"], _TIMEOUT)
    if isinstance(result, Unavailable):
        return result
    if result.returncode:
        last_line = result.stderr.strip().rpartition("\n")[2]
        return Unavailable(f"{program} does not start: {last_line or f'status {result.returncode}'}")
    match = re.search(pattern, result.stdout)
    return match[0] if match else "of unknown version"


def own_code() -> Checks:
    yield Found("cudainfo", f"{__version__}, {PACKAGE}")


def python_version() -> str:
    return ".".join(map(str, sys.version_info[:3]))


def packages(needs: dict[str, str], fix: str, where: str = "") -> Checks:
    """`needs` maps each package to the feature that depends on it."""
    for package, feature in needs.items():
        if find_spec(package) is None:
            yield Lost(feature + where, f"the package {package} is not found", fix.format(package))


def loaded_driver() -> str | None:
    """Its version."""
    version = next(filter(None, map(_driver_version, _DRIVER_FILES)), None)
    # Containers and WSL can have the driver without its files under /proc.
    if version is None and any(map(os.path.exists, ("/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1"))):
        return "of unknown version"
    return version


def driver() -> Checks:
    yield Found("driver", version := loaded_driver())
    if version is None:
        yield Lost(
            "live programs, `run`, `snapshot` and `race` (dumps need no driver)",
            "no NVIDIA driver is loaded on this machine",
            "use a machine with a GPU, or `sudo modprobe nvidia`",
        )


def _driver_version(path: str) -> str | None:
    try:
        match = re.search(r"\b\d{3}\.\d+[.\d]*", Path(path).read_text(errors="replace"))
    except OSError:
        return None
    return match[0] if match else None


def disassembler() -> Checks:
    programs = nvdisasm.find()
    if isinstance(programs, Unavailable):
        yield Found("nvdisasm", None)
        yield Lost.because(_FROM_NVDISASM, programs)
        return
    versions = {program: version_of(program, r"(?<=, V)[.\d]+") for program in programs}
    working = [f"{version}, {program}" for program, version in versions.items() if isinstance(version, str)]
    yield Found("nvdisasm", "; ".join(working) or None)
    if not working and isinstance(failure := versions[programs[0]], Unavailable):
        yield Lost(_FROM_NVDISASM, failure.reason, "`pip install -U nvidia-cuda-nvdisasm`")


def demangler() -> Checks:
    programs = demangling.find_cxxfilt()
    yield Found("c++filt", None if isinstance(programs, Unavailable) else programs[0])
    if names.full_name(_MANGLED) == _MANGLED:
        yield Lost("readable C++ names", "libstdc++.so.6 cannot be loaded", "`apt install libstdc++6`")
    elif isinstance(programs, Unavailable):
        yield Lost.because("readable C++ names of very long or nested templates", programs)


def folders() -> Checks:
    for name, (home, feature) in _FOLDERS.items():
        folder, fix = files.user_path(home, ""), f"`export {home.variable}=FOLDER`"
        yield Found(name, str(folder) if folder.is_absolute() else None)
        if not folder.is_absolute():
            yield Lost(feature, files.NO_HOME.cause, fix)
        elif reason := _unwritable(folder):
            yield Lost(feature, f"{folder} cannot be written: {reason}", fix)
    try:
        yield Found("temporary folder", tempfile.gettempdir())
    except OSError:
        yield Found("temporary folder", None)
        yield Lost("compressed dumps and nvdisasm", "no temporary folder can be written", "`export TMPDIR=FOLDER`")


def _unwritable(folder: Path) -> str | None:
    """Tries a temporary file in the nearest folder that exists, so that nothing is created."""
    existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        return error.strerror
    return None


def stored_files() -> Checks:
    store = BookmarkStore()
    if os.path.lexists(store.paths[Origin.PROJECT]):
        yield Found("project bookmarks", str(store.paths[Origin.PROJECT]))
    for mark in store.bookmarks:
        if mark.problem:
            yield Lost(f"the bookmark {mark.name!r}", mark.problem, f"fix it in {store.paths[mark.origin]}")
    yield from (Lost.because("saved bookmarks", error) for error in store.problems)
    errors: list[CudainfoError] = []
    ViewState(errors.append)
    yield from (Lost.because("remembering the pages of `tui`", error) for error in errors)
