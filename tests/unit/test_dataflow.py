"""The solver on small graphs, and the searches built on it on hand-assembled code."""

from itertools import islice

from cudainfo.sass.cfg import Cfg
from cudainfo.sass.dataflow import last_definition, solve
from cudainfo.sass.defuse import Bank, must_write
from cudainfo.sass.loops import LoopForest
from cudainfo.sass.paths import branches_with_intact_guard, edges_not_taken, execution

ALWAYS = 7
EXIT = 0x94D | ALWAYS << 12 | ALWAYS << 87


def gen_kill(gen, kill=None):
    return lambda node, facts: facts & ~(kill or {}).get(node, 0) | gen.get(node, 0)


def test_paths_join_by_union_and_a_kill_affects_only_its_own_path():
    diamond = {0: [1, 2], 1: [3], 2: [3], 3: []}
    facts = dict(solve([0], diamond.get, gen_kill({0: 0b0011, 2: 0b0100}, kill={1: 0b0011, 2: 0b0001})))
    assert facts == {0: 0, 1: 0b0011, 2: 0b0011, 3: 0b0110}


def test_a_loop_is_iterated_to_its_fixed_point():
    loop = {0: [1], 1: [2], 2: [1, 3], 3: []}
    facts = dict(solve([0], loop.get, lambda node, facts: (1, facts << 1 & 0xFF, facts, 0)[node]))
    assert facts == {0: 0, 1: 0xFF, 2: 0xFE, 3: 0xFE}


def test_nodes_are_reached_without_facts_but_not_without_edges():
    graph = {0: [1], 1: [], 2: [1]}
    assert dict(solve([0], graph.get, gen_kill({2: 1}))) == {0: 0, 1: 0}


def test_a_search_can_stop_before_the_fixed_point():
    endless = solve([0], lambda node: [node + 1], lambda node, facts: facts | 1 << node)
    assert list(islice(endless, 3)) == [(0, 0), (1, 0b1), (2, 0b11)]


def move(register, guard=ALWAYS):
    return 0x802 | guard << 12 | register << 16


def compare(predicate):
    return 0x80C | ALWAYS << 12 | predicate << 81 | ALWAYS << 84 | ALWAYS << 87


def branch(instructions, guard):
    """The distance counts from the next instruction."""
    return 0x947 | guard << 12 | 4 * instructions % (1 << 48) << 34 | ALWAYS << 87


def assembled(*words):
    return Cfg(b"".join(word.to_bytes(16, "little") for word in words), 0, 80, [0])


def test_the_last_definition_is_sought_in_straight_line_code_only():
    cfg = assembled(move(4), move(4, guard=0), move(5), branch(-2, guard=0), EXIT)
    assert last_definition(cfg, 0x10, Bank.R.of(4)) == 0x00
    assert last_definition(cfg, 0x40, Bank.R.of(5)) == 0x20
    assert last_definition(cfg, 0x40, Bank.R.of(4)) is None


def test_a_guarded_instruction_may_define_but_need_not():
    cfg = assembled(move(4), move(4, guard=0), EXIT)
    assert last_definition(cfg, 0x20, Bank.R.of(4)) == 0x10
    assert last_definition(cfg, 0x20, Bank.R.of(4), must_write) == 0x00


def test_a_predicate_shows_the_path_taken_until_it_is_overwritten():
    cfg = assembled(branch(1, guard=2), move(4), move(5), compare(2), EXIT)
    assert branches_with_intact_guard(cfg, 0x40) == {}
    guards = branches_with_intact_guard(cfg, 0x30)
    taken, fell_through, unknown = (
        execution(cfg, 0, 0x10, 0x30, edges_not_taken(cfg, guards, [value] * 7)) for value in (True, False, None)
    )
    assert (taken.is_certain, fell_through.is_certain, unknown.is_certain) == (False, True, False)
    assert execution(cfg, 0, 0x30, 0x10, frozenset()) is None
    assert (fell_through.overwriter(Bank.R.of(5)), fell_through.overwriter(Bank.P.of(2))) == (0x20, None)


def test_back_edges_leave_out_padding_and_backward_jumps_that_close_no_loop():
    nested = assembled(move(3), move(4), move(5), branch(-2, guard=0), branch(-4, guard=1), EXIT, branch(-1, ALWAYS))
    assert dict(LoopForest(nested).back_edges()) == {0x30: {0x20, 0x30}, 0x40: {0x10, 0x20, 0x30, 0x40}}
    cold_code = assembled(branch(1, guard=0), EXIT, move(4), branch(-3, ALWAYS))
    assert dict(LoopForest(cold_code).back_edges()) == {}
