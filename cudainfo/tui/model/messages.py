"""What the view has to say: shown until the next key, and kept for whoever missed it."""

from __future__ import annotations


class Messages:
    def __init__(self) -> None:
        self.current: list[tuple[str, bool]] = []
        """Each with whether it is bad news."""
        self.log: list[tuple[str, bool]] = []
        self.unseen_warnings: list[str] = []
        self.hover = ""

    def say(self, *sentences: str) -> None:
        for sentence in sentences:
            self._add(sentence, sentence.startswith("WARNING"))

    def warn(self, sentence: str) -> None:
        self._add(sentence, True)
        self.unseen_warnings.append(sentence)

    def _add(self, sentence: str, is_error: bool) -> None:
        self.current.append((sentence, is_error))
        self.log.append((sentence, is_error))

    def clear(self) -> None:
        self.current, self.hover = [], ""
