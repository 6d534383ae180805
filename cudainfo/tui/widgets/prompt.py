"""A question that is answered with a line of text."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document

from cudainfo.tui.widgets.pane import Hint


class Prompt:
    """Asks for a name or an expression. It stays open while `on_answer` refuses what was typed."""

    def __init__(self) -> None:
        self.buffer = Buffer(multiline=False)
        self.label = ""
        self.is_open = False
        self._on_answer: Callable[[str], Any] = str

    def ask(self, label: str, on_answer: Callable[[str], Any], default: str = "") -> None:
        self.label, self._on_answer, self.is_open = label, on_answer, True
        self.buffer.reset(Document(default))

    def press(self, key: str) -> None:
        if key == "enter" and self.buffer.text.strip():
            self._on_answer(self.buffer.text.strip())
        if key in ("enter", "escape", "c-c"):
            self.is_open = False

    def hints(self) -> list[Hint]:
        return [("enter", "Accept"), ("escape", "Cancel")]
