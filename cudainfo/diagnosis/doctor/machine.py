"""The programs, packages and folders that cudainfo needs wherever it runs."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from cudainfo import __version__
from cudainfo.bookmarks.store import BookmarkStore, Origin
from cudainfo.bookmarks.view_state import ViewState
from cudainfo.cubin import names
from cudainfo.cubin.disassembly import nvdisasm
from cudainfo.diagnosis.doctor.checks import Checks, Found, Lost
from cudainfo.doctor.remedies import lost
from cudainfo.model import Unavailable
from cudainfo.support.trust import refusal
from cudainfo.support.xdg import xdg_path

_SECONDS_AT_MOST = 10
_DRIVER_FILES = ("/sys/module/nvidia/version", "/proc/driver/nvidia/version")
_FROM_NVDISASM = "Live Registers, Max Live Registers, `pressure`, and the text of instructions"
_MANGLED = "_Z6kernelPi"
_FOLDERS = {
    "settings folder": ("XDG_CONFIG_HOME", "~/.config", "saving bookmarks"),
    "state folder": ("XDG_STATE_HOME", "~/.local/state", "remembering the pages of `tui`"),
    "cache folder": ("XDG_CACHE_HOME", "~/.cache", "keeping results between commands"),
}


def version_of(program: str, pattern: str = r"\d+\.\d+[.\d]*") -> str | Unavailable:
    try:
        result = subprocess.run(
            [program, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS_AT_MOST
        )
    except OSError as error:
        return Unavailable(f"{program} does not start: {error.strerror}")
    except subprocess.TimeoutExpired:
        return Unavailable(f"{program} does not answer in {_SECONDS_AT_MOST} s")
    if result.returncode:
        said = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return Unavailable(f"{program} does not start: {said or f'status {result.returncode}'}")
    match = re.search(pattern, result.stdout.decode(errors="replace"))
    return match[0] if match else "of unknown version"


def own_code() -> Checks:
    package = Path(__file__).resolve().parents[2]
    yield Found("cudainfo", f"{__version__}, {package}")


def python_version() -> str:
    return ".".join(map(str, sys.version_info[:3]))


def packages(needs: dict[str, str], fix: str, where: str = "") -> Checks:
    """`needs` has the feature for each package."""
    for package, feature in needs.items():
        if find_spec(package) is None:
            refusals = (getattr(finder, "refused_packages", {}).get(package) for finder in sys.meta_path)
            if reason := next(filter(None, refusals), None):
                yield lost(feature + where, f"the package {package} is not loaded, since {reason}")
            else:
                yield Lost(feature + where, f"the package {package} is not found", fix.format(package))


def driver() -> Checks:
    version = next(filter(None, map(_driver_version, _DRIVER_FILES)), None)
    # Containers and WSL can have the driver without its files under /proc.
    if version is None and any(map(os.path.exists, ("/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1"))):
        version = "of unknown version"
    yield Found("driver", version)
    if version is None:
        yield Lost(
            "live programs, `run` and `snapshot` (dumps need no driver)",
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
        yield lost(_FROM_NVDISASM, programs.reason)
        return
    versions = {program: version_of(program, r"(?<=, V)[.\d]+") for program in programs}
    working = [f"{version}, {program}" for program, version in versions.items() if isinstance(version, str)]
    yield Found("nvdisasm", "; ".join(working) or None)
    if not working and isinstance(failure := versions[programs[0]], Unavailable):
        yield Lost(_FROM_NVDISASM, failure.reason, "`pip install -U nvidia-cuda-nvdisasm`")


def demangler() -> Checks:
    program = shutil.which("c++filt")
    reason = refusal(program) if program else "c++filt is not on PATH (`apt install binutils`)"
    yield Found("c++filt", None if reason else program)
    if names.full_name(_MANGLED) == _MANGLED:
        yield Lost("readable C++ names", "libstdc++.so.6 cannot be loaded", "`apt install libstdc++6`")
    elif reason:
        yield lost("readable C++ names of very long or nested templates", reason)


def folders() -> Checks:
    for name, (variable, default, feature) in _FOLDERS.items():
        folder = xdg_path(variable, default, "")
        yield Found(name, str(folder))
        if reason := _unwritable(folder):
            yield Lost(feature, f"{folder} cannot be written: {reason}", f"`export {variable}=FOLDER`")
    try:
        yield Found("temporary folder", tempfile.gettempdir())
    except OSError:
        yield Found("temporary folder", None)
        yield Lost("compressed dumps and nvdisasm", "no temporary folder can be written", "`export TMPDIR=FOLDER`")


def _unwritable(folder: Path) -> str | None:
    """Tries the part that exists, and leaves nothing behind."""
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
            yield Lost(f"the bookmark {mark.name!r}", mark.problem, f"mend it in {store.paths[mark.origin]}")
    complaints: list[str] = []
    ViewState(complaints.append)
    for feature, sentences in (("saved bookmarks", store.notices), ("remembering the pages of `tui`", complaints)):
        yield from (lost(feature, sentence.rstrip(".")) for sentence in sentences)
