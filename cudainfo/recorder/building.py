"""Finds the recorder that came with a wheel, or else builds it with the user's compiler, once for each version."""

from __future__ import annotations

import hashlib
import os
import shlex
import tempfile
from pathlib import Path

from cudainfo.model import Unavailable
from cudainfo.support import files, log, tools
from cudainfo.support.trust import refusal

SOURCES = Path(__file__).with_name("native")
FLAGS = (
    "-std=gnu11",
    "-O2",
    "-shared",
    "-fPIC",
    "-fvisibility=hidden",
    "-funwind-tables",
    "-pthread",
    "-Wl,-Bsymbolic",
)
_LIBRARIES = ("-nodefaultlibs", "-Wl,--no-as-needed", "-l:libdl.so.2", "-lgcc")
"""Leaving libc out leaves its symbols without versions, which a child's older libc could lack. libdl brings it in."""
_TIMEOUT = 120
_INSTALL = "`apt install gcc libc6-dev`, or name another compiler in CC"


def find_compiler() -> str | Unavailable:
    """CC often has options or a launcher such as ccache in it. Only the compiler is used."""
    try:
        stated = [word for word in shlex.split(os.environ.get("CC", "")) if not word.startswith("-")][-1:]
    except ValueError:
        stated = []
    missing = Unavailable(
        "there is no C compiler", "install gcc, or name one in CC", remedy="`apt install gcc`, or name one in CC"
    )
    found = tools.find((*stated, "cc", "gcc", "clang"), missing)
    return found if isinstance(found, Unavailable) else found[0]


def file_name() -> str:
    # Machines of several kinds can share a home folder.
    digest = hashlib.sha256(repr((os.uname().machine, FLAGS)).encode())
    for source in sorted(SOURCES.glob("*/*.[ch]")):
        digest.update(source.read_bytes())
    return f"recorder-{digest.hexdigest()[:16]}.so"


def library() -> Path | Unavailable:
    try:
        os.confstr("CS_GNU_LIBC_VERSION")
    except (ValueError, OSError):
        return Unavailable("the recorder needs the GNU C library")
    prebuilt = SOURCES.with_name(file_name())
    if prebuilt.exists() and _can_be_named(prebuilt):
        return prebuilt
    problems = []
    for folder in _folders():
        path = folder / prebuilt.name
        try:
            if not (why := _prepare(path)):
                log.debug(__name__, "the recorder is %s (%s)", path, "cached" if path.exists() else "not built yet")
                if not path.exists() and prebuilt.exists():
                    files.write_atomically(path, prebuilt.read_bytes(), 0o755)
                return path if path.exists() else build(path)
        except OSError as error:
            why = Unavailable(f"{error.filename} cannot be used: {error.strerror}", "name another in XDG_CACHE_HOME")
        log.debug(__name__, "the recorder is not kept in %s: %s", folder, why.reason)
        problems.append(why)
    return problems[0].leading_to("neither the cache nor a temporary folder can hold the recorder")


def _folders() -> list[Path]:
    """The cache, then private folders. On a cluster, both the cache and TMPDIR may lie in a group's project."""
    temporary = dict.fromkeys(filter(os.path.isabs, (os.environ.get("TMPDIR", ""), "/tmp")))
    private = (Path(folder, f"cudainfo-{os.geteuid()}", "cudainfo") for folder in temporary)
    return [files.user_path(files.CACHE, ""), *private]


def _can_be_named(path: Path) -> bool:
    return not any(sign.isspace() or sign in ":$" for sign in str(path))


def _prepare(path: Path) -> Unavailable | None:
    """Makes the library's folder, or returns why programs must not load it from there."""
    if not path.is_absolute():
        return files.NO_HOME
    if not _can_be_named(path):
        return Unavailable(
            f"LD_PRELOAD cannot name {path}", "set XDG_CACHE_HOME to a folder with no space, colon or $ in its path"
        )
    if why := refusal(path):
        return why
    files.make_private_folder(path.parent)
    # Another user may have made it meanwhile.
    return refusal(path)


def build(path: Path) -> Path | Unavailable:
    compiler = find_compiler()
    if isinstance(compiler, Unavailable):
        return compiler
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        built = Path(folder, path.name)
        command = [compiler, *FLAGS, *map(str, sorted(SOURCES.glob("*/*.c"))), "-o", str(built), *_LIBRARIES]
        if error := _error_of(command, {}):
            return Unavailable(f"{compiler} cannot build the recorder ({error})", remedy=_INSTALL)
        # A library that cannot be loaded (cross-compiled, or on a noexec mount) would disturb every program.
        if error := _error_of(["/bin/sh", "-c", ":"], {"LD_PRELOAD": str(built)}, must_be_silent=True):
            return Unavailable(f"the recorder that {compiler} built cannot be loaded ({error})")
        built.chmod(0o755)
        built.replace(path)
    return path


def _error_of(command: list[str], variables: dict[str, str], must_be_silent: bool = False) -> str | None:
    result = tools.run(
        command, _TIMEOUT, {**os.environ, **variables, "LC_ALL": "C"}, doing="Building the recorder, once"
    )
    if isinstance(result, Unavailable):
        return result.cause
    lines = result.stderr.strip().splitlines()
    if not (result.returncode or (must_be_silent and lines)):
        return None
    errors = (line for line in lines if "error" in line.lower())
    return next(errors, lines[-1] if lines else f"status {result.returncode}")
