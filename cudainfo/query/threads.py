"""Searches the threads with a filter, for `focus` and `freeze`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from cudainfo.analysis.coordinates import Coordinates
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.errors import UsageError
from cudainfo.model import Control, lanes_of, lowest_lane
from cudainfo.pages import Page
from cudainfo.pages.lanes import LANES, Lane
from cudainfo.pages.warps import WARPS
from cudainfo.pages.watch import with_values
from cudainfo.query.evaluation import FilterMistake, Query, View
from cudainfo.query.expressions import checked, quote_in_filter, split_expressions
from cudainfo.query.watching import prepared
from cudainfo.support.progress import ProgressLine


def first_fitting(pages: Iterable[Page], text: str) -> Query:
    """The query on the first page that has the filter's columns."""
    errors = []
    for page in pages:
        try:
            return Query(page, View(text))
        except FilterMistake as error:
            errors.append(error)
    raise max(errors, key=lambda mistake: mistake.error.start)


def no_filter() -> UsageError:
    return UsageError("--eval gives values for a filter to test", "add one, as in --eval e --filter 'isnan(e)'")


class ValueSearch:
    """A filter that uses C expressions. It tries every thread, unless it needs a column that only warps have."""

    def __init__(
        self,
        text: str,
        typed: Sequence[str],
        frame: str | None,
        read: Callable[[], Snapshot],
        control: Control | None,
    ) -> None:
        if not text:
            raise no_filter()
        if not (expressions := checked(split_expressions(", ".join(typed)))):
            raise UsageError("No expression is given", "name a variable, as in --eval e")
        self.expressions, _ = prepared(expressions, read, control, Coordinates(), frame)
        assert control
        self._gpu = gpu = read()
        # One active lane of each warp and one that is not, to learn the expressions' types.
        masks = (
            (warp, mask)
            for warp in gpu.warps
            for mask in (warp.raw.active_mask, warp.raw.valid_mask ^ warp.raw.active_mask)
        )
        samples = [(warp, lowest_lane(mask)) for warp, mask in masks if mask]
        pages = (with_values(page, self.expressions, gpu, control, samples) for page in (LANES, WARPS))
        self.query = first_fitting(pages, quote_in_filter(text, self.expressions))
        self.undecided = Counter[str]()

    def matches(self) -> Iterator[Lane]:
        """Yields the first matching thread of each warp. Evaluating is slow, so it goes no further than it is asked."""
        threads, warps = self.query.page.threads, self._gpu.warps
        assert threads
        with ProgressLine() as progress:
            for done, warp in enumerate(warps):
                progress.update(f"Evaluating in warp {done:,} of {len(warps):,}")
                rows: list[object] = (
                    [(warp, lane) for lane in lanes_of(warp.raw.valid_mask)] if threads.is_by_lane else [warp]
                )
                found, undecided = self.query.matching(self._gpu, rows)
                if found:
                    yield threads.lane_of(found[0])
                else:
                    self.undecided += undecided

    @property
    def notices(self) -> list[str]:
        threads = self.query.page.threads
        by_warp = "The filter uses a column of the warps page, so only each warp's first active thread is evaluated."
        return [*self.query.notices, *(() if threads and threads.is_by_lane else (by_warp,))]
