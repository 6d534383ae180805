"""What a breakpoint asks of a block and a thread, and the part of that which a gate can test."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cudainfo.analysis.coordinates import Coordinates
from cudainfo.analysis.hierarchy import ResidentBlock, ResidentWarp
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.errors import UsageError
from cudainfo.model import Control, Dim3, Unavailable, lanes_of
from cudainfo.pages.grids import BLOCK_IDX, FLAT_BLOCK_IDX
from cudainfo.pages.lanes import LANES, Lane
from cudainfo.pages.warps import WARPS
from cudainfo.pages.watch import with_values
from cudainfo.query.evaluation import FilterMistake
from cudainfo.query.expressions import quote_in_filter
from cudainfo.query.threads import first_fitting, no_filter
from cudainfo.sass.gates import EVERY_BLOCK, LAST_INDEX, Gate, Span
from cudainfo.support.progress import ProgressLine
from filter_lang import FilterError
from filter_lang.fields import match_name
from filter_lang.parser import Node, parse

_MIRRORED = {"==": "==", "<": ">", "<=": ">=", ">": "<", ">=": "<="}


class Hit(NamedTuple):
    warp: ResidentWarp
    lane: int
    undecided: Unavailable | None = None
    """Why the filter has no answer in this thread, where it holds in none."""


class Conditions:
    def __init__(self, place: Coordinates, text: str = "", expressions: Sequence[str] = ()) -> None:
        """Raises UsageError. The expressions' types are not known yet, so with any only the syntax is checked."""
        if expressions and not text:
            raise no_filter()
        self.place, self.text, self.expressions = place, text, expressions
        self._filter = quote_in_filter(text, expressions)
        self._query = first_fitting((LANES, WARPS), text) if text and not expressions else None
        gates = [] if place.block is None else [Gate(*(Span(part, part) for part in place.block))]
        try:
            gates += [self._gate_of(parse(self._filter))] if text else []
        except FilterError as error:
            raise FilterMistake(error, self._filter) from None
        self.gate = _within_all(gates)
        """Every block in which the conditions can hold passes it."""
        if any(not low <= high <= LAST_INDEX for low, high in self.gate):
            raise UsageError(
                "No block can meet these conditions", "check --block, and the filter's bounds on the block"
            )

    def admits(self, block: ResidentBlock) -> bool:
        return self.gate.flat.low <= block.flat_idx <= self.gate.flat.high and self.may_admit(block.idx)

    def may_admit(self, index: Dim3) -> bool:
        return all(low <= part <= high for part, (low, high) in zip(index, self.gate, strict=False))

    def first_hit(self, gpu: Snapshot, warps: Iterable[ResidentWarp], control: Control | None) -> Hit | None:
        """Tries the active lanes of those warps. Raises CudainfoError if the filter does not suit the expressions."""
        chosen = (warp for warp in warps if self.admits(warp.block) and self.place.warp in (None, warp.index))
        lanes = [(warp, lane) for warp in chosen for lane in lanes_of(warp.raw.active_mask)]
        lanes = [(warp, lane) for warp, lane in lanes if self.place.thread in (None, warp.thread_idx(lane))]
        if not lanes or not self.text:
            return Hit(*lanes[0]) if lanes else None
        return self._first_match(gpu, lanes, control)

    def _first_match(self, gpu: Snapshot, lanes: list[Lane], control: Control | None) -> Hit | None:
        query = self._query
        if query is None:
            assert control
            pages = (with_values(page, self.expressions, gpu, control, lanes) for page in (LANES, WARPS))
            query = first_fitting(pages, self._filter)
        is_by_lane = query.page.name == LANES.name
        doubt = None
        with ProgressLine() as progress:
            for done, (warp, lane) in enumerate(lanes):
                progress.update(f"Testing thread {done:,} of the {len(lanes):,} at the breakpoint")
                found, undecided = query.matching(gpu, [(warp, lane) if is_by_lane else warp])
                if found:
                    return Hit(warp, lane)
                if undecided and not doubt:
                    doubt = Hit(warp, lane, Unavailable(next(iter(undecided))))
        return doubt

    def _gate_of(self, node: Node) -> Gate:
        """Looks only at comparisons of the block's index with whole numbers, joined by && and ||."""
        if node.form == "logical":
            return (_within_all if node.value == "&&" else _around)(list(map(self._gate_of, node.children)))
        if node.form != "binary":
            return EVERY_BLOCK
        left, right = node.children
        if node.value == "in":
            return _around([self._compared(left, "==", item) for item in right.children] or [EVERY_BLOCK])
        if node.value not in _MIRRORED:
            return EVERY_BLOCK
        mirrored = self._compared(right, _MIRRORED[node.value], left)
        return _within_all([self._compared(left, node.value, right), mirrored])

    def _compared(self, subject: Node, operator: str, value: Node) -> Gate:
        if subject.form == "member" and self._column(subject.children[0]) == BLOCK_IDX.name:
            axis = match_name(subject.value.value, "xyz")
            return _with_span(axis, operator, value) if axis else EVERY_BLOCK
        if self._column(subject) == FLAT_BLOCK_IDX.name:
            return _with_span("flat", operator, value)
        if self._column(subject) == BLOCK_IDX.name and operator == "==" and value.form == "tuple":
            return _within_all(
                [_with_span(axis, "==", part) for axis, part in zip("xyz", value.children, strict=False)]
            )
        return EVERY_BLOCK

    def _column(self, node: Node) -> str | None:
        if node.form not in ("name", "column") or match_name(node.value, self.expressions):
            return None
        return match_name(node.value, (BLOCK_IDX.name, FLAT_BLOCK_IDX.name))


def _with_span(axis: str, operator: str, value: Node) -> Gate:
    if value.form != "literal" or type(number := value.value) is not int or number >= LAST_INDEX:
        return EVERY_BLOCK
    low = {"==": number, ">=": number, ">": number + 1}.get(operator, 0)
    high = {"==": number, "<=": number, "<": number - 1}.get(operator, LAST_INDEX)
    return Gate(**{axis: Span(low, high)})


def _within_all(gates: Sequence[Gate]) -> Gate:
    axes = zip(EVERY_BLOCK, *gates, strict=True)
    return Gate(*(Span(max(span.low for span in spans), min(span.high for span in spans)) for spans in axes))


def _around(gates: Sequence[Gate]) -> Gate:
    axes = zip(*gates, strict=True)
    return Gate(*(Span(min(span.low for span in spans), max(span.high for span in spans)) for spans in axes))


def first_block(gate: Gate, grid_dim: Dim3) -> int | None:
    """No block of such a grid that passes the gate has a lower flat index. None if none can pass."""
    (x, y, z), (width, height, depth) = (span.low for span in gate[:3]), grid_dim
    flat = max(x + width * (y + height * z), gate.flat.low)
    return flat if x < width and y < height and flat < width * height * depth else None
