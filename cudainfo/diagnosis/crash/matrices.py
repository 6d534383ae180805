"""Decodes the descriptors by which a `wgmma` reads its matrices from shared memory. The PTX manual has the layout."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from cudainfo.emulator.replay import Use
from cudainfo.sass.opcodes import Space
from cudainfo.sass.statements import Expression, MemoryOperand, Statement, computed, following
from cudainfo.sass.values import Rule

_UNIT = 16
"""Descriptors count in rows of a core matrix, which has 8 rows of 16 bytes."""
_FIELD = (1 << 14) - 1
_SWIZZLED_ROW = {1: 128, 2: 64, 3: 32}


class Matrices(NamedTuple):
    first_outside: MemoryOperand
    """The start of the first matrix that does not fit, or its last row if it starts inside."""
    which: Expression
    """0 if that is A, and 1 if it is B."""
    last_row: Expression


def matrices(statement: Statement, shared_size: int) -> Matrices | None:
    """Returns None for another instruction."""
    found = next(filter(None, (re.fullmatch(r"gdesc\[(UR\d+)\](.*)", each) for each in statement.operands)), None)
    shape = re.search(r"(\d+)x(\d+)x\d+", " ".join(statement.modifiers))
    if not statement.name.endswith("GMMA") or found is None or shape is None:
        return None
    # A is in registers if an operand stands between the result and the descriptors.
    present = (0, 1) if statement.operands[1] == found[0] else (1,)
    registers = [following(found[1], 2 * matrix + half) for matrix in present for half in (0, 1)]

    def spans(*words: int) -> list[tuple[int, int, int]]:
        return [
            (matrix, *_span(low, high, int(shape[1 + matrix]), f"tnsp{'AB'[matrix]}" in found[2]))
            for matrix, low, high in zip(present, words[::2], words[1::2], strict=True)
        ]

    def outside(*words: int) -> tuple[int, int]:
        matrix, start, last = min(spans(*words), key=lambda span: span[2] + _UNIT <= shared_size)
        return matrix, start if start >= shared_size else last

    return Matrices(
        MemoryOperand(Space.SHARED, _UNIT, computed(Rule(lambda *words: outside(*words)[1]), *registers)),
        computed(Rule(lambda *words: outside(*words)[0]), *registers),
        computed(Rule(lambda *words: max(last for _, _, last in spans(*words))), *registers),
    )


def _span(low: int, high: int, rows: int, is_transposed: bool) -> tuple[int, int]:
    """Returns the offsets of a matrix's first 16 bytes, and of its last that are sure to be read."""
    start, along_k, along_rows = (_UNIT * (field & _FIELD) for field in (low, low >> 16, high))
    if is_transposed:
        return start, start
    last_core_matrix = start + (rows // 8 - 1) * along_rows
    if row := _SWIZZLED_ROW.get(high >> 30):
        # Swizzling moves 16 bytes anywhere within their row.
        return start, (last_core_matrix + 7 * row) // row * row
    return start, last_core_matrix + along_k + 7 * _UNIT


def operand_name(bad: Sequence[Use]) -> str | None:
    """Returns the matrix that the first use is of, if `Matrices.which` was watched beside the address."""
    which = bad[0].numbers[1] if bad and bad[0].numbers[1:] else None
    return None if which is None else "AB"[which]
