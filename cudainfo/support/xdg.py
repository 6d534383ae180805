"""Where a user's settings, state and caches are kept."""

from __future__ import annotations

import os
from pathlib import Path


def xdg_path(variable: str, default: str, name: str) -> Path:
    stated = os.environ.get(variable, "")
    return Path(stated if os.path.isabs(stated) else os.path.expanduser(default), "cudainfo", name)
