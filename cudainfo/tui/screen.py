"""The prompt_toolkit application: lays the parts out, and hands them keys and the mouse."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from prompt_toolkit.application import Application
from prompt_toolkit.filters import Condition
from prompt_toolkit.input import Input
from prompt_toolkit.key_binding import KeyBindings, KeyPress, KeyPressEvent
from prompt_toolkit.keys import KEY_ALIASES, Keys
from prompt_toolkit.layout import (
    BufferControl,
    ConditionalContainer,
    Container,
    Dimension,
    DynamicContainer,
    FormattedTextControl,
    HSplit,
    Layout,
    VSplit,
    Window,
)
from prompt_toolkit.lexers import PygmentsLexer
from prompt_toolkit.mouse_events import MouseEvent, MouseEventType
from prompt_toolkit.output import Output

from cudainfo.errors import CudainfoError
from cudainfo.report.cells import printable
from cudainfo.tui import bars, theme
from cudainfo.tui.canvas import Canvas
from cudainfo.tui.desk import WIDE, Desk, DetailSize
from cudainfo.tui.spans import Gesture, Line, width_of, wrapped
from filter_lang.highlight import FilterLexer

_LABEL = " Filter: "
_EDITOR_KEYS = ("enter", "escape", "c-c", "tab", "s-tab", "up", "down")
_NOT_KEYS = (Keys.Vt100MouseEvent, Keys.WindowsMouseEvent, Keys.CPRResponse, Keys.ScrollUp, Keys.ScrollDown)
_COMMON_NAMES = {KEY_ALIASES[name]: name for name in ("enter", "tab", "backspace")} | {"c-j": "enter"}
_SHARE_BESIDE, _SHARE_BELOW = 0.36, 0.46
_SECONDS_IDLE, _SECONDS_TO_SAVE = 0.03, 1.0


class _FilterControl(BufferControl):
    on_click: Callable[[], object]

    def mouse_handler(self, mouse_event: MouseEvent) -> Any:
        if mouse_event.event_type is MouseEventType.MOUSE_DOWN:
            self.on_click()
        return super().mouse_handler(mouse_event)


class Screen:
    def __init__(self, desk: Desk, input: Input, output: Output, may_suspend: bool = False) -> None:
        self._desk = desk
        self._may_suspend = may_suspend
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._held_keys: list[KeyPress] = []
        control = _FilterControl(desk.filter_bar.buffer, [desk.filter_bar], lexer=PygmentsLexer(FilterLexer))
        control.on_click = self._edit_filter
        is_at_rest = Condition(lambda: not desk.filter_bar.is_open)
        self._filter = Window(
            control, width=self._room_for_filter, height=Dimension(1, 3), dont_extend_height=True, wrap_lines=is_at_rest
        )
        self._answer = Window(BufferControl(desk.question.buffer), height=1)
        self._idle = _label(lambda: _LABEL, theme.TITLE, self._edit_filter)
        self.application: Application[None] = Application(
            Layout(self._layout(), self._idle),
            theme.SYNTAX,
            include_default_pygments_style=False,
            key_bindings=self._bindings(),
            full_screen=True,
            mouse_support=True,
            max_render_postpone_time=0.005,
            before_render=self._before_render,
            after_render=self._after_render,
            input=input,
            output=output,
        )
        self.application.ttimeoutlen = 0.05

    def run(self) -> None:
        """Until the user leaves."""
        self._desk.is_leaving, self._desk.verb = False, None
        try:
            # prompt_toolkit's own handler would print a traceback and wait for Enter.
            self.application.run(self._catch_failures, set_exception_handler=False, handle_sigint=False)
        finally:
            for timer in self._timers.values():
                timer.cancel()

    def end(self, status: int) -> None:
        """For a signal handler. An exception from there can strike inside the event loop, which then never ends."""
        if self.application.loop is None:
            raise SystemExit(status)
        self.application.loop.call_soon_threadsafe(self._fail, SystemExit(status))

    def _fail(self, error: BaseException) -> None:
        if self.application.future and not self.application.future.done():
            self.application.exit(exception=error)

    def _has_lost_dump(self) -> bool:
        """And if so, ends the view."""
        if error := self._desk.subject.overwriting():
            self._fail(error)
        return error is not None

    def _catch_failures(self) -> None:
        def fail(_loop: object, context: dict[str, Any]) -> None:
            self._fail(context.get("exception") or RuntimeError(context["message"]))

        asyncio.get_running_loop().set_exception_handler(fail)

    def _room_for_filter(self) -> Dimension:
        return Dimension.exact(max(0, self._desk.width - len(_LABEL) - len(bars.counts(self._desk))))

    def _layout(self) -> Container:
        """Widths are exact, since prompt_toolkit hands out spare room one cell at a time."""
        desk = self._desk

        def width_of_details() -> int:
            return int(desk.width * _SHARE_BESIDE)

        def height_of_details() -> Dimension:
            return Dimension.exact(int(self.application.output.get_size().rows * _SHARE_BELOW))

        def pane(width: Callable[[], Dimension] = Dimension) -> Canvas:
            def wheel(direction: int, is_sideways: bool) -> None:
                desk.pane.wheel(direction, is_sideways)

            return self._canvas(lambda *size: desk.pane.draw(*size), wheel, width=width, height=Dimension)

        def details(is_beside: bool, **size: Callable[[], Dimension]) -> Canvas:
            draw = partial(desk.details.draw, is_beside=is_beside)
            return self._canvas(draw, lambda direction, _: desk.details.scroll(3 * direction), **size)

        alone, full = pane(), details(False, height=Dimension)
        left = pane(lambda: Dimension.exact(desk.width - width_of_details()))
        beside = VSplit([left, details(True, width=lambda: Dimension.exact(width_of_details()), height=Dimension)])
        below = HSplit([pane(), details(False, height=height_of_details)])

        def body() -> Container:
            size = DetailSize.CLOSED if desk.dialog else desk.detail_size
            split = beside if desk.width >= WIDE else below
            return {DetailSize.CLOSED: alone, DetailSize.SPLIT: split, DetailSize.FULL: full}[size]

        question = VSplit([_label(lambda: printable(f"{desk.question.label}: "), theme.TITLE), self._answer])
        return HSplit(
            [
                self._canvas(partial(bars.tabs, desk)),
                VSplit([self._idle, self._filter, _label(partial(bars.counts, desk), "bold")]),
                self._canvas(lambda w, _: desk.filter_bar.advice(w, len(_LABEL) - self._filter.horizontal_scroll)),
                DynamicContainer(body),
                self._canvas(lambda w, _: bars.footer(desk, w, self.application.output.get_size().rows)),
                ConditionalContainer(question, Condition(lambda: desk.question.is_open)),
                self._canvas(partial(bars.key_bar, desk)),
            ]
        )

    def _canvas(self, draw: Callable[[int, int], Any], on_wheel: Any = None, **size: Any) -> Canvas:
        def draw_or_explain(width: int, height: int) -> list[Line]:
            try:
                return [] if self._has_lost_dump() else list(draw(width, height))
            except CudainfoError as error:
                return wrapped(str(error), width, theme.ERROR)[:2]

        return Canvas(draw_or_explain, self._on_mouse, on_wheel, **size)

    def _bindings(self) -> KeyBindings:
        bindings, is_typing = KeyBindings(), Condition(lambda: self._desk.editor is not None)
        for key in Keys:
            if key not in (*_NOT_KEYS, Keys.ControlL):
                bindings.add(key, filter=~is_typing, eager=True)(self._on_key)
        # An eager Any would swallow mouse events too.
        bindings.remove(Keys.Any)
        bindings.add(Keys.Any, filter=~is_typing)(self._on_key)
        for name in (*_EDITOR_KEYS, "c-j"):
            bindings.add(name, filter=is_typing, eager=True)(self._on_key)
        bindings.add(Keys.ControlL)(lambda event: event.app.renderer.clear())
        # Typing does not pass through _act, and completes values from the dump.
        bindings.add(Keys.Any, filter=is_typing & Condition(self._has_lost_dump), eager=True)(lambda _event: None)
        if self._may_suspend:
            bindings.add(Keys.ControlZ, eager=True)(lambda event: event.app.suspend_to_background())
        return bindings

    def _on_key(self, event: KeyPressEvent) -> None:
        key = event.key_sequence[0].key
        name = key.value if isinstance(key, Keys) else key
        if self._is_busy and name not in ("escape", "c-c") and (name != "q" or self._held_keys):
            self._held_keys += event.key_sequence
            return
        self._held_keys.clear()
        self._desk.messages.clear()
        self._act(partial(self._desk.press, _COMMON_NAMES.get(name, name)))

    @property
    def _is_busy(self) -> bool:
        """Keys are then meant for the rows that are coming, and wait for them."""
        return self._desk.browser.work is not None and self._desk.editor is None

    def _work(self) -> None:
        self._desk.browser.advance()
        if self._held_keys and not self._is_busy:
            held, self._held_keys = self._held_keys, []
            self.application.key_processor.feed_multiple(held, first=True)
            self.application.key_processor.process_keys()

    def _on_mouse(self, gesture: Gesture | None, action: Callable[[], object]) -> Any:
        messages = self._desk.messages
        if self._is_busy:
            return NotImplemented
        if gesture is not Gesture.HOVER:
            messages.clear()
            return self._act(action)
        before, messages.hover = messages.hover, ""
        self._act(action)
        return NotImplemented if messages.hover == before else None

    def _edit_filter(self) -> None:
        if not (self._desk.editor or self._desk.dialog or self._is_busy):
            self._act(self._desk.filter_bar.open)

    def _act(self, action: Callable[[], object]) -> None:
        if self._has_lost_dump():
            return
        desk = self._desk
        try:
            action()
        except CudainfoError as error:
            desk.messages.warn(str(error).split("\n")[0])
        editor = desk.editor
        self.application.layout.focus(
            self._idle if editor is None else self._answer if editor is desk.question else self._filter
        )
        if desk.is_leaving and not self.application.is_done:
            self.application.exit()

    def _before_render(self, _app: object) -> None:
        self._desk.width = self.application.output.get_size().columns
        self._desk.filter_bar.follow_page()

    def _after_render(self, _app: object) -> None:
        desk = self._desk
        if desk.browser.work:
            self._later("work", 0, self._work)
        if desk.details.wanted:
            self._later("details", _SECONDS_IDLE, desk.details.catch_up)
        if desk.browser.memory.has_changes:
            self._later("save", _SECONDS_TO_SAVE, desk.browser.memory.save)

    def _later(self, name: str, seconds: float, action: Callable[[], object]) -> None:
        """Each drawing puts it off again. A thread would not do, since gdb must be called from its own."""

        def act() -> None:
            if not self.application.is_done:
                self._act(action)
                self.application.invalidate()

        if timer := self._timers.get(name):
            timer.cancel()
        self._timers[name] = asyncio.get_running_loop().call_later(seconds, act)


def _label(text: Callable[[], str], style: str, on_click: Callable[[], object] | None = None) -> Window:
    def on_mouse(event: MouseEvent) -> Any:
        return on_click() if on_click and event.event_type is MouseEventType.MOUSE_DOWN else NotImplemented

    control = FormattedTextControl(lambda: [(style, text(), on_mouse)], focusable=True, show_cursor=False)
    return Window(control, width=lambda: Dimension.exact(width_of(text())), height=1)
