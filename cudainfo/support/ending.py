"""Lets SIGTERM and a hangup unwind the stack as Ctrl-C does, so that no worker or temporary file is left."""

from __future__ import annotations

import signal
from collections.abc import Callable, Iterable
from types import FrameType

_LIKE_CTRL_C = (signal.SIGTERM, signal.SIGHUP)
ENDING_SIGNALS = (signal.SIGINT, *_LIKE_CTRL_C)


def not_ignored(numbers: Iterable[signal.Signals]) -> list[signal.Signals]:
    """One that is ignored, as a hangup is under nohup, stays so."""
    return [number for number in numbers if signal.getsignal(number) is not signal.SIG_IGN]


def ending_cleanly(work: Callable[[], int]) -> int:
    """For the whole process, which still dies of the signal."""
    received: list[int] = []

    def interrupt(number: int, _frame: FrameType | None) -> None:
        received.append(number)
        # A launcher may send it again, which would cut the cleaning short.
        if len(received) == 1:
            raise KeyboardInterrupt

    for number in not_ignored(_LIKE_CTRL_C):
        signal.signal(number, interrupt)
    status = work()
    if received:
        signal.signal(received[0], signal.SIG_DFL)
        signal.raise_signal(received[0])
    return 128 + received[0] if received else status
