"""Errors meant for the user. Each message is one sentence with the cause and the remedy."""


class CudainfoError(Exception):
    exit_status = 1


class SourceError(CudainfoError):
    """The dump or the debugged program cannot give what was asked for."""


class UsageError(CudainfoError):
    """The command or its filter is wrong."""

    exit_status = 2
