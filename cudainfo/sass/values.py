"""The value of a register in all lanes of a warp. One that is not known keeps how it was computed, to be solved for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum, auto
from itertools import compress, repeat
from operator import attrgetter, eq, is_
from typing import Any, NamedTuple

WORD = 0xFFFFFFFF
LANES = 32
_BITS = [1 << lane for lane in range(LANES)]
_depth = attrgetter("depth")
_MAX_DEPTH = 60
"""A longer chain of unknown values is cut, which bounds the work of solving."""

# A value's origins are a bit set: these, then a bit for each of 64 groups of loads, then one for each parameter word.
ROUNDED_UP, APPROXIMATE, INVENTED, FROM_STACK, FROM_SHARED, TRACED = (1 << bit for bit in range(6))
"""The first two mark the reciprocal within an integer division. INVENTED marks a base address that is not known.
A TRACED value keeps its inputs even if it is known."""
FIRST_LOAD, FIRST_PARAMETER = 8, 72
FROM_MEMORY = (1 << FIRST_PARAMETER) - (1 << FIRST_LOAD)


def load_origin(pc: int) -> int:
    """The bit that marks values which come from the load at `pc`. Loads may share one."""
    return 1 << FIRST_LOAD + pc // 16 % 64


def parameter_origin(offset: int) -> int:
    return 1 << FIRST_PARAMETER + offset // 4


class Inverse(Enum):
    __hash__ = object.__hash__

    LINEAR = auto()
    XOR = auto()


class Rule(NamedTuple):
    compute: Callable[..., int]
    inverse: Inverse | None = None
    needs: int = 0
    """Origins without which the result is unknown."""
    adds: int = 0
    drops: int = 0


SELECT = Rule(lambda condition, first, second: first if condition else second)


class Value:
    __slots__ = ("_masks", "depth", "inputs", "is_known", "lanes", "origins", "rule")

    def __init__(self, lanes: Any = None, origins: int = 0, is_known: bool = False) -> None:
        """`lanes` is one number for all lanes, None for none, or a list of either. `is_known` rules out None."""
        if type(lanes) is list and lanes[0] == lanes[-1] and lanes.count(lanes[0]) == LANES:
            lanes = lanes[0]
        self.lanes, self.origins, self.depth = lanes, origins, 0
        self.is_known = is_known or (None not in lanes if type(lanes) is list else lanes is not None)
        self.rule: Rule | None = None
        self.inputs: Sequence[Value] = ()
        self._masks: tuple[int, int] | None = None

    def at(self, lane: int) -> int | None:
        found: int | None = self.lanes[lane] if type(self.lanes) is list else self.lanes
        return found

    def true_and_unknown(self, mask: int) -> tuple[int, int]:
        """Splits the lanes of `mask` by a predicate: those in which it holds, and those in which it is not known."""
        if type(lanes := self.lanes) is list:
            if self._masks is None:
                unknown = 0 if self.is_known else sum(compress(_BITS, map(is_, lanes, repeat(None))))
                self._masks = sum(compress(_BITS, map(eq, lanes, repeat(1)))), unknown
            return self._masks[0] & mask, self._masks[1] & mask
        return mask if lanes else 0, mask if lanes is None else 0


def apply(rule: Rule, inputs: Sequence[Value]) -> Value:
    if rule is SELECT and type(inputs[0].lanes) is int and not inputs[0].origins & TRACED:
        chosen, loads = inputs[1 if inputs[0].lanes else 2], inputs[0].origins & FROM_MEMORY
        return Value(chosen.lanes, chosen.origins | loads) if loads and chosen.is_known else chosen
    origins, is_known, is_uniform, has_unknown_input = 0, True, True, False
    columns: list[Any] = []
    for value in inputs:
        origins |= value.origins
        if not value.is_known:
            is_known, has_unknown_input = False, has_unknown_input or value.lanes is None
        if type(value.lanes) is list:
            is_uniform = False
            columns.append(value.lanes)
        else:
            columns.append([value.lanes] * LANES)
    compute, _, needs, adds, drops = rule
    if needs & ~origins:
        return Value()
    origins = origins & ~drops | adds if adds or drops else origins
    if is_known and is_uniform:
        result = Value(compute(*[value.lanes for value in inputs]), origins)
    elif is_known or (rule is SELECT and inputs[0].is_known):
        result = Value(list(map(compute, *columns)), origins, is_known)
    elif rule is SELECT:
        result = Value([None if row[0] is None else compute(*row) for row in zip(*columns, strict=True)], origins)
    elif has_unknown_input:
        result = Value(None, origins)
    else:
        result = Value([None if None in row else compute(*row) for row in zip(*columns, strict=True)], origins)
    if origins & TRACED:
        result.rule, result.inputs = rule, inputs
    elif not result.is_known and (depth := 1 + max(map(_depth, inputs))) <= _MAX_DEPTH:
        result.rule, result.inputs, result.depth = rule, inputs, depth
    return result


class Solution:
    """What follows in one lane from values that were observed: forward through any rule, and backward through some."""

    def __init__(self, lane: int, observed: Sequence[tuple[Value, int]]) -> None:
        self._lane = lane
        self._found: dict[Value, int] = {}
        self._unknown: set[Value] = set()
        self.is_consistent = all(self._found.setdefault(value, number) == number for value, number in observed)
        pending = [value for value in self._found if value.rule]
        while pending and self.is_consistent:
            before, pending = len(self._found), [left for value in pending for left in self._invert(value)]
            if len(self._found) == before:
                break

    def of(self, value: Value) -> int | None:
        if (number := value.at(self._lane)) is not None or (number := self._found.get(value)) is not None:
            return number
        if value.rule is None or value in self._unknown:
            return None
        if (number := self._compute(value, value.rule)) is None:
            self._unknown.add(value)
        else:
            self._found[value] = number
        return number

    def _compute(self, value: Value, rule: Rule) -> int | None:
        if rule is SELECT:
            condition = self.of(value.inputs[0])
            return None if condition is None else self.of(value.inputs[1 if condition else 2])
        numbers = list(map(self.of, value.inputs))
        return None if None in numbers else rule.compute(*numbers)

    def _invert(self, value: Value) -> list[Value]:
        """Learns the input of a value that is known, if it can. Returns what is left to invert."""
        rule, result = value.rule, self._found[value]
        if rule is None:
            return []
        if (computed := self._compute(value, rule)) is not None:
            self.is_consistent &= computed == result or bool(value.origins & APPROXIMATE)
            return []
        numbers = list(map(self.of, value.inputs))
        if rule is SELECT and numbers[0] is not None:
            return self._learn(value.inputs[1 if numbers[0] else 2], result)
        if rule.inverse is None or numbers.count(None) > 1:
            return [value]
        at = numbers.index(None)
        zero, one = (rule.compute(*numbers[:at], guess, *numbers[at + 1 :]) for guess in (0, 1))
        if rule.inverse is Inverse.XOR:
            return self._learn(value.inputs[at], result ^ zero) if zero != one else [value]
        # An even factor has lost the input's top bits.
        factor = one - zero & WORD
        return (
            self._learn(value.inputs[at], (result - zero) * pow(factor, -1, 1 << 32) & WORD) if factor & 1 else [value]
        )

    def _learn(self, value: Value, number: int) -> list[Value]:
        self._found[value] = number
        self._unknown.clear()
        return [value]
