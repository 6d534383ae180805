"""Names the files in a folder of dumps, so that none is ever replaced or open to other users.

The driver overwrites whatever has its dump's name, and makes that file readable by all. So it writes straight into
the folder only if this run has made it. Otherwise it writes into a private one within, and the dump is then moved.
"""

from __future__ import annotations

import glob
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import count

from cudainfo.capture.dumping import has_ended, move_aside
from cudainfo.diagnosis.notes import DUMP_SUFFIX, NOTE_SUFFIX, read_note
from cudainfo.diagnosis.summary.saved import SUFFIX as SUMMARY_SUFFIX
from cudainfo.dump.files import is_complete
from cudainfo.errors import CudainfoError
from cudainfo.model.process import Process
from cudainfo.recorder.finding import SUFFIX as RECORD_SUFFIX
from cudainfo.support.beside import KEPT_SUFFIX, name_beside
from cudainfo.support.files import PRIVATE

_INCOMING = ".cudainfo-incoming-"
_DIRECT = ".cudainfo-direct"
"""A link that is there while a driver may write straight into the folder. It names that driver's pid namespace."""
_SUFFIXES = (
    NOTE_SUFFIX,
    DUMP_SUFFIX,
    f".earlier-1{DUMP_SUFFIX}",
    RECORD_SUFFIX,
    KEPT_SUFFIX,
    SUMMARY_SUFFIX,
    ".summary.html",
)


def folder_behind(incoming: str) -> str:
    parent, name = os.path.split(incoming)
    return parent if name.startswith(_INCOMING) else incoming


def _stems(folder: str, pid: int, first: int = 1) -> Iterator[str]:
    """A restarted container has the same host name and the same pids."""
    start = os.path.join(folder, f"{os.uname().nodename}.{pid}")
    return (start if number == 1 else f"{start}.run-{number}" for number in count(first))


def _is_free(stem: str) -> bool:
    endings = ("", ".gz", ".xz", ".zst")
    return not any(os.path.lexists(stem + suffix + ending) for suffix in _SUFFIXES for ending in endings)


def stem_of(folder: str, process: Process) -> str:
    """The one that the process has already, or else the first that is free."""
    own = None
    for stem in _stems(folder, process.pid):
        if _is_free(stem):
            break
        if (note := read_note(stem)) and (note.pid, note.started) == (process.pid, process.started):
            own = stem
    return own or stem


def publish(dump: str, final: str) -> str:
    """Makes a dump private and moves it. `run` and `snapshot --final` may both try. Returns where it is."""
    final += ".gz" if dump.endswith(".gz") else ""
    with suppress(OSError):
        os.chmod(dump, PRIVATE)
        if dump != final:
            if os.path.lexists(final) and os.path.exists(dump):
                move_aside(final)
            os.rename(dump, final)
    return dump if os.path.exists(dump) else final


def _namespace() -> str:
    return f"{os.uname().nodename} {os.readlink('/proc/self/ns/pid')}"


