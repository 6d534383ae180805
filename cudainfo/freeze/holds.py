"""Which warps must not move."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from enum import Enum

from cudainfo.errors import UsageError
from cudainfo.model import WarpKey

NOTHING_RUNS = "Nothing runs in a dump, so there is nothing to freeze or resume; that takes a live program in cuda-gdb."


class Mode(Enum):
    NATIVE = "native"
    RESUME_ALL = "resume-all"
    RESUME_BLOCK = "resume-block"
    RESUME_WARP = "resume-warp"
    STEP_BLOCK = "step-block"
    STEP_WARP = "step-warp"


class Scope(Enum):
    ALL = "every thawed warp"
    BLOCK = "the focus block"
    WARP = "the focus warp"


_RUN_AND_STEP_SCOPES = {
    Mode.NATIVE: (Scope.ALL, Scope.WARP),
    Mode.RESUME_ALL: (Scope.ALL, Scope.ALL),
    Mode.RESUME_BLOCK: (Scope.BLOCK, Scope.BLOCK),
    Mode.RESUME_WARP: (Scope.WARP, Scope.WARP),
    Mode.STEP_BLOCK: (Scope.ALL, Scope.BLOCK),
    Mode.STEP_WARP: (Scope.ALL, Scope.WARP),
}


def scope_of(mode: Mode, is_step: bool) -> Scope:
    return _RUN_AND_STEP_SCOPES[mode][is_step]


class Holds:
    """The frozen set and the mode, which never change each other."""

    def __init__(self) -> None:
        self.frozen: set[WarpKey] = set()
        self.mode = Mode.NATIVE

    def set_frozen(self, keys: Iterable[WarpKey], is_frozen: bool) -> list[WarpKey]:
        """Returns the warps whose state it changed."""
        changed = [key for key in keys if (key in self.frozen) != is_frozen]
        (self.frozen.update if is_frozen else self.frozen.difference_update)(changed)
        return changed

    def leave_to_debugger(self, is_step: bool) -> bool:
        """Whether cuda-gdb's own command moves just what should move."""
        if self.frozen:
            return False
        return self.mode is Mode.NATIVE or (not is_step and scope_of(self.mode, is_step) is Scope.ALL)

    def moved_by(self, is_step: bool, focus: WarpKey | None) -> Callable[[WarpKey], bool]:
        """The warps that a command applies to."""
        scope = scope_of(self.mode, is_step)
        if scope is Scope.ALL:
            return lambda key: key not in self.frozen
        if focus is None:
            raise UsageError(
                f"Mode {self.mode.value} moves only {scope.value}, but the focus is on a host thread",
                "pick a warp with `cudainfo focus`, or let go with `cudainfo freeze-mode native`",
            )
        if scope is Scope.BLOCK:
            return lambda key: key.block_key == focus.block_key and key not in self.frozen
        return lambda key: key == focus and key not in self.frozen

    def permitted(self, is_step: bool, focus: WarpKey | None) -> Callable[[WarpKey], bool]:
        """The warps that may move at all. As in cuda-gdb, a native step brings siblings up to a barrier."""
        return self.moved_by(is_step and self.mode is not Mode.NATIVE, focus)
