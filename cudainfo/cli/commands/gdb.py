"""`cudainfo gdb`: starts cuda-gdb with the extension, or hands out the loader."""

from __future__ import annotations

import os
import re
import signal
from collections.abc import Sequence

from cudainfo.errors import CudainfoError, SourceError, UsageError
from cudainfo.support.extension import find_cuda_gdb, install, loader_path, restoring, with_extension
from cudainfo.support.files import path_to_write

_CORE_OPTION = re.compile(r"--?(?:c|cor|core)(?:=(.*))?", re.DOTALL)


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
        command, environment = with_extension(debugger, [*restoring("LC_CTYPE"), *_opening_dump(list(words))])
        # Python ignores these, which the debugger would pass on to the program.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        try:
            os.execve(debugger, command, environment)
        except OSError as error:
            raise CudainfoError(
                f"{debugger} does not start ({error.strerror})", "name another in CUDAINFO_GDB"
            ) from None


def _opening_dump(words: list[str]) -> list[str]:
    """gdb takes a core file on its command line for the host's, so a GPU dump becomes a `target cudacore`."""
    for at, word in enumerate(words):
        if word in ("--args", "-args"):
            break
        path, end = word, at + 1
        if option := _CORE_OPTION.fullmatch(word):
            path, end = (option[1], end) if option[1] else ("".join(words[end : end + 1]), end + 1)
        elif not os.path.isfile(word):
            continue
        # Starting on a live program does not pay for these imports.
        from cudainfo.cli.dump_operand import DUMP_NAME, has_dump_contents

        path = os.path.expanduser(path)
        if has_dump_contents(path) or (option and DUMP_NAME.search(path)):
            return ["-ex", f"target cudacore {_plain_file(path)}", *words[:at], *words[end:]]
    return words


def _plain_file(dump: str) -> str:
    """cuda-gdb reads no compressed dump, so that is unpacked, with its record and memory beside it."""
    from cudainfo.dump.files import map_file
    from cudainfo.recorder.finding import SUFFIX as RECORD_SUFFIX
    from cudainfo.support.beside import KEPT_SUFFIX, found_beside, name_beside

    with map_file(dump) as contents:
        with open(dump, "rb") as file:
            if file.read(4) == contents[:4]:
                return os.path.abspath(dump)
        try:
            copy = os.path.join(_folder_until_exit(), "gpu.nvcudmp")
            with open(copy, "wb") as file:
                file.write(contents)
            for suffix in (RECORD_SUFFIX, KEPT_SUFFIX):
                if beside := found_beside(dump, suffix):
                    os.symlink(os.path.abspath(beside), name_beside(copy, suffix))
        except OSError as error:
            raise SourceError(
                f"{dump} cannot be unpacked ({error.strerror})", "name a folder with room in TMPDIR"
            ) from None
    return copy


def _folder_until_exit() -> str:
    """This process becomes cuda-gdb. So another removes the folder, once a pipe from this one closes."""
    import subprocess
    import tempfile

    folder, (reading, writing) = tempfile.mkdtemp(prefix="cudainfo-"), os.pipe()
    command, nowhere = ["/bin/sh", "-c", 'exec 3<&0; (read _ <&3; rm -rf "$0") &', folder], subprocess.DEVNULL
    subprocess.run(command, stdin=reading, stdout=nowhere, stderr=nowhere, start_new_session=True)
    os.close(reading)
    os.set_inheritable(writing, True)
    return folder
