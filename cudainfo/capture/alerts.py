"""Writes a job's status when a trigger fires, and runs the user's command on that file."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from cudainfo.capture.aside import Aside
from cudainfo.errors import SourceError
from cudainfo.support.files import PRIVATE, write_atomically
from cudainfo.support.tools import user_environment

if TYPE_CHECKING:
    from cudainfo.model.status import JobStatus

COMMAND_SECONDS = 30
_FIRST_KEPT, _LAST_KEPT = 10, 90
_STANDARD_ERROR = 2


class AlertSettings(NamedTuple):
    keeps_running: bool
    command: str | None
    suffix: str
    render: Callable[[JobStatus, str], str]
    """Makes the file's text from the status and what fired."""


class Alerts:
    def __init__(self, settings: AlertSettings, folder: str, aside: Aside, notify: Callable[[str], None]) -> None:
        self.settings, self.aside, self._folder, self._notify = settings, aside, folder, notify
        self._paths: list[str] = []
        self._count = 0

    def give(self, trigger: str, read: Callable[[], JobStatus]) -> None:
        """If the job is to be ended, its status has been read when this returns."""
        self._count += 1
        name = f"{os.uname().nodename}.{os.getpid()}.{time.strftime('%Y%m%d-%H%M%S')}.status-{self._count}"
        self._paths.append(path := os.path.join(self._folder, f"{name}.{self.settings.suffix}"))
        if len(self._paths) > _FIRST_KEPT + _LAST_KEPT:
            with suppress(OSError):
                os.remove(self._paths.pop(_FIRST_KEPT))
        try:
            status = None if self.settings.keeps_running else read()
            self.aside.start(lambda: self._write(path, self.settings.render(status or read(), trigger)))
        except OSError as error:
            self._notify(f"No status is written, since no process can be started ({error.strerror}).")
        except SourceError as error:
            self._notify(str(error))

    def _write(self, path: str, text: str) -> None:
        """An alert is due even if the disk is full."""
        try:
            os.makedirs(self._folder, 0o700, exist_ok=True)
            write_atomically(path, text.encode(errors="replace"), PRIVATE)
            self._notify(f"The job's status is in {path}.")
        except OSError as error:
            self._notify(f"The job's status cannot be written to {self._folder} ({error.strerror}).")
        if self.settings.command and (problem := _run(self.settings.command, path)):
            self._notify(f"The command of --on-hang {problem}.")


def _run(command: str, path: str) -> str | None:
    """Returns what went wrong. The path follows the command's last word, unless that names it as $1."""
    script = command if "$1" in command or "${1" in command else f'{command} "$1"'
    with subprocess.Popen(
        ["/bin/sh", "-c", script, "sh", path],
        stdin=subprocess.DEVNULL,
        stdout=_STANDARD_ERROR,
        env=user_environment(),
        start_new_session=True,
    ) as shell:
        try:
            return f"ended with status {status}" if (status := shell.wait(COMMAND_SECONDS)) else None
        except subprocess.TimeoutExpired:
            os.killpg(shell.pid, signal.SIGKILL)
            return f"was ended after {COMMAND_SECONDS} s"
