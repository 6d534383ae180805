"""Paths that messages call by another name, such as that of an archive's member in a temporary folder."""

from collections.abc import Callable


class _ShownPath(str):
    shown: str

    def __str__(self) -> str:
        return self.shown


def shown_as(path: str, name: str) -> str:
    """Returns a path that opens the same file, and that `str` and f-strings turn into `name`."""
    if name == path:
        return name
    made = _ShownPath(path[:])
    made.shown = name
    return made


def derived(path: str, change: Callable[[str], str]) -> str:
    """Applies a change to both a path and the name that it is shown by."""
    return shown_as(change(path), change(path.shown)) if isinstance(path, _ShownPath) else change(path)
