"""When a difference between the two orders of a race counts."""

from cudainfo.errors import Unavailable
from cudainfo.race.effects import Outcome, effect_of_order
from cudainfo.race.findings import Aspect, Difference

UNREAD = Unavailable("it is not read")


def ran(*output, status=0, memory=UNREAD):
    return Outcome(output, status, memory)


def effect(plain, first, second, repeats_always=False):
    """Each order gives its outcomes one after the other. A run too many fails."""
    orders = list(first), list(second)
    found = effect_of_order(plain.__getitem__, lambda order: orders[order].pop(0), repeats_always)
    assert orders == ([], [])
    return found


def test_the_order_that_departs_from_the_plain_runs_is_named():
    found = effect([ran("ok")] * 3, [ran("ok")], [ran("wrong", status=1)])
    assert found.differences == [Difference(Aspect.OUTPUT, 1, "wrong", "ok"), Difference(Aspect.STATUS, 1, 1, 0)]
    assert effect([ran("ok")] * 3, [ran("wrong")], [ran("ok")]).differences[0].first == 0


def test_a_line_that_varies_between_plain_runs_is_passed_over():
    plain = [ran(f"{n} ms", "ok") for n in range(3)]
    found = effect(plain, [ran("7 ms", "ok")], [ran("8 ms", "ok")])
    assert (found.differences, found.varying) == ([], {Aspect.OUTPUT})
    found = effect(plain, [ran("7 ms", "ok")], [ran("8 ms", "wrong")])
    assert (found.differences, found.varying) == ([Difference(Aspect.OUTPUT, 1, "wrong", "ok")], set())


def test_a_time_that_only_the_debugger_changes_proves_nothing():
    found = effect([ran("0 s")] * 3, [ran("7 s"), ran("9 s")], [ran("8 s")])
    assert (found.differences, found.varying) == ([], {Aspect.OUTPUT})


def test_memory_counts_only_if_each_order_gives_the_same_again():
    a, b, c = (ran(memory={0: "same", 1: digest}) for digest in "abc")
    assert effect([ran()] * 3, [a, a], [b, b]).differences == [Difference(Aspect.MEMORY, 0, 1)]
    found = effect([ran()] * 3, [a, a], [b, c])
    assert (found.differences, found.varying) == ([], {Aspect.MEMORY})


def test_a_difference_that_makes_a_volatile_pair_a_race_has_to_come_twice():
    ok, wrong = ran("ok"), ran("wrong")
    assert effect([ok] * 3, [ok], [wrong, wrong], repeats_always=True).differences
    assert not effect([ok] * 3, [ok], [wrong, ok], repeats_always=True).differences


def test_plain_runs_are_asked_for_only_while_they_can_decide():
    assert effect([], [ran("ok")], [ran("ok")]).differences == []
    assert effect([ran("1 ms"), ran("2 ms")], [ran("7 ms")], [ran("8 ms")]).varying == {Aspect.OUTPUT}
    assert effect([ran("ok"), ran("ok"), ran("odd")], [ran("ok")], [ran("wrong")]).differences == []


def test_a_run_that_fails_leaves_the_effect_unknown():
    failure = Unavailable("the budget ran out")
    assert effect([ran()] * 3, [ran()], [failure]) == failure
    assert effect([ran("ok"), failure], [ran("ok")], [ran("wrong")]) == failure
