"""Why something failed or is unknown. The cause and the remedy are kept apart, so no code has to parse a sentence."""

from __future__ import annotations


class CudainfoError(Exception):
    """Its message is one sentence for the user: the cause, then the remedy."""

    exit_status = 1

    def __init__(self, cause: str = "", remedy: str | None = None) -> None:
        super().__init__(f"{cause}; {remedy}{'' if remedy[-1] in '.?' else '.'}" if remedy else cause)
        self.cause, self.remedy = cause.rstrip("."), remedy and remedy.rstrip(".")

    @classmethod
    def because(cls, effect: str, why: Unavailable) -> CudainfoError:
        """`effect` starts the sentence, as in "The arrays are unknown, because"."""
        error = cls(f"{effect} {why.reason}.".lstrip())
        error.cause, error.remedy = why.cause, why.remedy
        return error


class SourceError(CudainfoError):
    """The dump or the debugged program cannot give what was asked for."""


class UsageError(CudainfoError):
    """The command or its filter is wrong."""

    exit_status = 2


class Unavailable:
    """Stands for a value that exists but cannot be known. `None` stands for one that does not exist."""

    __slots__ = ("cause", "reason", "remedy")

    def __init__(self, reason: str, hint: str | None = None, *, remedy: str | None = None) -> None:
        """A hint is shown wherever the reason is. The remedy, which `doctor` shows, is the hint unless it is given."""
        self.cause = reason
        self.reason = f"{reason} ({hint})" if hint else reason
        self.remedy = remedy or hint

    @classmethod
    def because_of(cls, error: Exception) -> Unavailable:
        made = cls(str(error).rstrip("."))
        if isinstance(error, CudainfoError):
            made.cause, made.remedy = error.cause, error.remedy
        return made

    def leading_to(self, effect: str) -> Unavailable:
        made = Unavailable(f"{effect}, since {self.cause}", remedy=self.remedy)
        made.reason = f"{effect}, since {self.reason}"
        return made

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Unavailable) and other.reason == self.reason

    def __hash__(self) -> int:
        return hash(self.reason)

    def __repr__(self) -> str:
        return f"Unavailable({self.reason!r})"
