"""Makes cudainfo importable in gdb's Python, which is seldom the one that it was installed with.

Loaders in users' folders run this file by its path and call `load(folders)`, so both must stay as they are.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

_OWN = ("cudainfo", "filter_lang")
_OLDEST_GDB = 14
_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


class _OwnPackages:
    """Comes first, so that a loader named cudainfo.py on sys.path is not taken for the package."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [_ROOT]) if name in _OWN else None


def _say(sentence: str) -> None:
    import gdb

    gdb.write(sentence.encode("unicode_escape").decode() + "\n", gdb.STDERR)


def load(folders: list[str]) -> None:
    """Registers the command. Loading twice, as from both ~/.cuda-gdbinit and -x, keeps the first."""
    if any(type(finder).__name__ == _OwnPackages.__name__ for finder in sys.meta_path):
        return
    import gdb

    # What a newer one lacks costs only the features that use it; see capabilities.py.
    if not hasattr(gdb, "cuda") or int(gdb.VERSION.partition(".")[0]) < _OLDEST_GDB:
        lack = f"is based on gdb {gdb.VERSION}" if hasattr(gdb, "cuda") else "has no gdb.cuda"
        _say(f"cudainfo needs NVIDIA's cuda-gdb 12.9 or later, and this debugger {lack}; start that.")
        return
    sys.meta_path.insert(0, _OwnPackages())
    from cudainfo.support.packages import DependencyFinder

    sys.meta_path.append(DependencyFinder(_ROOT, folders))
    from cudainfo.debugger import settings
    from cudainfo.debugger.command import CudainfoCommand
    from cudainfo.debugger.state import dump_file

    CudainfoCommand()
    settings.register()
    dump_file.note_each()
