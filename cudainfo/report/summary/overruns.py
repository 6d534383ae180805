"""Words a write that the guard found behind an allocation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from cudainfo.model import known
from cudainfo.model.summary.overruns import Overrun
from cudainfo.report.sections import Paragraph, ReportSection
from cudainfo.report.summary.bad_values import launches_text
from cudainfo.report.summary.host_text import place, with_source
from cudainfo.report.summary.running_tests import named
from cudainfo.support.phrases import counted, tensor_label


def as_section(overruns: Sequence[Overrun]) -> ReportSection:
    return ReportSection(None, [Paragraph(_headline(each), None, list(_facts(each))) for each in overruns])


def _headline(overrun: Overrun) -> str:
    tensor = overrun.tensor
    what = tensor_label(tensor.type, tensor.shape, overrun.size) if tensor else f"{overrun.size:,}-byte allocation"
    made = f", made at {place(overrun.made_at)}" if overrun.made_at else f" at {overrun.address:#x}"
    return f"Write past the end of {'' if tensor and tensor.shape else 'a '}{what}{made}"


def _facts(overrun: Overrun) -> Iterator[tuple[str, str]]:
    unit, step = ("element", overrun.element_size) if overrun.element_size else ("byte", 1)
    first, last = overrun.first // step, (overrun.end - 1) // step
    which = f"{unit} {first:,}" if first == last else f"{unit}s {first:,} to {last:,}"
    yield "Wrote", f"{which} of {overrun.size // step:,}; the {counted(overrun.slack, 'byte')} behind it do not fault"
    for at, launches in enumerate(overrun.launches):
        yield "" if at else "Given to", launches_text(launches)
        if test := known(launches.test):
            yield "", f"in {named(test)}"
    if overrun.more_launches:
        yield "", f"and {counted(overrun.more_launches, 'earlier launch', 'earlier launches')}"
    if overrun.may_lack_launches:
        yield "", "the record no longer has the oldest launches"
    if len(overrun.launches) == 1 and not overrun.may_lack_launches:
        yield "Writer", "likely that one, assuming that no copy or stored pointer led there"
    else:
        yield "Writer", f"unknown, because this is seen only {'at the free' if overrun.freed_at else 'at the end'}"
    if overrun.freed_at:
        yield "Freed", f"from {with_source(overrun.freed_at)}"
