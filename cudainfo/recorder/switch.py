"""The `cudainfo record on|off` switch, stored in the user's settings."""

from __future__ import annotations

from cudainfo.support import files
from cudainfo.support.versioned_files import VersionedFile


def _file() -> VersionedFile:
    return VersionedFile(files.user_path(files.SETTINGS, "settings.json"), "record")


def is_on() -> bool:
    """Raises SettingsError."""
    file = _file()
    chosen = file.read().get("record", {}).get("on", True)
    if not isinstance(chosen, bool):
        raise file.damaged('"on" is neither true nor false')
    return chosen


def turn(on: bool) -> None:
    with _file().editing() as document:
        document.setdefault("record", {})["on"] = on
