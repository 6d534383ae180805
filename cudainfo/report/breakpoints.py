"""Words what the breakpoints of `cudainfo break` have to tell."""

from __future__ import annotations

from cudainfo.breakpoints.conditions import Hit
from cudainfo.breakpoints.tracking import Request, Tracker
from cudainfo.cubin.names import short_name
from cudainfo.model import Unavailable
from cudainfo.model.breakpoints import Miss, MissKind, Progress, SlowKernel, Ungated
from cudainfo.support.phrases import counted, spell


def as_typed(request: Request) -> str:
    """The arguments of the command that sets it."""
    location, conditions, launch = request
    place = conditions.place
    block, thread = (index and ",".join(map(str, index)) for index in (place.block, place.thread))
    options = [("--launch", launch), ("--block", block), ("--warp", place.warp), ("--thread", thread)]
    options += [
        (flag, f"'{text}'")
        for flag, text in (*(("--eval", each) for each in conditions.expressions), ("--filter", conditions.text))
        if text
    ]
    return " ".join((str(location), *(f"{flag} {value}" for flag, value in options if value is not None)))


def describe_hit(number: int, tracker: Tracker, hit: Hit) -> str:
    thread = hit.warp.thread_idx(hit.lane) or ()
    text = f"Breakpoint {number} stopped in block {spell(hit.warp.block.idx)}, thread {spell(thread)}"
    if (launch := tracker.request.launch) is not None:
        likely = f", likely of launch {launch}, if no other launch of the kernel was running"
        text += f", of launch {launch}" if tracker.is_launch_sure else likely
    if hit.undecided:
        text += f", where its filter cannot be decided: {hit.undecided.reason}"
    return f"{text}. Other warps and blocks may be anywhere."


def describe_slow(number: int, slow: SlowKernel) -> str:
    return (
        f"Breakpoint {number} is slow, and stops every block of {short_name(slow.symbol)} to test it: {_why(slow.why)}."
    )


def _why(why: Ungated | Unavailable) -> str:
    if isinstance(why, Unavailable):
        return f"its module could not be changed, since {why.reason}"
    match why:
        case Ungated.LOADED_BEFORE:
            return "its module was loaded before the breakpoint was set; `run` again to make it fast"
        case Ungated.NO_RECORDER:
            return "the program runs without the recorder; `cudainfo record on`, and `run` it here to make it fast"
        case Ungated.NO_CUBIN_SEEN:
            return (
                "the driver compiled it from PTX or read it from a file, or the location was not found in its module "
                "beforehand; running again is no faster, but building with -arch=native may be"
            )
        case Ungated.ARCHITECTURE:
            return "cudainfo does not know this GPU's instructions, so running again is no faster"
        case Ungated.ENTRY:
            return "its first instruction cannot be moved, so running again is no faster"
        case Ungated.CALLED_FROM_OUTSIDE:
            return "no kernel of its module is known to call it, so running again is no faster"
        case Ungated.LOST_IN_LOADING:
            return "the driver has not loaded the changed code, so running again is no faster"


def describe_progress(number: int, progress: Progress) -> str:
    left = "" if progress.seconds_left is None else f", about {progress.seconds_left:,.0f} s to go"
    return f"Breakpoint {number}: block {progress.latest_block:,} of {progress.blocks:,} has started{left}"


def describe_miss(number: int, request: Request, miss: Miss) -> str:
    return f"Breakpoint {number} did not stop: {_missed(request, miss)}."


def _missed(request: Request, miss: Miss) -> str:
    location, conditions, launch = request
    match miss.kind:
        case MissKind.NO_CODE if location.line is None:
            return f"no kernel named {location} ran in this process; `cudainfo functions` lists those that are loaded"
        case MissKind.NO_CODE:
            return f"no kernel of this process has code of {location}; check the name, and that it has lines"
        case MissKind.TOO_FEW_LAUNCHES:
            return f"its kernel had {counted(miss.launches or 0, 'launch', 'launches')}, not counting those in graphs"
        case MissKind.LAUNCH_PASSED:
            return f"launch {launch} was made before its kernel was known; `run` again"
        case MissKind.GRID_TOO_SMALL:
            return f"no grid has such a block; outside graphs, none was larger than {spell(miss.largest or ())}"
        case MissKind.BLOCK_TOO_SMALL:
            return f"no block has such a thread; outside graphs, none was larger than {spell(miss.largest or ())}"
        case MissKind.FILTER_NEVER_HELD:
            return f"{conditions.text} held in none of the threads that were tested at {location}"
        case MissKind.NOT_REACHED:
            return f"no thread that it asks for was seen at {location}" + (f" in launch {launch}" if launch else "")
