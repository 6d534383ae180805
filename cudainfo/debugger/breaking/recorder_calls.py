"""Answers the recorder when the program is about to load an image, or makes a launch that is counted."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

import gdb

from cudainfo.breakpoints.images import Replacement, replacement
from cudainfo.breakpoints.tracking import Notice, Phase, Tracker
from cudainfo.cubin.elf import DAMAGE, DAMAGED
from cudainfo.debugger.state import recording
from cudainfo.errors import SourceError, Unavailable
from cudainfo.recorder import layout
from cudainfo.recorder.debugging import LaunchCounters, Launched
from cudainfo.recorder.structures import Entry


def _read(address: int, size: int) -> bytes:
    return bytes(gdb.selected_inferior().read_memory(address, size))


def _argument(structure: str) -> tuple[int, Entry]:
    frame, form = gdb.selected_frame(), layout.form_of(structure)
    address = int(frame.read_register("x0" if "aarch64" in frame.architecture().name() else "rdi"))
    return address, form.unpack_at(_read(address, form.size), 0)


class RecorderCalls:
    """Of one process."""

    def __init__(self) -> None:
        self._counters: LaunchCounters | None = None
        self._waiting: dict[int, Replacement] = {}
        """By the address of the offer, until the recorder has made room."""
        self._notice: Notice | None = None
        self._marked: set[int] = set()

    def find_record(self) -> bool:
        if not self._counters and (path := recording.record_path()):
            self._counters = LaunchCounters(path)
        return self._counters is not None

    def kernels(self) -> list[Launched] | None:
        """They outlive the process, if `find_record` was called in time. Raises SourceError."""
        return self._counters.read() if self._counters else None

    def answer_offer(self, trackers: Sequence[Tracker], majors: Callable[[], Collection[int]]) -> None:
        address, offer = _argument("Offer")
        if offer.copy:
            gdb.selected_inferior().write_memory(offer.copy, self._waiting.pop(address).at(offer.copy))
            offer = offer._replace(is_written=1)
        elif found := _replacement(offer.image, trackers, majors()):
            self._waiting[address] = found
            offer = offer._replace(size=len(found.at(0)))
        gdb.selected_inferior().write_memory(address, layout.form_of("Offer").pack(offer))

    def take_notice(self) -> None:
        kernel, has_returned, is_drained = _argument("LaunchNotice")[1]
        self._notice = Notice(kernel, bool(has_returned), bool(is_drained))

    def count_launches(self, trackers: Sequence[Tracker]) -> None:
        """Brings the trackers up to date, and tells the recorder when to call again. Raises SourceError."""
        is_needed = self._marked or any(each.request.launch for each in trackers)
        if not (is_needed and self.find_record() and self._counters):
            return
        kernels, notice, self._notice = self._counters.read(), self._notice, None
        left = {each: count for each in trackers if (count := each.count(kernels, notice))}
        counted = {kernel.number for each in left for kernel in each.own(kernels)}
        awaited = {each.awaited.number for each in left if each.awaited and each.phase is Phase.DURING}
        # One counter serves all breakpoints. It may end early for any of them, but never late.
        for number in counted | self._marked:
            counter, least = min(counted) if number in counted else 0, min(left.values(), default=0)
            self._counters.write(number, counter=counter, left=least, is_awaited=number in awaited)
        self._marked = counted


def _replacement(image: int, trackers: Sequence[Tracker], majors: Collection[int]) -> Replacement | None:
    try:
        return replacement(_read, image, trackers, majors)
    except gdb.MemoryError:  # The driver will tell the program.
        return None
    except (SourceError, *DAMAGE) as error:
        for tracker in trackers:
            tracker.unseen = Unavailable.because_of(error) if isinstance(error, SourceError) else DAMAGED
        return None
