"""`cudainfo gdb`: starts cuda-gdb with the extension, or hands out the loader."""

from __future__ import annotations

import os
import shutil
import signal
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from cudainfo.debugger.bootstrap import DEPENDENCIES, SEARCH_VARIABLE
from cudainfo.errors import CudainfoError, UsageError
from cudainfo.support.trust import refusal

_PACKAGE = Path(__file__).resolve().parents[2]
_LOADER_MARK = "# cudainfo loader, format "
_UNSET_FOLDERS = "_cudainfo_folders = []"


def run_gdb(words: Sequence[str]) -> None:
    first, rest = (words[0] if words else ""), words[1:]
    if first == "--script":
        if rest:
            raise UsageError("--script takes nothing after it; use its output as cuda-gdb's -x.")
        print(loader_path(), flush=True)
    elif first == "--install":
        if len(rest) > 1:
            raise UsageError("--install takes one folder; quote a name that has spaces.")
        print(install(Path(rest[0] if rest else ".").expanduser()), flush=True)
    else:
        debugger = find_cuda_gdb()
        command, environment = with_extension(debugger, words)
        # Python ignores these, which the debugger would pass on to the program.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        try:
            os.execve(debugger, command, environment)
        except OSError as error:
            raise CudainfoError(
                f"{debugger} does not start ({error.strerror}); name another in CUDAINFO_GDB."
            ) from None


def with_extension(debugger: str, words: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The command line and the environment that start it with cudainfo loaded."""
    if reason := refusal(loader_path(), _PACKAGE.parent):
        raise CudainfoError(f"cudainfo's loader is not run, since {reason}.")
    environment = {**os.environ, SEARCH_VARIABLE: os.pathsep.join(_package_folders())}
    return [debugger, "-ix", str(loader_path()), *words], environment


def loader_path() -> Path:
    """In a wheel the loader is inside the package; in a checkout, beside it."""
    inside = _PACKAGE / "gdb_scripts" / "cudainfo.py"
    return inside if inside.exists() else _PACKAGE.parent / "gdb_scripts" / "cudainfo.py"


def _package_folders() -> list[str]:
    specs = filter(None, map(find_spec, DEPENDENCIES))
    folders = [str(Path(spec.origin).parents[1]) for spec in specs if spec.origin and spec.submodule_search_locations]
    return list(dict.fromkeys([str(_PACKAGE.parent), *folders]))


def install(folder: Path) -> Path:
    target = folder / "cudainfo.py"
    text = loader_path().read_text().replace(_UNSET_FOLDERS, f"_cudainfo_folders = {_package_folders()!a}")
    try:
        if target.exists() and target.samefile(loader_path()):
            return target
        if reason := refusal(target):
            raise CudainfoError(f"The loader is not written, since {reason}.")
        if target.exists() and _LOADER_MARK not in target.read_text(errors="replace"):
            raise CudainfoError(f"{target} exists and is not cudainfo's loader; move it away or name another folder.")
        folder.mkdir(parents=True, exist_ok=True)
        target.write_text(text)
    except OSError as error:
        raise CudainfoError(f"{target} cannot be written ({error.strerror}); name another folder.") from None
    return target


def find_cuda_gdb() -> str:
    found = _first_cuda_gdb()
    if reason := refusal(found):
        raise CudainfoError(f"{found} is not run, since {reason}.")
    return found


def _first_cuda_gdb() -> str:
    if named := os.environ.get("CUDAINFO_GDB"):
        if found := shutil.which(named):
            return found
        raise CudainfoError(f"CUDAINFO_GDB names {named}, which is no program; correct it or unset it.")
    toolkits = filter(None, (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"))
    for candidate in ("cuda-gdb", *(os.path.join(toolkit, "bin", "cuda-gdb") for toolkit in toolkits)):
        if found := shutil.which(candidate):
            return found
    raise CudainfoError("cuda-gdb is not on PATH; install the CUDA toolkit's, or set CUDAINFO_GDB to its path.")
