"""Has the programs that gdb starts recorded, and finds the debugged one's record."""

from __future__ import annotations

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import gdb

from cudainfo.debugger.output import notify
from cudainfo.model import Unavailable
from cudainfo.recorder import finding

if TYPE_CHECKING:
    from cudainfo.model.recorded import Record

_FOLDER_PREFIX = "cudainfo-records-"
_FOLDERS_KEPT = 5
_REMOTE = Unavailable("the program runs on another machine")
_replaced: dict[tuple[int, str], tuple[str | None, str]] = {}
"""By inferior and variable: the user's value, and ours."""
_why_not: dict[int, Unavailable] = {}


def _is_remote() -> bool:
    connection = gdb.selected_inferior().connection
    return connection is not None and "remote" in connection.type


def _variable(name: str) -> str | None:
    shown = str(gdb.execute(f"show environment {name}", to_string=True))
    return shown.removeprefix(f"{name} = ").removesuffix("\n") if shown.startswith(f"{name} = ") else None


def _put_back() -> None:
    inferior = gdb.selected_inferior()
    for number, name in [key for key in _replaced if key[0] == inferior.num]:
        theirs, ours = _replaced.pop((number, name))
        if _variable(name) == ours:
            inferior.unset_env(name) if theirs is None else inferior.set_env(name, theirs)


def prepare() -> None:
    """Runs before each start, and must not fail, since that would cancel it."""
    inferior = gdb.selected_inferior()
    _put_back()
    _why_not.pop(inferior.num, None)
    try:
        wanted = _REMOTE if _is_remote() else _wanted()
    except OSError as error:
        wanted = Unavailable(f"no folder can be made for the record: {error.strerror}", "name another in TMPDIR")
    if wanted is None:
        _why_not[inferior.num] = Unavailable("recording is off", "`cudainfo record on`, and run the program again")
    elif isinstance(wanted, Unavailable):
        _why_not[inferior.num] = wanted
        notify(f"cudainfo does not record allocations, because {wanted.reason}.")
    else:
        for name, value in wanted.items():
            _replaced[inferior.num, name] = _variable(name), value
            inferior.set_env(name, value)
        notify("cudainfo records the program's allocations and launches; `cudainfo record off` stops that.")


def _wanted() -> dict[str, str] | Unavailable | None:
    from cudainfo.recorder import preloading

    theirs = {name: value for name in preloading.VARIABLES if (value := _variable(name)) is not None}
    return preloading.with_recorder(theirs, _new_folder)


def _new_folder() -> str:
    """The last few stay, for dumps that are looked at later."""
    with suppress(OSError):
        mine = [path for path in Path(tempfile.gettempdir()).glob(f"{_FOLDER_PREFIX}*") if _is_disused(path)]
        for folder in sorted(mine, key=os.path.getmtime)[:-_FOLDERS_KEPT]:
            shutil.rmtree(folder, ignore_errors=True)
    return tempfile.mkdtemp(prefix=f"{_FOLDER_PREFIX}{os.getpid()}-")


def _is_disused(folder: Path) -> bool:
    debugger = folder.name.removeprefix(_FOLDER_PREFIX).partition("-")[0]
    if folder.lstat().st_uid != os.geteuid() or folder.is_symlink():
        return False
    users = [record.stem for record in folder.iterdir()] + [debugger] * (debugger != str(os.getpid()))
    return not any(os.path.exists(f"/proc/{pid}") for pid in users)


def mention_saving() -> None:
    if not _is_remote() and finding.record_of_process(gdb.selected_inferior().pid):
        notify("`cudainfo record save DUMP` keeps the allocations and launches with that dump.")


def read_live() -> Record | Unavailable:
    from cudainfo.recorder.preloading import FOLDER
    from cudainfo.recorder.reading import read_record

    inferior = gdb.selected_inferior()
    if _is_remote():
        return _REMOTE
    if path := finding.record_of_process(inferior.pid):
        return read_record(path)
    if inferior.was_attached:
        return Unavailable("the process has no record", "start it in this debugger, or with `cudainfo run`")
    if inferior.num in _why_not:
        return _why_not[inferior.num]
    with suppress(OSError):
        if FOLDER.encode() not in Path(f"/proc/{inferior.pid}/environ").read_bytes():
            return Unavailable("the program was started without the recorder", "`run` it again, with no exec-wrapper")
    return Unavailable(
        "the recorder has seen no call of the driver (the program has made none yet, or another preloaded library "
        "takes them)"
    )
