"""The prompt_toolkit application. It lays out the panes and bars, and routes keys and the mouse to them."""

from __future__ import annotations

import asyncio
import base64
from collections.abc import Callable
from functools import partial
from typing import Any

from prompt_toolkit.application import Application
from prompt_toolkit.filters import Condition
from prompt_toolkit.input import Input
from prompt_toolkit.key_binding import KeyBindings, KeyPress, KeyPressEvent
from prompt_toolkit.keys import KEY_ALIASES, Keys
from prompt_toolkit.layout import AnyDimension, BufferControl, Dimension, FormattedTextControl, Layout
from prompt_toolkit.layout.containers import ConditionalContainer, Container, DynamicContainer, HSplit, VSplit, Window
from prompt_toolkit.lexers import PygmentsLexer
from prompt_toolkit.mouse_events import MouseEvent, MouseEventType
from prompt_toolkit.output import Output

from cudainfo.errors import CudainfoError
from cudainfo.report.cells import printable
from cudainfo.tui import bars
from cudainfo.tui.app_state import WIDE, AppState, DetailSize
from cudainfo.tui.widgets import theme
from cudainfo.tui.widgets.canvas import Canvas
from cudainfo.tui.widgets.pane import WHEEL_LINES
from cudainfo.tui.widgets.spans import Gesture, Line, clip, width_of, wrapped
from filter_lang.highlight import FilterLexer

_EDITOR_KEYS = ("enter", "escape", "c-c", "tab", "s-tab", "up", "down")
_NOT_KEYS = (Keys.Vt100MouseEvent, Keys.WindowsMouseEvent, Keys.CPRResponse, Keys.ScrollUp, Keys.ScrollDown)
_COMMON_NAMES = {KEY_ALIASES[name]: name for name in ("enter", "tab", "backspace")} | {"c-j": "enter"}
_SHARE_BESIDE, _SHARE_BELOW = 0.36, 0.46
_SMALL_HEIGHT = 25
_SECONDS_IDLE, _SECONDS_TO_SAVE = 0.03, 1.0


class _FilterControl(BufferControl):
    on_click: Callable[[], object]

    def mouse_handler(self, mouse_event: MouseEvent) -> Any:
        if mouse_event.event_type is MouseEventType.MOUSE_DOWN:
            self.on_click()
        return super().mouse_handler(mouse_event)


