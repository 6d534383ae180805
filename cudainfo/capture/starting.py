"""Starts the user's command as a shell would, and reaps the orphans that come to PID 1."""

from __future__ import annotations

import errno
import os
import shutil
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress

from cudainfo.dump.files import start_of
from cudainfo.errors import CudainfoError


class CannotRun(CudainfoError):
    def __init__(self, program: str, error: OSError) -> None:
        super().__init__(f"{program} does not start ({error.strerror}); check its path and its permissions.")
        self.exit_status = 127 if isinstance(error, FileNotFoundError) else 126


def start(command: Sequence[str], environment: dict[str, str], prepare: Callable[[], None]) -> subprocess.Popen[bytes]:
    """`prepare` runs in the child."""
    # Popen's own search would pass over a script without #!, and take a later program of that name.
    path = shutil.which(command[0])
    try:
        # Launchers and make pass file descriptors to their children.
        return subprocess.Popen(command, executable=path, env=environment, close_fds=False, preexec_fn=prepare)
    except OSError as error:
        # Like a shell, take a text without #! for a script.
        if error.errno == errno.ENOEXEC and path and b"\0" not in start_of(path, 80):
            return start(["/bin/sh", "--", path, *command[1:]], environment, prepare)
        raise CannotRun(command[0], error) from None


def reap_all_but(pid: int) -> None:
    with suppress(ChildProcessError):
        while (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)) and ended.si_pid != pid:
            os.waitpid(ended.si_pid, 0)
