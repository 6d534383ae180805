"""Makes cudainfo's dependencies importable in gdb's Python, which is seldom the one they were installed for."""

from __future__ import annotations

import os
from importlib.machinery import ModuleSpec, PathFinder

DEPENDENCIES = ("elftools", "pygments", "prompt_toolkit", "tabulate", "tomlkit", "wcwidth")
SEARCH_VARIABLE = "CUDAINFO_PYTHONPATH"


class DependencyFinder:
    """Goes last on sys.meta_path. It finds only pure-Python packages, since others may not suit this Python."""

    def __init__(self, root: str, folders: list[str]) -> None:
        self._root = root
        self._folders = folders

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        for folder in (*self._folders, *_likely_folders(self._root)) if name in DEPENDENCIES else ():
            spec = PathFinder.find_spec(name, [folder])
            if spec and spec.origin:
                return spec
        return None


def _likely_folders(root: str) -> list[str]:
    import glob
    import shutil

    program = shutil.which("cudainfo")
    prefixes = (
        os.path.join(root, ".venv"),
        os.environ.get("VIRTUAL_ENV"),
        os.environ.get("CONDA_PREFIX"),
        program and os.path.dirname(os.path.dirname(os.path.realpath(program))),
    )
    patterns = (os.path.join(glob.escape(prefix), "lib", "python3*", "site-packages") for prefix in prefixes if prefix)
    stated = filter(None, os.environ.get(SEARCH_VARIABLE, "").split(os.pathsep))
    return [*stated, root, *(folder for pattern in patterns for folder in glob.glob(pattern))]
