"""Drives a program in tmux, and reads its screen."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time

import psutil
from support import LOADER, ROOT, cuda_gdb, missing

from cudainfo.capture.dumping import is_alive

PROMPT = "(cuda-gdb)"
_SGR = re.compile(r"\x1b\[([\d;:]*)m")


class Terminal:
    def __init__(self, command, size=(80, 24), env=None, cwd=ROOT):
        self._folder = tempfile.mkdtemp()
        self._tmux = [shutil.which("tmux") or missing("tmux"), "-u", "-S", f"{self._folder}/s", "-f", "/dev/null"]
        settings = {"LC_ALL": "C.UTF-8", "TERM": "screen-256color", "PYTHONPATH": ROOT, **(env or {})}
        words = ["env", "-u", "NO_COLOR", *(f"{name}={value}" for name, value in settings.items()), *command]
        line = f"trap : INT; {shlex.join(map(str, words))}; echo ended with $?; sleep 600"
        self._run("new-session", "-d", "-x", size[0], "-y", size[1], "-c", cwd, line, ";", "set", "-g", "status", "off")
        self.resize(*size)

    def _run(self, *words):
        env = {name: value for name, value in os.environ.items() if name != "TMUX"}
        command = [*self._tmux, *map(str, words)]
        return subprocess.run(command, capture_output=True, text=True, check=True, env=env).stdout

    def __enter__(self):
        return self

    def __exit__(self, *_):
        # A view saves its state as it is hung up, which must not come after the test has gone on.
        started = psutil.Process(int(self.state("pane_pid"))).children(recursive=True)
        self._run("kill-server")
        give_up = time.monotonic() + 10
        while any(map(is_alive, started)) and time.monotonic() < give_up:
            time.sleep(0.01)
        shutil.rmtree(self._folder)

    def resize(self, width, height):
        self._run("resize-window", "-x", width, "-y", height)
        # tmux puts a change off that follows another closely.
        device = os.open(self.state("pane_tty"), os.O_RDONLY | os.O_NOCTTY)
        while os.get_terminal_size(device) != (width, height):
            time.sleep(0.02)
        os.close(device)

    def state(self, name):
        return self._run("display", "-p", f"#{{{name}}}").strip()

    def clipboard(self, press):
        """Presses a key, and returns what it put on the terminal's clipboard."""
        self._run("set", "-s", "set-clipboard", "on", ";", "set-buffer", "nothing")
        self.press(press).sees("clipboard")
        deadline = time.monotonic() + 20
        while (text := self._run("show-buffer")) == "nothing":
            assert time.monotonic() < deadline, self.screen()
        return text

    def copy_output_to(self, path):
        self._run("pipe-pane", f"cat > {shlex.quote(str(path))}")

    def wipe(self):
        self._run("send-keys", "-R")
        return self

    def press(self, *keys):
        """As tmux names them."""
        for key in keys:
            self._run("send-keys", "--", key)
            # Else it and the next key would pass for one with Alt.
            time.sleep(0.2 * (key == "Escape"))
        return self

    def type(self, text):
        self._run("send-keys", "-l", "--", text)
        return self

    def enter(self, text):
        return self.type(text).press("Enter")

    def filter(self, text):
        return self.press("/", "C-u").enter(text)

    def screen(self, with_colours=False):
        return self._run("capture-pane", "-p", *["-e", "-N"] * with_colours)

    def sees(self, *texts, but_not=()):
        """Waits until the screen has them all, and returns it. A text can be a compiled pattern."""
        deadline, before = time.monotonic() + 40, None
        while True:
            screen = self.screen()
            has_all = all(text in screen if isinstance(text, str) else text.search(screen) for text in texts)
            # A screen that is still changing may be half drawn.
            if (
                has_all
                and not any(text in screen for text in but_not)
                and (screen == before or re.search("Reading|Exporting", screen))
            ):
                return screen
            before = screen
            assert "Traceback" not in screen, screen
            assert time.monotonic() < deadline, f"waited for {texts} without {but_not}:\n{screen}"
            time.sleep(0.03)

    def find(self, text, after=""):
        """The column and the line where the text first shows, on a line that has `after` before it."""
        pattern = re.compile(f"{re.escape(after)}.*?({re.escape(text)})")
        lines = self.sees(pattern).split("\n")
        return next((match.start(1), y) for y, line in enumerate(lines) if (match := pattern.search(line)))

    def _mouse(self, x, y, *events):
        return self.type("".join(f"\x1b[<{button};{x + 1};{y + 1}{end}" for button, end in events))

    def click(self, x, y, times=1):
        return self._mouse(x, y, *[(0, "M"), (0, "m")] * times)

    def hover(self, x, y):
        return self._mouse(x, y, (35, "M"))

    def wheel_down(self, x, y):
        return self._mouse(x, y, (65, "M"))

    def looks(self):
        """For each line, each character with its foreground, its background and whether it is reversed."""
        lines, look = [], {38: None, 48: None, 7: False}
        for text in self.screen(with_colours=True).split("\n"):
            lines.append([])
            for at, part in enumerate(_SGR.split(text)):
                if at % 2:
                    _apply(part, look)
                else:
                    lines[-1] += ((character, *look.values()) for character in part)
        return lines


def _apply(parameters, look):
    codes = [int(code.partition(":")[0] or 0) for code in parameters.split(";")]
    while codes:
        code = codes.pop(0)
        if code in (38, 48):
            look[code], codes = codes[1], codes[2:]
        else:
            look |= {0: {38: None, 48: None, 7: False}, 39: {38: None}, 49: {48: None}, 7: {7: True}}.get(code, {})


def tui(dump, *words, summary=False, **options):
    """Unless `summary` is set, a view that opens on the summary is taken on to its page."""
    terminal = Terminal([sys.executable, "-m", "cudainfo", "tui", "--core", dump, *words], **options)
    if "Enter Rows" in terminal.sees("q Quit") and not summary:
        terminal.press("Escape").sees("q Quit", but_not=["Enter Rows"])
    return terminal


def debugger(*commands, version=None, start=(), **options):
    typed = [word for command in commands for word in ("-ex", command)]
    terminal = Terminal([cuda_gdb(version), "-nx", "-q", "-x", LOADER, *typed, *start], **options)
    terminal.sees(PROMPT)
    return terminal
