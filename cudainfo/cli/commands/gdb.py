"""`cudainfo gdb`: starts cuda-gdb with the extension, or hands out the loader."""

from __future__ import annotations

import os
import signal
from collections.abc import Sequence

from cudainfo.errors import CudainfoError, UsageError
from cudainfo.support.extension import find_cuda_gdb, install, loader_path, with_extension
from cudainfo.support.files import path_to_write


def run_gdb(words: Sequence[str]) -> None:
    first, rest = (words[0] if words else ""), words[1:]
    if first == "--script":
        if rest:
            raise UsageError("--script takes nothing after it", "use its output as cuda-gdb's -x")
        print(loader_path(), flush=True)
    elif first == "--install":
        if len(rest) > 1:
            raise UsageError("--install takes one folder", "quote a name that has spaces")
        print(install(path_to_write(rest[0] if rest else ".")), flush=True)
    else:
        debugger = find_cuda_gdb()
        command, environment = with_extension(debugger, words)
        # Python ignores these, which the debugger would pass on to the program.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        try:
            os.execve(debugger, command, environment)
        except OSError as error:
            raise CudainfoError(
                f"{debugger} does not start ({error.strerror})", "name another in CUDAINFO_GDB"
            ) from None