class RunFolder:
    def __init__(self, path: str, is_new: bool) -> None:
        """A folder that `is_new` has just been made, for this user alone."""
        self.root = path
        self._is_direct = is_new
        try:
            self.incoming = path if is_new else tempfile.mkdtemp(prefix=_INCOMING, dir=path)
        except OSError as error:
            raise CudainfoError(f"{path} cannot be written to ({error.strerror})", "name another in --output") from None
        self.retired: list[str] = []
        """The dumps of processes whose pids were used again."""
        self._stems: dict[int, str] = {}
        self._written_start = os.path.join(self.incoming, os.uname().nodename)
        if is_new:
            with suppress(OSError):
                os.symlink(_namespace(), os.path.join(path, _DIRECT))

    def path(self, pid: int, suffix: str = DUMP_SUFFIX) -> str:
        if pid not in self._stems:
            self._stems[pid] = next(_stems(self.root, pid)) if self._is_direct else self._claim(pid)
        return self._stems[pid] + suffix

    def _claim(self, pid: int, first: int = 1) -> str:
        """Other runs may be claiming too."""
        with suppress(OSError):
            first = max(first, 1 if os.readlink(os.path.join(self.root, _DIRECT)) == _namespace() else 2)
        for stem in filter(_is_free, _stems(self.root, pid, first)):
            try:
                os.close(os.open(stem + NOTE_SUFFIX, os.O_CREAT | os.O_EXCL | os.O_WRONLY, PRIVATE))
            except FileExistsError:
                continue
            except OSError:
                pass
            break
        return stem

    def restore(self) -> None:
        """The program may have emptied the folder. It is not made again here, as the program may be about to."""
        if not self._is_direct and not os.path.isdir(self.incoming):
            with suppress(OSError):
                os.mkdir(self.incoming, 0o700)

    def _written(self, pid: int) -> str:
        return f"{self._written_start}.{pid}{DUMP_SUFFIX}"

    def dump_of(self, pid: int) -> str | None:
        """Where the process's dump is now, even if it is still being written."""
        written = self._written(pid)
        final = self.path(pid) if pid in self._stems else written
        for path in (written, f"{written}.gz") + (() if final == written else (final, f"{final}.gz")):
            if os.access(path, os.F_OK):
                return path
        return None

    def dumped(self) -> set[int]:
        """The pids of this run's dumps. What another run has moved in has that run's note."""
        pattern, pids = re.compile(rf"{re.escape(os.uname().nodename)}\.(\d+)\{DUMP_SUFFIX}(\.gz)?"), set(self._stems)
        with suppress(OSError):
            pids.update(int(found[1]) for found in map(pattern.fullmatch, os.listdir(self.incoming)) if found)
        noted = (pid for pid in pids - self._stems.keys() if read_note(self._written(pid)))
        return set(filter(self.dump_of, pids - set(noted)))

    def collect(self, pid: int, is_retired: bool = False) -> None:
        if not self._is_direct and os.path.exists(kept := name_beside(self._written(pid), KEPT_SUFFIX)):
            with suppress(OSError):
                os.rename(kept, self.path(pid, KEPT_SUFFIX))
        if (dump := self.dump_of(pid)) is None or os.path.dirname(dump) != self.incoming:
            return
        with suppress(OSError):
            if self._is_direct:
                is_ready = bool(os.stat(dump).st_mode & 0o077)
            else:
                is_ready = is_retired or has_ended(pid) or is_complete(dump)
            if is_ready:
                publish(dump, self.path(pid))

    def forget(self, pid: int, stem: str) -> bool:
        """For a process whose files have been removed. Returns whether it was the latest with that pid."""
        if is_latest := self._stems.get(pid) == stem:
            del self._stems[pid]
        return is_latest

    def retire(self, pid: int) -> tuple[str, str]:
        """Frees the pid's name for another process. Returns the stem that its files had, and the one they have."""
        self.collect(pid, is_retired=True)
        old = new = self._stems.pop(pid, "")
        if old and self._is_direct:
            new = self._claim(pid, first=2)
            for path in glob.glob(f"{glob.escape(old)}.*"):
                if not path.startswith(f"{old}.run-"):
                    with suppress(OSError):
                        os.rename(path, new + path.removeprefix(old))
        self.retired += filter(os.path.exists, [new + DUMP_SUFFIX] if old else [])
        return old, new

    def close(self, is_wanted: bool) -> None:
        """A folder that is not wanted is removed, unless it holds more than notes and records."""
        with suppress(OSError):
            os.remove(os.path.join(self.root, _DIRECT)) if self._is_direct else os.rmdir(self.incoming)
        with suppress(OSError):
            names = os.listdir(self.root)
            if not is_wanted and all(name.endswith((NOTE_SUFFIX, RECORD_SUFFIX)) for name in names):
                for name in names:
                    os.remove(os.path.join(self.root, name))
                os.rmdir(self.root)
