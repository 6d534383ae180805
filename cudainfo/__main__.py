"""Starts the program. Nothing is imported until the working folder, closed streams and Ctrl-C are taken care of."""

import os
import sys

_INTERRUPTED = 130


def main() -> int:
    try:
        _fill_closed_streams()
        from cudainfo.cli import shell
        from cudainfo.support.ending import ending_cleanly

        return ending_cleanly(shell.main)
    except KeyboardInterrupt:
        return _INTERRUPTED
    finally:
        _drop_unsent_notices()


def _fill_closed_streams() -> None:
    """As after `>&-`. The next file to be opened would otherwise take the stream's number."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115


def _drop_unsent_notices() -> None:
    """Or the interpreter fails on them as it exits, and changes the status."""
    try:
        sys.stderr.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


if __name__ == "__main__":
    # `python -m` puts the working folder first, where any file that came with a dump could pass for a module.
    _root = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    if sys.path[0] != _root and os.path.isdir(sys.path[0]) and os.path.samefile(sys.path[0], os.curdir):
        del sys.path[0]
    sys.exit(main())
