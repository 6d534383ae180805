"""Status messages. Each is shown until the next key, and kept in a log."""

from __future__ import annotations

from typing import NamedTuple


class Message(NamedTuple):
    text: str
    is_error: bool = False


class Messages:
    def __init__(self) -> None:
        self.current: list[Message] = []
        self.log: list[Message] = []
        self.unseen_warnings: list[str] = []
        self.hover = ""

    def say(self, sentence: str, is_error: bool = False) -> None:
        self.add([Message(sentence, is_error)])

    def add(self, messages: list[Message]) -> None:
        self.current += messages
        self.log += messages

    def warn(self, sentence: str) -> None:
        self.say(sentence, is_error=True)
        self.unseen_warnings.append(sentence)

    def clear(self) -> None:
        self.current, self.hover = [], ""
