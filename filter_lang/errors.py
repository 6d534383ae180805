"""The error for an invalid filter, and spelling suggestions."""

from __future__ import annotations

from collections.abc import Iterable

_CONTEXT = 60
_MAX_MESSAGE_LENGTH = 1200


class FilterError(Exception):
    """A one-sentence message, and the span of the filter text that it refers to."""

    def __init__(self, message: str, start: int, end: int) -> None:
        if len(message) > _MAX_MESSAGE_LENGTH:
            # The message quotes a very long word. Keep its end, which has the remedy.
            message = f"{message[:_CONTEXT]}...{message[-_MAX_MESSAGE_LENGTH // 2 :]}"
        message = "".join(c if c.isprintable() else repr(c)[1:-1] for c in message)
        super().__init__(message)
        self.message = message
        self.start = start
        self.end = end

    def explain(self, text: str) -> str:
        """Returns the message, an excerpt of the filter, and carets under the error."""
        first = max(0, self.start - _CONTEXT)
        end = min(self.end, self.start + _CONTEXT)
        excerpt = "".join(c if c.isprintable() else " " for c in text[first : end + _CONTEXT])
        return f"{self.message}\n  {excerpt}\n  {' ' * (self.start - first)}{'^' * max(1, end - self.start)}"


def closest(word: str, candidates: Iterable[str]) -> str | None:
    """Returns the candidate closest to a misspelt word, or None if none is close."""
    import difflib

    by_lower = {candidate.lower(): candidate for candidate in candidates}
    matches = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.7)
    matches = matches or [lower for lower in by_lower if len(word) > 2 and word.lower() in lower]
    return by_lower[matches[0]] if matches else None
