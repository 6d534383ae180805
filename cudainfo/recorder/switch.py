"""The `cudainfo record on|off` switch, stored in the user's settings."""

from __future__ import annotations

import json

from cudainfo.support import files
from cudainfo.support.versioned_files import VersionedFile


def _file() -> VersionedFile:
    path = files.user_path(files.SETTINGS, "settings.json")
    return VersionedFile(path, lambda text: json.loads(text.strip() or "{}"), _as_text, "record")


def _as_text(document: object) -> str:
    return json.dumps(document, indent=2) + "\n"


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
