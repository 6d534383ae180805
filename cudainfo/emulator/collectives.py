"""What shuffles, votes and reductions compute from the lanes in a mask."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce

from cudainfo.model import WARP_SIZE, lanes_of
from cudainfo.sass.statements import Expression, Statement, is_predicate, source
from cudainfo.sass.values import WORD, Value

Results = list[tuple[str, Value]]
_Read = Callable[[Expression], Value]
_SHUFFLES = {"IDX": lambda _lane, b: b, "BFLY": operator.xor, "DOWN": operator.add, "UP": operator.sub}
COMBINATIONS: dict[str, Callable[..., int]] = {"MIN": min, "MAX": max, "SUM": operator.add}
COMBINATIONS |= {"AND": operator.and_, "OR": operator.or_, "XOR": operator.xor}


def shuffle(statement: Statement, read: _Read, mask: int) -> Results:
    value, other, limits = (read(source(operand)) for operand in statement.operands[2:5])
    kind, lanes = statement.modifiers[0], list[int | None]([None] * WARP_SIZE)
    # Only a shuffle across the whole warp has a rule.
    for lane in lanes_of(mask) if kind in _SHUFFLES and limits.lanes == (0 if kind == "UP" else 0x1F) else ():
        if (operand := other.at(lane)) is not None:
            origin = _SHUFFLES[kind](lane, operand % WARP_SIZE)
            origin = origin if 0 <= origin < WARP_SIZE else lane
            lanes[lane] = value.at(origin) if mask >> origin & 1 else None
    return [(statement.operands[1], Value(lanes, value.origins | other.origins))]


def _vote(statement: Statement, read: _Read, mask: int) -> Results:
    *results, asked = statement.operands
    votes = read(source(asked))
    ballot, unknown = votes.true_and_unknown(mask)
    verdicts = {"ANY": ballot != 0, "ALL": ballot == mask, "EQ": ballot in (0, mask)}
    if unknown or (verdict := verdicts.get(".".join(statement.modifiers))) is None:
        return []
    return [(each, Value(int(verdict) if is_predicate(each) else ballot, votes.origins)) for each in results]


def _reduce(statement: Statement, read: _Read, mask: int) -> Results:
    value, kind = read(source(statement.operands[1])), ".".join(statement.modifiers).removesuffix(".S32") or "AND"
    if kind not in COMBINATIONS or None in (numbers := list(map(value.at, lanes_of(mask)))):
        return []
    flip = sign_flip(statement, 4)
    total = reduce(COMBINATIONS[kind], ((number or 0) ^ flip for number in numbers)) ^ flip
    return [(statement.operands[0], Value(total & WORD, value.origins))]


def sign_flip(statement: Statement, size: int) -> int:
    """The bit to flip so that a signed minimum or maximum can be taken of unsigned numbers."""
    modifiers = set(statement.modifiers)
    return 1 << 8 * size - 1 if modifiers & {"MIN", "MAX"} and modifiers & {"S32", "S64"} else 0


REDUCTIONS = {"VOTE": _vote, "VOTEU": _vote, "REDUX": _reduce, "CREDUX": _reduce}
