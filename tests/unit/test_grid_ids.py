"""What the ids of two resident grids prove about their launches."""

from itertools import accumulate, combinations, product
from math import inf
from types import SimpleNamespace as Bag

from cudainfo.analysis.queues import Queues
from cudainfo.model.recorded import Action, Call

ONE = (1, 1, 1)


class Grid(Bag):
    __hash__ = object.__hash__


def queues_of(kernels, resident):
    """Each launch has a stream of its own. `resident` has each grid's kernel and id."""
    calls = [
        Call(n, Action.KERNEL, n, 0, 1, n + 9, n + 9, False, False, n, kernel, ONE, ONE, None)
        for n, kernel in enumerate(kernels, 1)
    ]
    grids = [Grid(blocks=[0], name=name, raw=Bag(id=id, grid_dim=ONE, block_dim=ONE)) for name, id in resident]
    gpu = Bag(grids=grids, kernel=lambda grid: Bag(function=Bag(name=grid.name)), context_handle=lambda _: None)
    return Queues(Bag(calls=calls, overwritten=[], kernels=set(kernels), captures=[]), gpu, inf, inf), grids


def numbers(queues, grid):
    return [call.number for call in queues.launches_of(grid)[1]]


def test_a_later_grid_with_its_least_id_proves_an_earlier_ones_launch():
    queues, (first, _) = queues_of("aaab", [("a", 2), ("b", 4)])
    assert numbers(queues, first) == [2]


def test_a_shifted_grid_rules_out_the_launch_that_has_a_later_ones_id():
    queues, (_, second) = queues_of("baaaa", [("b", 3), ("a", 5)])
    assert numbers(queues, second) == [2, 3]
    assert queues.numbered_as(second, queues.launches) is None


def test_the_true_launch_is_never_ruled_out():
    for kernels, internal in product(product("ab", repeat=4), product((0, 1), repeat=4)):
        ids = list(accumulate(1 + count for count in internal))
        for places in (*combinations(range(4), 2), *combinations(range(4), 3)):
            queues, grids = queues_of(kernels, [(kernels[at], ids[at]) for at in places])
            assert all(at + 1 in numbers(queues, grid) for at, grid in zip(places, grids, strict=True))
