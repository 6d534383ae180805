"""The one error that a filter can cause."""

from __future__ import annotations

from collections.abc import Iterable

_CONTEXT = 60
_LONGEST_MESSAGE = 1200


class FilterError(Exception):
    """One sentence, and the span of the filter that it is about."""

    def __init__(self, message: str, start: int, end: int) -> None:
        if len(message) > _LONGEST_MESSAGE:
            # It quotes an absurdly long word; the remedy is at the end.
            message = f"{message[:_CONTEXT]}...{message[-_LONGEST_MESSAGE // 2 :]}"
        message = "".join(c if c.isprintable() else repr(c)[1:-1] for c in message)
        super().__init__(message)
        self.message = message
        self.start = start
        self.end = end

    def explain(self, text: str) -> str:
        """The sentence, the filter around the mistake, and carets under it."""
        first = max(0, self.start - _CONTEXT)
        end = min(self.end, self.start + _CONTEXT)
        excerpt = "".join(c if c.isprintable() else " " for c in text[first : end + _CONTEXT])
        return f"{self.message}\n  {excerpt}\n  {' ' * (self.start - first)}{'^' * max(1, end - self.start)}"


def closest(word: str, candidates: Iterable[str]) -> str | None:
    """The candidate that a misspelt word most likely means."""
    import difflib

    by_lower = {candidate.lower(): candidate for candidate in candidates}
    matches = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.7)
    matches = matches or [lower for lower in by_lower if len(word) > 2 and word.lower() in lower]
    return by_lower[matches[0]] if matches else None
