"""Files that have a format version, that people may edit, and that several debuggers may write at once."""

from __future__ import annotations

import errno
import fcntl
import json
import os
import time
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from cudainfo.errors import CudainfoError
from cudainfo.support.files import NO_HOME, write_users_file

FORMAT = 1
_LOCK_TIMEOUT = 5.0

Document = MutableMapping[str, Any]


class SettingsError(CudainfoError):
    """One of cudainfo's own files cannot be read or written."""


class VersionedFile(NamedTuple):
    path: Path
    section: str
    """The table that holds everything but the version."""
    parse: Callable[[str], Any] = lambda text: json.loads(text.strip() or "{}")
    """Raises ValueError for damage."""
    unparse: Callable[[Document], str] = lambda document: json.dumps(document, indent=2, ensure_ascii=False) + "\n"
    most_bytes: int = 64 << 20

    def read(self) -> Document:
        if not self.path.is_absolute():
            return self._decode(b"")
        try:
            self._check_type_and_size()
            return self._decode(self.path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return self._decode(b"")
        except OSError as error:
            raise SettingsError(f"{self.path} cannot be read ({error.strerror})", "check its permissions") from None

    def _check_type_and_size(self) -> None:
        """A repository can contain a link to a device or a pipe, and reading that would never end."""
        if self.path.exists() and not self.path.is_file():
            raise self.damaged("it is not a regular file")
        if self.path.exists() and self.path.stat().st_size > self.most_bytes:
            raise self.damaged(f"it is over {self.most_bytes >> 20} MB")

    def _decode(self, data: bytes) -> Document:
        try:
            text = data.decode(json.detect_encoding(data)).replace("\r\n", "\n")
            document = self.parse(text)
        except (ValueError, RecursionError) as error:
            raise self.damaged(str(error).rstrip(".")) from None
        if not isinstance(document, MutableMapping) or not isinstance(document.get(self.section, {}), MutableMapping):
            raise self.damaged(f"it has no table of {self.section}")
        version = document.get("format", FORMAT)
        if not isinstance(version, int) or version < 1:
            raise self.damaged(f"its format is {version!r}, which is not a version number")
        if version > FORMAT:
            raise SettingsError(f"{self.path} has the newer format {version} and is left as it is", "upgrade cudainfo")
        return document

    def damaged(self, why: str) -> SettingsError:
        return SettingsError(f"{self.path} is damaged ({why}) and is left as it is", "fix it or move it away")

    @contextmanager
    def editing(self) -> Iterator[Document]:
        """Locks the file, yields its current contents, and writes them back unless the block raises."""
        if not self.path.is_absolute():
            raise SettingsError.because(f"The change is not saved to {self.path}, since", NO_HOME)
        # Write through a symlink, as into a dotfiles repository, instead of replacing it.
        path = Path(os.path.realpath(self.path))
        try:
            self._check_type_and_size()
            path.parent.mkdir(parents=True, exist_ok=True)
            with _locked(path) as file:
                data = file.read()
                try:
                    document = self._decode(data)
                    document.setdefault("format", FORMAT)
                    yield document
                    write_users_file(path, self.unparse(document).encode(errors="replace"), sync=True)
                except BaseException:
                    if not data:
                        path.unlink()
                    raise
        except OSError as error:
            raise SettingsError(
                f"{self.path} cannot be written ({error.strerror}), so the change is not saved",
                "check its folder, or name another as `cudainfo help bookmark` describes",
            ) from None


@contextmanager
def _locked(path: Path) -> Iterator[IO[bytes]]:
    deadline = time.monotonic() + _LOCK_TIMEOUT
    while True:
        with open(path, "a+b") as file:
            # The previous holder of the lock may have replaced the file.
            if _lock(file) and _is_at(file, path):
                file.seek(0)
                yield file
                return
        if time.monotonic() > deadline:
            raise OSError(errno.EAGAIN, "another process keeps it locked")
        time.sleep(0.005)


def _lock(file: IO[bytes]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        # Some cluster file systems are mounted without locks. Writes are still atomic there.
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
    return True


def _is_at(file: IO[bytes], path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False
