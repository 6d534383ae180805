"""Detects resumes that bypass the hooks, such as an IDE's, and reports which frozen warps they moved."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import gdb

from cudainfo.debugger.output import warn
from cudainfo.debugger.state.stops import Stops
from cudainfo.errors import CudainfoError
from cudainfo.freeze.holds import Holds
from cudainfo.freeze.run import moved_or_exited, positions
from cudainfo.model import WarpKey
from cudainfo.report.freezing import describe_moved

_CAUSE = "in a run that cudainfo could not guard"


class ExternalResumeWatcher:
    def __init__(self, stops: Stops, holds: Callable[[], Holds]) -> None:
        self._stops = stops
        self._holds = holds
        self._frozen_at: dict[WarpKey, object] = {}
        self._is_resumed = False
        gdb.events.cont.connect(self._on_resume)
        gdb.events.stop.connect(self.check)
        gdb.events.exited.connect(self._on_exit)

    def note_positions(self) -> None:
        """Saves the frozen warps' positions, and removes exited warps from the frozen set."""
        frozen = self._holds().frozen
        self._frozen_at = positions(w for w in self._stops.snapshot().warps if w.key in frozen) if frozen else {}
        frozen.intersection_update(self._frozen_at)

    def _on_resume(self, _event: object) -> None:
        if self._holds().frozen and not (self._stops.is_moving or self._is_resumed):
            self._is_resumed = True
            warn("the program is being resumed in a way that cudainfo cannot guard; frozen warps may move.")

    def check(self, _event: object = None) -> None:
        """Runs at each stop and before each command, since a host function call ends without a stop event."""
        if not self._is_resumed or any(thread.is_running() for thread in gdb.selected_inferior().threads()):
            return
        self._is_resumed = False
        try:
            if moved := moved_or_exited(self._frozen_at, self._stops.snapshot()):
                warn(describe_moved(moved, _CAUSE))
            self.note_positions()
        except (CudainfoError, gdb.error) as error:
            warn(f"whether frozen warps have moved is unknown ({error}).")
        finally:
            self._stops.focus.restore()

    def _on_exit(self, event: Any) -> None:
        if self._is_resumed and self._frozen_at and hasattr(event, "exit_code"):
            warn(describe_moved(list(self._frozen_at), _CAUSE))
        self._is_resumed, self._frozen_at = False, {}
