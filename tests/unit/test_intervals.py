from hypothesis import given
from hypothesis import strategies as st

from cudainfo.support.intervals import Intervals


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 12))), st.integers(-1, 45))
def test_it_finds_what_a_scan_does(pairs, point):
    spans = [range(start, start + size) for start, size in pairs]
    index = Intervals((span.start, span.stop, number) for number, span in enumerate(spans))
    holders = [number for number, span in enumerate(spans) if point in span]
    assert (index.at(point), index.first_at(point)) == (holders, holders[0] if holders else None)
    before, after = (None if number is None else spans[number] for number in index.around(point))
    assert getattr(before, "stop", None) == max((span.stop for span in spans if span.start <= point), default=None)
    assert getattr(after, "start", None) == min((span.start for span in spans if span.start > point), default=None)