class Screen:
    def __init__(self, app: AppState, input: Input, output: Output, may_suspend: bool = False) -> None:
        self._app = app
        self._timers: dict[object, asyncio.TimerHandle] = {}
        self._held_keys: list[KeyPress] = []
        self._awaits_history = False
        control = _FilterControl(app.filter_bar.buffer, [app.filter_bar], lexer=PygmentsLexer(FilterLexer))
        control.on_click = self._edit_filter
        is_closed = Condition(lambda: not app.filter_bar.is_open)
        self._filter = Window(
            control, width=self._room_for_filter, height=Dimension(1, 3), dont_extend_height=True, wrap_lines=is_closed
        )
        self._prompt_input = Window(BufferControl(app.prompt.buffer), height=1)
        self._filter_label = _label(lambda: app.filter_bar.label, theme.TITLE, self._edit_filter)
        self.application: Application[None] = Application(
            Layout(self._layout(), self._filter_label),
            theme.SYNTAX,
            include_default_pygments_style=False,
            key_bindings=self._bindings(may_suspend),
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
        self._app.is_exiting, self._app.terminal_task = False, None
        try:
            # prompt_toolkit's own handler would print a traceback and wait for Enter.
            self.application.run(self._catch_failures, set_exception_handler=False, handle_sigint=False)
        finally:
            for timer in self._timers.values():
                timer.cancel()

    def end(self, status: int) -> None:
        """Exits from a signal handler. Raising there could interrupt the event loop and leave it hanging."""
        if self.application.loop is None:
            raise SystemExit(status)
        self.application.loop.call_soon_threadsafe(self._fail, SystemExit(status))

    def _fail(self, error: BaseException) -> None:
        if self.application.future and not self.application.future.done():
            self.application.exit(exception=error)

    def _exit_if_dump_overwritten(self) -> bool:
        if error := self._app.target.overwriting():
            self._fail(error)
        return error is not None

    def _catch_failures(self) -> None:
        def fail(_loop: object, context: dict[str, Any]) -> None:
            self._fail(context.get("exception") or RuntimeError(context["message"]))

        asyncio.get_running_loop().set_exception_handler(fail)

    def _room_for_filter(self) -> int:
        return max(0, self._app.width - len(self._app.filter_bar.label) - len(bars.counts(self._app)))

    def _layout(self) -> Container:
        """Widths are exact, because prompt_toolkit distributes spare room slowly, one cell at a time."""
        app, flexible = self._app, Dimension()

        def details_width() -> int:
            return int(app.width * _SHARE_BESIDE)

        def pane(width: AnyDimension = None) -> Canvas:
            return self._canvas(lambda w, h: app.pane.draw(w, h), lambda *turn: app.pane.wheel(*turn), width, flexible)

        def details(width: AnyDimension = None, height: AnyDimension = flexible) -> Canvas:
            draw = partial(app.details.draw, is_beside=width is not None)
            return self._canvas(draw, lambda direction, _: app.details.scroll(WHEEL_LINES * direction), width, height)

        alone, full = pane(), details()
        beside = VSplit([pane(lambda: app.width - details_width()), details(details_width)])
        below = HSplit([pane(), details(height=lambda: int(self.application.output.get_size().rows * _SHARE_BELOW))])

        def body() -> Container:
            size = DetailSize.CLOSED if app.dialog else app.detail_size
            split = beside if app.width >= WIDE else below
            return {DetailSize.CLOSED: alone, DetailSize.SPLIT: split, DetailSize.FULL: full}[size]

        prompt = VSplit([_label(lambda: _question(app.prompt.label, app.width), theme.TITLE), self._prompt_input])
        filtering = VSplit([self._filter_label, self._filter, _label(partial(bars.counts, app), "bold")])

        def has_header() -> bool:
            """On a small screen, one more line can double the map's resolution."""
            return app.pane is not app.gpu_map or self.application.output.get_size().rows > _SMALL_HEIGHT

        def feedback(width: int, _height: int) -> list[Line]:
            return app.filter_bar.feedback(width, len(app.filter_bar.label) - self._filter.horizontal_scroll)

        return HSplit(
            [
                ConditionalContainer(self._canvas(partial(bars.header, app)), Condition(has_header)),
                self._canvas(partial(bars.tabs, app)),
                ConditionalContainer(filtering, Condition(lambda: app.main is not app.summary and not app.dialog)),
                self._canvas(feedback),
                DynamicContainer(body),
                self._canvas(lambda w, _: bars.footer(app, w, self.application.output.get_size().rows)),
                ConditionalContainer(prompt, Condition(lambda: app.prompt.is_open)),
                self._canvas(partial(bars.key_bar, app)),
            ]
        )

    def _canvas(self, draw: Callable[[int, int], Any], on_wheel: Any = None, *size: AnyDimension) -> Canvas:
        def draw_or_explain(width: int, height: int) -> list[Line]:
            try:
                return [] if self._exit_if_dump_overwritten() else list(draw(width, height))
            except CudainfoError as error:
                return wrapped(str(error), width, theme.ERROR)[:2]

        return Canvas(draw_or_explain, self._on_mouse, on_wheel, *size)

    def _bindings(self, may_suspend: bool) -> KeyBindings:
        bindings, is_typing = KeyBindings(), Condition(lambda: self._app.editor is not None)
        for key in Keys:
            if key not in (*_NOT_KEYS, Keys.ControlL, Keys.Any):
                bindings.add(key, filter=~is_typing, eager=True)(self._on_key)
        # An eager Any would swallow mouse events too.
        bindings.add(Keys.Any, filter=~is_typing)(self._on_key)
        for name in (*_EDITOR_KEYS, "c-j"):
            bindings.add(name, filter=is_typing, eager=True)(self._on_key)
        bindings.add(Keys.Any, filter=Condition(lambda: self._awaits_history), eager=True)(self._on_key)
        bindings.add(Keys.ControlL)(lambda event: event.app.renderer.clear())
        # Typing bypasses _act but reads the dump for completions, so it needs its own check.
        is_overwritten = is_typing & Condition(self._exit_if_dump_overwritten)
        bindings.add(Keys.Any, filter=is_overwritten, eager=True)(lambda _event: None)
        if may_suspend:
            bindings.add(Keys.ControlZ, eager=True)(lambda event: event.app.suspend_to_background())
        return bindings

    def _on_key(self, event: KeyPressEvent) -> None:
        key = event.key_sequence[0].key
        name = key.value if isinstance(key, Keys) else key
        # Leaving waits for an export, which would be lost.
        is_exporting = (pending := self._app.browser.pending) and pending.is_export
        interrupts = name in ("escape", "c-c") or (name == "q" and not (self._held_keys or is_exporting))
        if self._awaits_history or (self._is_busy and not interrupts):
            self._held_keys += event.key_sequence
            return
        self._held_keys.clear()
        self._app.messages.clear()
        self._act(partial(self._app.press, _COMMON_NAMES.get(name, name)))

    @property
    def _is_busy(self) -> bool:
        """While rows are loading, keys are held, because they are meant for those rows."""
        return self._app.browser.pending is not None and self._app.editor is None

    def _continue_loading(self) -> None:
        self._app.browser.advance()
        self._replay_keys()

    def _on_history_loaded(self) -> None:
        self._awaits_history = False
        self._replay_keys()

    def _replay_keys(self) -> None:
        if self._held_keys and not self._is_busy:
            held, self._held_keys = self._held_keys, []
            self.application.key_processor.feed_multiple(held, first=True)
            self.application.key_processor.process_keys()

    def _on_mouse(self, gesture: Gesture | None, action: Callable[[], object]) -> Any:
        messages = self._app.messages
        if self._is_busy:
            return NotImplemented
        if gesture is not Gesture.HOVER:
            messages.clear()
            return self._act(action)
        before, messages.hover = messages.hover, ""
        self._act(action)
        return NotImplemented if messages.hover == before else None

    def _edit_filter(self) -> None:
        if not (self._app.editor or self._app.dialog or self._is_busy):
            self._act(self._app.filter_bar.open)

    def _act(self, action: Callable[[], object]) -> None:
        if self._exit_if_dump_overwritten():
            return
        app = self._app
        try:
            action()
        except CudainfoError as error:
            app.messages.warn(str(error).split("\n")[0])
        window = {app.filter_bar: self._filter, app.prompt: self._prompt_input, None: self._filter_label}[app.editor]
        if window is self._filter and not self.application.layout.has_focus(window):
            # The buffer loads its history in a task. Keys typed ahead, such as Up, are held until that has run.
            app.filter_bar.buffer.load_history_if_not_yet_loaded()
            self._awaits_history = True
            asyncio.get_running_loop().call_soon(self._on_history_loaded)
        self.application.layout.focus(window)
        if app.clipboard is not None:
            self._send_to_clipboard(app.clipboard)
            app.clipboard = None
        if app.is_exiting and not self.application.is_done:
            self.application.exit()

    def _send_to_clipboard(self, text: str) -> None:
        """By OSC 52, which reaches the user's own machine through ssh. Ctrl-Y pastes it within the view."""
        self.application.clipboard.set_text(text)
        self.application.output.write_raw(f"\x1b]52;c;{base64.b64encode(text.encode(errors='replace')).decode()}\a")

    def _before_render(self, _application: object) -> None:
        self._app.width = self.application.output.get_size().columns
        self._app.filter_bar.sync_with_page()

    def _after_render(self, _application: object) -> None:
        app = self._app
        if app.browser.pending:
            self._schedule(0, self._continue_loading)
        elif app.status_counts.is_pending:
            self._schedule(0, app.status_counts.advance)
        elif app.pane.has_work:
            self._schedule(0, app.pane.work)
        if app.details.pending:
            self._schedule(_SECONDS_IDLE, app.details.load_pending)
        if app.browser.view_state.has_changes:
            self._schedule(_SECONDS_TO_SAVE, app.browser.view_state.save)

    def _schedule(self, seconds: float, action: Callable[[], object]) -> None:
        """Each redraw restarts the timer. There is no worker thread, since gdb can be called from its own only."""

        def act() -> None:
            if not self.application.is_done:
                self._act(action)
                self.application.invalidate()

        if timer := self._timers.get(action):
            timer.cancel()
        self._timers[action] = asyncio.get_running_loop().call_later(seconds, act)


def _question(label: str, width: int) -> str:
    """A long one loses its middle, so that the answer keeps some room."""
    text, half = printable(f"{label}: "), (width - 10) // 2
    return text if width_of(text) <= 2 * half else clip(text, half)[:-1] + clip(text[::-1], half)[::-1]


def _label(text: Callable[[], str], style: str, on_click: Callable[[], object] | None = None) -> Window:
    def on_mouse(event: MouseEvent) -> Any:
        return on_click() if on_click and event.event_type is MouseEventType.MOUSE_DOWN else NotImplemented

    control = FormattedTextControl(lambda: [(style, text(), on_mouse)], focusable=True, show_cursor=False)
    return Window(control, width=lambda: width_of(text()), height=1)
