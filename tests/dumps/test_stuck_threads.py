"""One thread that never leaves its loop, in real dumps. tests/compiler/test_loop_threads.py has more shapes of loop."""

import pytest
from support import cudainfo
from test_hangs import case, summary, text


def values(thread):
    return {(each["type"], each["value"], each["changes"]) for each in thread["values"]}


def test_the_one_thread_in_a_loop_has_a_nan_and_its_cause():
    found = summary("newton_nan")
    (thread,) = found["groups"][0]["threads"]
    assert (thread["block"], thread["thread"]) == ([2718281 // 256, 0, 0], [2718281 % 256, 0, 0])
    assert values(thread) == {("double", "nan", True), ("double", -42.5, False)}
    assert found["signature"] == "running-552a4c1c014af328"
    assert all(words in text("newton_nan") for words in ("thread (73,0,0) of block (10618,0,0)", "= NaN", "= -42.5"))


def test_doubles_are_followed_through_the_moves_of_a_debug_build():
    (thread,) = summary("stuck_march_debug")["groups"][0]["threads"]
    assert (thread["block"], thread["thread"]) == ([5, 0, 0], [41, 0, 0])
    assert values(thread) == {("double", 1.5, True), ("double", 1e-30, False), ("double", 2.5, False)}


@pytest.mark.parametrize(
    ("name", "block", "thread", "lines", "word"),
    [
        ("lock_twice", 273, 113, [11, 12], {"argument": 0, "offset": 4 * 4465}),
        ("stuck_exchange", 5, 41, [40, 41], {"variable": "gates", "offset": 4 * (361 % 63)}),
        ("stuck_owned_debug", 5, 41, [50, 50], {}),
    ],
)
def test_a_thread_that_polls_its_own_lock_is_proved_to(name, block, thread, lines, word):
    (found,) = (each for group in summary(name)["groups"] for each in group["relocks"])
    assert (found["block"], found["thread"], found["assumptions"]) == ([block, 0, 0], [thread, 0, 0], [])
    assert [found[stack][-1]["line"] for stack in ("taken_at", "waits_at")] == lines
    assert word.items() <= found["word"].items()
    (row,) = cudainfo(*found["command"].replace("'", "").split(" ", 6)[1:], "--format", "json").rows
    assert (row["FlatBlockIdx"], row["FlatThreadIdx"]) == (block, thread)


def test_the_words_that_other_threads_poll_are_left_out():
    found, said = summary("lock_twice"), text(case("lock_twice"))
    assert [(group["reads"], group["reads_more"], group["threads"]) for group in found["groups"]] == [
        ([], True, [])
    ] * 2
    assert (found["signature"], found["deadlocks"]) == ("running-a4a22521243615c8", [])
    assert "element 4,465 of argument 0" in said


def test_a_few_polling_threads_are_named_and_thousands_are_not():
    named = [[each["block"][0] for each in group["threads"]] for group in summary("rank2")["groups"][:2]]
    assert named == [[1], [0, 2, 3]]
    assert [group["threads"] for group in summary("hang_full")["groups"]] == [[], []]
