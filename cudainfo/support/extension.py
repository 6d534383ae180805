"""Finds cuda-gdb, and hands it the loader that makes cudainfo its extension."""

from __future__ import annotations

import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from cudainfo.errors import CudainfoError, Unavailable
from cudainfo.support import tools
from cudainfo.support.packages import DEPENDENCIES, SEARCH_VARIABLE

INSTALL_CUDA_GDB = "`conda install -c conda-forge cuda-gdb=13.1`"
PACKAGE = Path(__file__).resolve().parents[1]
_LOADER_MARK = "# cudainfo loader, format "
_UNSET_FOLDERS = "_cudainfo_folders = []"


def find_cuda_gdb() -> str:
    remedy = f"install the CUDA toolkit's or set CUDAINFO_GDB to its path; {INSTALL_CUDA_GDB} gives one that works"
    missing = Unavailable("cuda-gdb is not on PATH", "install the CUDA toolkit's, or set CUDAINFO_GDB", remedy=remedy)
    found = tools.find(tools.in_toolkits("cuda-gdb"), missing, "CUDAINFO_GDB", most=1)
    if isinstance(found, Unavailable):
        raise CudainfoError.because("", found)
    return found[0]


def with_extension(debugger: str, words: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Returns the command line and the environment that start the debugger with cudainfo loaded."""
    environment = {**os.environ, SEARCH_VARIABLE: os.pathsep.join(_package_folders())}
    return [debugger, "-ix", str(loader_path()), *words], environment


def restoring(*names: str) -> list[str]:
    """Returns the debugger's options that give its program these variables as the user had them."""
    own = tools.user_environment()
    return [f"-iex=set environment {name}={own[name]}" if name in own else f"-iex=unset env {name}" for name in names]


def loader_path() -> Path:
    """In a wheel the loader is inside the package; in a checkout, beside it."""
    inside = PACKAGE / "gdb_scripts" / "cudainfo.py"
    return inside if inside.exists() else PACKAGE.parent / "gdb_scripts" / "cudainfo.py"


def _package_folders() -> list[str]:
    specs = filter(None, map(find_spec, DEPENDENCIES))
    folders = [str(Path(spec.origin).parents[1]) for spec in specs if spec.origin and spec.submodule_search_locations]
    return list(dict.fromkeys([str(PACKAGE.parent), *folders]))


def install(folder: Path) -> Path:
    target = folder / "cudainfo.py"
    text = loader_path().read_text().replace(_UNSET_FOLDERS, f"_cudainfo_folders = {_package_folders()!a}")
    try:
        if target.exists() and target.samefile(loader_path()):
            return target
        if target.exists() and _LOADER_MARK not in target.read_text(errors="replace"):
            raise CudainfoError(f"{target} exists and is not cudainfo's loader", "move it away or name another folder")
        folder.mkdir(parents=True, exist_ok=True)
        target.write_text(text)
    except OSError as error:
        raise CudainfoError(f"{target} cannot be written ({error.strerror})", "name another folder") from None
    return target
