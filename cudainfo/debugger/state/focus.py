"""Moves cuda-gdb's focus: permanently when the user asks, and temporarily to read another lane."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import gdb

from cudainfo.debugger import capabilities
from cudainfo.errors import SourceError
from cudainfo.model import Focus

# Without these, cuda-gdb's own commands do the same more slowly.
_FOR_READING = (
    "cuda.get_focus_physical",
    *(f"cuda.CoordsPhysical.{part}_id" for part in ("device", "sm", "warp", "lane")),
)
_FOR_SWITCHING = ("cuda.set_focus_physical", "cuda.lane", "cuda.Lane.physical")


class _Selection(NamedTuple):
    focus: Focus | None
    frame_level: int | None
    function: str | None = None
    """The selected frame's function; None for the innermost frame and for host frames."""


class FocusKeeper:
    def __init__(self) -> None:
        self._saved: _Selection | None = None

    def focus(self) -> Focus | None:
        if any(map(capabilities.lacks, _FOR_READING)):
            return _focus_by_command()
        place = gdb.cuda.get_focus_physical()
        return None if place is None else Focus(place.device_id, place.sm_id, place.warp_id, place.lane_id)

    def users_focus(self) -> Focus | None:
        """Reading another lane may have moved cuda-gdb's own away from it."""
        return self._saved.focus if self._saved else self.focus()

    def save(self) -> None:
        """Call before anything that may disturb the focus or the selected frame; `restore` undoes it."""
        if self._saved is None:
            focus, function = self.focus(), None
            try:
                level = gdb.selected_frame().level()
                function = gdb.selected_frame().name() if level and focus else None
            except gdb.error:
                level = None
            self._saved = _Selection(focus, level, function)

    def forget(self) -> None:
        """Drops the saved selection, which is stale once the warps have moved."""
        self._saved = None

    def selected_caller(self) -> tuple[int, str] | None:
        """Returns the level and the function of the frame that the user selected with `up`, if any."""
        self.save()
        saved = self._saved
        return (saved.frame_level, saved.function) if saved and saved.frame_level and saved.function else None

    def leave_gpu(self) -> None:
        # Only the command, not InferiorThread.switch, takes the focus off the GPU.
        if self.focus() is not None and (thread := gdb.selected_thread()) is not None:
            quietly(f"thread {thread.inferior.num}.{thread.num}")

    def visit(self, focus: Focus) -> Any:
        """Switches to the lane until `restore`, and returns its innermost frame."""
        self.save()
        self._switch(focus)
        return gdb.newest_frame()

    def set_focus(self, focus: Focus) -> None:
        try:
            self.visit(focus)
        except gdb.error as error:
            raise SourceError(f"cuda-gdb refused that thread ({error}), so the focus is unchanged.") from None
        # This also points `list` at the new place, and tells an IDE.
        quietly("frame 0")
        self._saved = _Selection(focus, 0)

    def restore(self) -> None:
        saved, self._saved = self._saved, None
        if saved is None:
            return
        if saved.focus is not None:
            self._switch(saved.focus)
        else:
            self.leave_gpu()
        if saved.frame_level is not None:
            frame = gdb.newest_frame()
            for _ in range(saved.frame_level):
                frame = frame.older() or frame
            frame.select()

    def _switch(self, focus: Focus) -> None:
        if self.focus() == focus:
            return
        if any(map(capabilities.lacks, _FOR_SWITCHING)):
            quietly("cuda device {} sm {} warp {} lane {}".format(*focus))
        else:
            gdb.cuda.set_focus_physical(gdb.cuda.lane(*focus).physical())
        # cuda-gdb silently picks another lane if it cannot switch to the requested one.
        if self.focus() != focus:
            raise SourceError("cuda-gdb would not switch to that thread, so the focus is unchanged.")


def _focus_by_command() -> Focus | None:
    try:
        output = gdb.execute("cuda device sm warp lane", to_string=True)
    except gdb.error:
        return None
    match = re.search(r"device (\d+), sm (\d+), warp (\d+), lane (\d+)", output)
    return Focus(*map(int, match.groups())) if match else None


def quietly(command: str) -> None:
    gdb.execute(f"with suppress-cli-notifications on -- {command}", to_string=True)
