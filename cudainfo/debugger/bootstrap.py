"""Makes cudainfo importable in gdb's Python, which is seldom the one that it was installed with.

Loaders in users' folders run this file by its path and call `load(folders)`, so both must stay as they are.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

DEPENDENCIES = ("pygments", "prompt_toolkit", "tabulate", "tomlkit", "wcwidth")
SEARCH_VARIABLE = "CUDAINFO_PYTHONPATH"
_OWN = ("cudainfo", "filter_lang")
_OLDEST_GDB = 14
_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


class _OwnPackages:
    """Comes first, so that a loader named cudainfo.py on sys.path is not taken for the package."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [_ROOT]) if name in _OWN else None


class _Dependencies:
    """Comes last, and lends only these pure-Python packages: the rest of an environment may not suit this Python."""

    def __init__(self, folders: list[str]) -> None:
        self._folders = folders
        self.refused_packages: dict[str, str] = {}
        """The reason for each, which `cudainfo doctor` shows."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in DEPENDENCIES:
            return None
        from cudainfo.support.trust import refusal

        first_reason = None
        for folder in (*self._folders, *_likely_folders()):
            spec = PathFinder.find_spec(name, [folder])
            if spec and spec.origin:
                if (reason := refusal(spec.origin, folder)) is None:
                    return spec
                first_reason = first_reason or reason
        if first_reason and name not in self.refused_packages:
            self.refused_packages[name] = first_reason
            _say(f"The package {name} is not loaded, since {first_reason}.")
        return None


def _say(sentence: str) -> None:
    import gdb

    gdb.write(sentence.encode("unicode_escape").decode() + "\n", gdb.STDERR)


def _likely_folders() -> list[str]:
    import glob
    import shutil

    program = shutil.which("cudainfo")
    prefixes = (
        os.path.join(_ROOT, ".venv"),
        os.environ.get("VIRTUAL_ENV"),
        os.environ.get("CONDA_PREFIX"),
        program and os.path.dirname(os.path.dirname(os.path.realpath(program))),
    )
    patterns = (os.path.join(glob.escape(prefix), "lib", "python3*", "site-packages") for prefix in prefixes if prefix)
    stated = filter(None, os.environ.get(SEARCH_VARIABLE, "").split(os.pathsep))
    return [*stated, _ROOT, *(folder for pattern in patterns for folder in glob.glob(pattern))]


def load(folders: list[str]) -> None:
    """Registers the command. Loading twice, as from both ~/.cuda-gdbinit and -x, keeps the first."""
    if "cudainfo.debugger.command" in sys.modules:
        return
    import gdb

    # What a newer one lacks costs only the features that use it; see gaps.py.
    if not hasattr(gdb, "cuda") or int(gdb.VERSION.partition(".")[0]) < _OLDEST_GDB:
        lack = f"is based on gdb {gdb.VERSION}" if hasattr(gdb, "cuda") else "has no gdb.cuda"
        _say(f"cudainfo needs NVIDIA's cuda-gdb 12.9 or later, and this debugger {lack}; start that.")
        return
    sys.meta_path.insert(0, _OwnPackages())
    from cudainfo.support.trust import refusal

    for package in _OWN:
        if reason := refusal(os.path.join(_ROOT, package, "__init__.py"), _ROOT):
            del sys.meta_path[0]
            _say(f"cudainfo is not loaded, since {reason}.")
            return
    sys.meta_path.append(_Dependencies(folders))
    from cudainfo.debugger import settings
    from cudainfo.debugger.command import CudainfoCommand
    from cudainfo.debugger.state import dump_file

    CudainfoCommand()
    settings.register()
    dump_file.note_each()
