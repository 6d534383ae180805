"""The names of the run commands."""

from __future__ import annotations

from enum import Enum


class Verb(Enum):
    CONTINUE = "continue"
    NEXT = "next"
    STEP = "step"
    STEPI = "stepi"
    NEXTI = "nexti"
    UNTIL = "until"
    ADVANCE = "advance"
    FINISH = "finish"


_SHORT_FORMS = {"c": "continue", "cont": "continue", "fg": "continue", "n": "next", "s": "step", "si": "stepi"}
_SHORT_FORMS |= {"ni": "nexti", "u": "until", "fin": "finish"}
VERBS = {verb.value: verb for verb in Verb} | {short: Verb(name) for short, name in _SHORT_FORMS.items()}


def is_step(verb: Verb, has_location: bool) -> bool:
    """Whether the command steps. As with gdb's scheduler-locking, a bare `until` does, and `finish` does not."""
    return verb in (Verb.NEXT, Verb.STEP, Verb.STEPI, Verb.NEXTI) or (verb is Verb.UNTIL and not has_location)
