"""Builds the recorder with the user's compiler, once for each version of it and of the C library."""

from __future__ import annotations

import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from cudainfo.model import Unavailable
from cudainfo.support.trust import refusal
from cudainfo.support.xdg import xdg_path

SOURCES = Path(__file__).with_name("native")
FLAGS = ("-std=gnu11", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread", "-Wl,-Bsymbolic")
_PATIENCE = 120


def find_compiler() -> str | Unavailable:
    """CC often has options or a launcher such as ccache in it. Only the compiler is used."""
    try:
        stated = [word for word in shlex.split(os.environ.get("CC", "")) if not word.startswith("-")][-1:]
    except ValueError:
        stated = []
    refused = None
    for found in filter(None, map(shutil.which, (*stated, "cc", "gcc", "clang"))):
        if (reason := refusal(found)) is None:
            return found
        refused = refused or reason
    return Unavailable(refused or "there is no C compiler (install gcc, or name one in CC)")


def library() -> Path | Unavailable:
    try:
        libc = os.confstr("CS_GNU_LIBC_VERSION")
    except (ValueError, OSError):
        return Unavailable("the recorder needs the GNU C library")
    try:
        # Machines of several kinds can share a home folder.
        digest = hashlib.sha256(repr((libc, os.uname().machine, FLAGS)).encode())
        for source in sorted(SOURCES.glob("*.[ch]")):
            digest.update(source.read_bytes())
        path = xdg_path("XDG_CACHE_HOME", "~/.cache", f"recorder-{digest.hexdigest()[:16]}.so")
        if not path.is_absolute() or any(sign.isspace() or sign in ":$" for sign in str(path)):
            return Unavailable(f"LD_PRELOAD cannot name {path} (set XDG_CACHE_HOME to a folder with a plain name)")
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if reason := refusal(path):
            return Unavailable(reason)
        return path if path.exists() else _build(path)
    except OSError as error:
        return Unavailable(f"{error.filename} cannot be used ({error.strerror}; XDG_CACHE_HOME names another folder)")


def _build(path: Path) -> Path | Unavailable:
    compiler = find_compiler()
    if isinstance(compiler, Unavailable):
        return compiler
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        built = Path(folder, path.name)
        command = [compiler, *FLAGS, *map(str, sorted(SOURCES.glob("*.c"))), "-o", str(built), "-ldl"]
        if complaint := _complaint(command, {}):
            return Unavailable(f"{compiler} cannot build the recorder ({complaint})")
        # A cross compiler's, or one on a file system that forbids code, would spoil every program.
        if complaint := _complaint(["/bin/sh", "-c", ":"], {"LD_PRELOAD": str(built)}, must_be_silent=True):
            return Unavailable(f"the recorder that {compiler} built cannot be loaded ({complaint})")
        built.chmod(0o755)
        built.replace(path)
    return path


def _complaint(command: list[str], variables: dict[str, str], must_be_silent: bool = False) -> str | None:
    environment = {**os.environ, **variables, "LC_ALL": "C"}
    try:
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, env=environment, timeout=_PATIENCE
        )
    except subprocess.TimeoutExpired:
        return f"it took over {_PATIENCE} s"
    lines = result.stderr.decode(errors="replace").strip().splitlines()
    if not (result.returncode or (must_be_silent and lines)):
        return None
    return next(
        (line for line in lines if "error" in line.lower()), lines[-1] if lines else f"status {result.returncode}"
    )
