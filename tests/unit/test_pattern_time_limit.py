"""The time limit on regular expressions, and its effect on the process's signals and threads."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ROOT

from cudainfo.errors import UsageError
from cudainfo.pages import PAGES
from cudainfo.query import Query, View
from filter_lang import patterns
from filter_lang.patterns import compile_search

LONG_NAME = "void at::native::kernel<" + "at::Array<char*, 3>, " * 200 + "float>(int)"


@pytest.fixture
def no_reserve(monkeypatch):
    monkeypatch.setattr(patterns, "PATTERN_RESERVE_MS", 0)


@pytest.mark.parametrize(
    "pattern", [r"(\w+)+!", "(a|a|aa)*!", "((a*)*)*!", "(?=(a+)+!)", "(a{1,9}){9,}!", "a*" * 9 + "!"]
)
def test_slow_texts_time_out_and_quick_ones_are_still_answered(pattern, no_reserve):
    search = compile_search(pattern)
    assert [search(text) for text in ("a" * 2000, "a" * 9 + "!", "-")] == [None, True, False]
    assert signal.getitimer(signal.ITIMER_VIRTUAL) == (0, 0)


def test_the_reserve_lets_a_slow_text_finish_until_it_is_spent():
    search = compile_search("(a+)+!")
    assert [search("a" * length) for length in (22, 99, 22, 5)] == [False, None, None, False]


@pytest.mark.parametrize("pattern", [".*a.*a.*a.*Q", "(?i)^void.+a.+a.+a.+q$", ".*" * 50 + "Q", ".*(Q|Z)"])
def test_wildcards_do_not_time_out_on_long_names(pattern):
    search = compile_search(pattern)
    assert [search(LONG_NAME * 10 + end) for end in ("", "Q")] == [False, True]


@pytest.mark.filterwarnings("error")
def test_patterns_that_python_warns_about_are_accepted_silently():
    assert [compile_search(pattern)("a]") for pattern in ("[[:alpha:]]", "[a&&b]", "[x||y]")] == [True, True, False]


def test_a_slow_pattern_for_columns_or_statuses_is_refused(no_reserve):
    for view in (View(columns="((.*)*)*!"), View(filter='Status.Matches("((.*)*)*!")')):
        with pytest.raises(UsageError, match="backtracks for too long; avoid nested repeats"):
            Query(PAGES["warps"], view)


def test_other_threads_search_without_a_limit(no_reserve):
    with ThreadPoolExecutor(1) as pool:
        for search in (compile_search("(a+)+!"), pool.submit(compile_search, "(a+)+!").result()):
            assert list(pool.map(search, ["a!", "a" * 20])) == [True, False]


def test_a_program_that_uses_the_signal_keeps_its_handler_and_timer():
    def handler(*_):
        pass

    before = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 1000)
    try:
        assert compile_search("a+!")("a!") is True
        assert signal.getsignal(signal.SIGVTALRM) is handler
        assert signal.getitimer(signal.ITIMER_VIRTUAL)[0] > 900
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def test_a_late_tick_is_harmless_in_any_thread_and_at_exit():
    program = """
import atexit, signal, threading
from filter_lang.patterns import compile_search
atexit.register(signal.raise_signal, signal.SIGVTALRM)
search = compile_search("a+!")
search("a")
signal.raise_signal(signal.SIGVTALRM)
thread = threading.Thread(target=signal.raise_signal, args=[signal.SIGVTALRM])
thread.start()
thread.join()
print(search("a!"), signal.getitimer(signal.ITIMER_VIRTUAL))
"""
    result = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stdout, result.stderr) == (0, "True (0.0, 0.0)\n", "")
