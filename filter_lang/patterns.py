"""Searches with `re` under a CPU time limit, because a pattern such as `(a+)+!` backtracks exponentially.

`re` holds the GIL while it matches, so only a signal handler can stop it, and Python runs those in the main thread.
"""

import atexit
import fnmatch
import re
import warnings
from collections.abc import Callable
from signal import ITIMER_VIRTUAL, SIG_DFL, SIG_IGN, SIGVTALRM, getsignal, setitimer, siginterrupt, signal
from threading import current_thread, get_ident, main_thread
from time import thread_time

from filter_lang.limits import LONGEST_PATTERN, PATTERN_RESERVE_MS, SEARCH_MS

_WILDCARDS = re.compile(r"(\(\?i\))?(\^?)((?:[\w :<>,]|\.[*+]?)*)(\$?)")
_LEADING_WILDCARD = re.compile(r"^(\(\?i\))?\.\*(?![?+])")
_deadline: float | None = None
"""The main thread's CPU time at which its running search is stopped; None between searches."""


class PatternError(Exception):
    """The message has no subject, as in "is no regular expression"; the caller adds one."""


def compile_search(pattern: str, ignore_case: bool = False) -> Callable[[str], bool | None]:
    """Returns a function that tells whether the pattern occurs in a text, or gives None if it runs out of time."""
    if len(pattern) > LONGEST_PATTERN:
        raise PatternError(f"is a regular expression of over {LONGEST_PATTERN:,} characters")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            regex = re.compile(pattern, re.IGNORECASE if ignore_case else 0)
            single_line = re.compile(_optimized(pattern), regex.flags)
    except (re.error, OverflowError, ValueError) as error:
        raise PatternError(f"is no regular expression ({error})") from None
    except RecursionError:
        raise PatternError("is a regular expression that nests too deeply") from None
    can_backtrack = any(sign in pattern for sign in "*+?{(")
    timed_thread = get_ident() if can_backtrack and _install_handler() else None
    reserve = PATTERN_RESERVE_MS / 1000

    def search(text: str) -> bool | None:
        nonlocal reserve
        chosen = single_line if can_backtrack and "\n" not in text else regex
        try:
            if get_ident() != timed_thread:
                return bool(chosen.search(text))
            deadline = thread_time() + SEARCH_MS / 1000 + reserve
            try:
                return _search_until(deadline, chosen, text)
            finally:
                reserve = max(0, min(reserve, deadline - thread_time()))
        except (TimeoutError, MemoryError, SystemError):  # Some versions of `re` fail on possessive repeats.
            return None

    return search


def _optimized(pattern: str) -> str:
    """Returns an equivalent for single-line texts. Each .* multiplies the search time, except in fnmatch's form."""
    if not (match := _WILDCARDS.fullmatch(pattern)):
        return _LEADING_WILDCARD.sub(r"\1", pattern)
    flags, start, body, end = match.groups("")
    glob = body.replace(".*", "*").replace(".+", "?*").replace(".", "?")
    return rf"{flags}\A" + fnmatch.translate(("" if start else "*") + glob + ("" if end else "*"))


def _search_until(deadline: float, regex: re.Pattern[str], text: str) -> bool:
    global _deadline
    try:
        _deadline = deadline
        setitimer(ITIMER_VIRTUAL, SEARCH_MS / 1000)
        return bool(regex.search(text))
    finally:
        _deadline = None
        setitimer(ITIMER_VIRTUAL, 0)


def _install_handler() -> bool:
    """Returns whether this thread can be timed. The handler is never removed: a late tick would kill the process."""
    if current_thread() is not main_thread():
        return False
    if (handler := getsignal(SIGVTALRM)) not in (SIG_DFL, SIG_IGN):
        return handler is _on_tick
    signal(SIGVTALRM, _on_tick)
    siginterrupt(SIGVTALRM, False)  # A tick can land in another thread's system call.
    atexit.register(signal, SIGVTALRM, SIG_IGN)  # Python would restore the fatal default as it exits.
    return True


def _on_tick(*_: object) -> None:
    global _deadline
    if _deadline is None:
        return
    if thread_time() >= _deadline:  # The timer itself counts the CPU time of all threads.
        _deadline = None
        raise TimeoutError
    # Every tick is also written to asyncio's wakeup socket, which a few hundred of them would fill.
    setitimer(ITIMER_VIRTUAL, max(SEARCH_MS / 1000, _deadline - thread_time()))
