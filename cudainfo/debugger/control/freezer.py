"""What is held in each debugged program, and the run commands that respect it."""

from __future__ import annotations

from collections.abc import Callable, Set
from functools import partial
from typing import Any

import gdb

from cudainfo.debugger import capabilities
from cudainfo.debugger.control import locations
from cudainfo.debugger.control.held_run import BarrierHistory, HeldRun, fast_path
from cudainfo.debugger.hooks import guards
from cudainfo.debugger.hooks.external_resume import ExternalResumeWatcher
from cudainfo.debugger.hooks.scripts import Asked, Scripts, verb_named
from cudainfo.debugger.output import notify
from cudainfo.debugger.state.stops import Stops
from cudainfo.errors import SourceError, UsageError
from cudainfo.freeze.holds import NOTHING_RUNS, Holds
from cudainfo.freeze.verbs import VERBS, Verb, is_step
from cudainfo.model import Unavailable, WarpKey
from cudainfo.support.phrases import counted

_LET_GO = "let go first with `cudainfo thaw --all` and `cudainfo freeze-mode native`"


class Freezer:
    def __init__(self, stops: Stops, on_command: Callable[[str], None]) -> None:
        self._stops = stops
        self._on_command = on_command
        self._holds: dict[int, Holds] = {}
        """By inferior."""
        self.history = BarrierHistory()
        self.external_resumes = ExternalResumeWatcher(stops, self._current)
        self._is_guarding = False
        self._scripts = Scripts()
        self._is_passing = False
        gdb.events.exited.connect(self._let_go)
        gdb.events.cont.connect(self._on_resume)

    def _let_go(self, event: Any) -> None:
        self._holds.pop(event.inferior.num, None)
        self.history = BarrierHistory()

    def _on_resume(self, _event: object) -> None:
        self._is_passing = False
        if not self._stops.is_moving:
            self.history = BarrierHistory()

    def _current(self) -> Holds:
        return self._holds.get(gdb.selected_inferior().num) or Holds()

    @property
    def frozen(self) -> Set[WarpKey]:
        return self._current().frozen

    def holds(self) -> Holds:
        capabilities.require(*capabilities.FOR_FREEZING)
        inferior = gdb.selected_inferior()
        if inferior.connection is not None and "core" in inferior.connection.type:
            raise SourceError(NOTHING_RUNS)
        if not inferior.threads():
            remedy = "run or attach to one first"
            raise SourceError("No program is running, and nothing stays held between runs", remedy)
        return self._holds.setdefault(inferior.num, Holds())

    def holds_changed(self) -> None:
        self.external_resumes.note_positions()
        if self._current().leave_to_debugger(is_step=True):
            return
        guards.guards().add({f"hook-{name}": partial(self._on_command, name) for name in guards.GUARDED})
        if self._is_guarding:
            return
        self._is_guarding = True
        notify(
            "cuda-gdb's run commands now leave held warps alone. An IDE's buttons and calls of host functions "
            "cannot be guarded, and move every warp."
        )
        if isinstance(missing := fast_path(), Unavailable):
            notify(f"Warps will be stepped, at some 20 instructions a second, because {missing.reason}.")

    def _is_held(self, as_step: bool) -> bool:
        holds = self._current()
        if holds.leave_to_debugger(as_step):
            return False
        if holds.frozen:
            return True
        start = self._stops.snapshot()
        # A mode holds nothing on an empty GPU, and has no say in a step of the host.
        return bool(start.warps) and not (as_step and start.focus is None and holds.leave_to_debugger(is_step=False))

    def guard(self, command: str) -> None:
        """Returns if gdb's own command may go ahead."""
        verb = VERBS.get(command)
        if self._is_passing:
            return
        # Without its arguments, `until` may be either.
        if not self._is_held(verb is not None and is_step(verb, has_location=False)):
            return
        if verb is None:
            raise UsageError(f"`{command}` would move held warps", _LET_GO)
        if verb in (Verb.UNTIL, Verb.ADVANCE):
            raise UsageError(f"`{command}` would move held warps", f"use `cudainfo {command}`, with the same argument")
        self._scripts.end_if_running(verb, "")
        argument = guards.guards().typed_argument(lambda name: verb_named(name) is verb)
        self._scripts.hooked = verb
        try:
            held = self.resume(verb, argument or "")
            if asked := self._scripts.run(guards.user_lines(f"hookpost-{command}")):
                self.resume(*asked)
        finally:
            self._scripts.hooked = None
        ran = (
            f"Ran as `cudainfo {f'{command} {argument}' if argument else command}`, with {counted(held, 'warp')} held."
        )
        if argument is None and is_step(verb, has_location=False):
            ran += f" Any count is lost unless it is typed at the prompt; in a script, write `cudainfo {command} 3`."
        # Only an error keeps gdb from running its own command next.
        raise UsageError(f"[{ran}]")

    def resume(self, verb: Verb, argument: str) -> int:
        """Returns how many warps were held."""
        self._scripts.end_if_running(verb, argument)
        self.holds()
        asked: Asked | None = verb, argument
        held, is_for_hook = 0, False
        while asked:
            verb, argument = asked
            if not self._is_held(is_step(verb, bool(argument))):
                self._leave_to_debugger(f"{verb.value} {argument}")
                break
            held, commands = self._repeat(verb, argument)
            self._stops.focus.restore()
            gdb.execute("display")
            asked = None if is_for_hook else self._scripts.run(guards.user_lines("hook-stop"))
            is_for_hook = asked is not None
            asked = asked or self._scripts.run(commands)
        return held

    def _leave_to_debugger(self, command: str) -> None:
        self._stops.focus.restore()
        try:
            # Until the program resumes, and so not for the commands of its breakpoints.
            self._is_passing = True
            gdb.execute(command, from_tty=True)
        except gdb.error as error:
            raise SourceError(str(error)) from None
        finally:
            self._is_passing = False

    def _repeat(self, verb: Verb, argument: str) -> tuple[int, list[str]]:
        """Returns how many warps were held, and the commands of the breakpoints that were hit."""
        for _ in range(locations.repeats(verb, argument)):
            start = self._stops.snapshot()
            # This refuses a program that is running, before its frames are asked for.
            start.source.warps()
            self._stops.focus.restore()
            request = locations.request_for(verb, argument, start)
            try:
                held_run = HeldRun(self._stops, self._current(), request, self.history)
                outcome, commands = held_run.carry_out()
            finally:
                self.external_resumes.note_positions()
            if not outcome.has_arrived:
                break
        return len(held_run.run.held), commands
