"""Words the calls that failed, and what held the GPU's memory when it ran out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod

from cudainfo.model import Unavailable, known
from cudainfo.model.failed_calls import OUT_OF_MEMORY
from cudainfo.model.summary.failures import BrokenLimit, FailedLaunch, Failure, Holder, Limit, MemoryUse, Share, Use
from cudainfo.model.summary.host import leading
from cudainfo.report.sections import Paragraph, ReportSection, at_most
from cudainfo.report.summary.assumptions import graded
from cudainfo.report.summary.host_text import place, with_source
from cudainfo.support.phrases import counted, in_units, spell

MOST_HOLDERS = 6
_MOST_FAILURES, _MOST_CALLERS = 3, 2
_LARGE_CONTEXT = 3 << 30
_STATUSES = {
    1: "invalid value",
    OUT_OF_MEMORY: "out of memory",
    201: "invalid context",
    209: "the kernel has no code for this GPU; build it with -arch=native",
    222: "its PTX is newer than the driver",
    400: "invalid handle",
    701: "out of resources",
    720: "cooperative launch too large",
    800: "not permitted",
    801: "not supported",
    900: "not permitted during a capture",
    906: "not permitted in the legacy stream during a capture",
    912: "invalid cluster size",
}
_RUNTIME_NAMES = {f"cuMemAlloc{kind}": f"cudaMalloc{kind}" for kind in ("", "Async", "Managed", "Pitch")}
_Facts = Iterator[tuple[str, str]]


def as_sections(failures: Sequence[Failure], show_all: bool) -> Iterator[ReportSection]:
    """Sections may be empty."""
    unsurvived = [each for each in failures if not each.was_survived]
    for failure in unsurvived:
        if failure.memory:
            yield ReportSection(None, [finding(failure)])
            yield from _memory_sections(failure, failure.memory, show_all)
    # The first is the likeliest cause of the others.
    others = [finding(each) for each in reversed(unsurvived) if not each.memory]
    yield ReportSection(None, at_most(others, None if show_all else _MOST_FAILURES, "calls that failed"))
    if show_all:
        yield ReportSection("Failed, and tried again or survived", [finding(f) for f in failures if f.was_survived])


def behind_null(failure: Failure) -> _Facts:
    free = "" if failure.free is None else f", with {in_units(failure.free)} free"
    text = f"left by a failed {_allocation(failure)} ({_STATUSES.get(failure.status, failure.status)}{free})"
    yield "Null", graded(text, failure.assumptions)
    if frame := leading(failure.called_from):
        yield "Failed", f"at {with_source(frame)}"


def _allocation(failure: Failure) -> str:
    """As in "cuMemAlloc of 128.0 GiB"."""
    kind = {"Host": " of pinned host memory", "Managed": " of managed memory"}.get(failure.memory_type or "", "")
    size = in_units(failure.size or 0) + kind
    by = f" by {failure.library}" if failure.library else ""
    return f"{_call(failure)} of {size}{by}" if failure.function else f"a tensor of {size}"


def _call(failure: Failure) -> str | None:
    """Most programs call the runtime, whose name for it is the one in their source."""
    is_of_runtime = any((frame.function or "").startswith("cuda") for frame in known(failure.called_from) or ())
    return _RUNTIME_NAMES.get(failure.function or "", failure.function) if is_of_runtime else failure.function


def _origin(failure: Failure) -> str:
    return f", from {with_source(frame)}" if (frame := leading(failure.called_from)) else ""


def finding(failure: Failure) -> Paragraph:
    if launch := failure.launch:
        name = launch.kernel or ("a graph" if failure.function == "cuGraphLaunch" else "a kernel")
        headline = f"Refused launch of {name}{_origin(failure)}"
    else:
        what = "Out of memory for" if failure.status == OUT_OF_MEMORY else "Refused"
        headline = f"{what} {_allocation(failure)}{_origin(failure)}"
    return Paragraph(headline, None, list(_facts(failure)))


def _facts(failure: Failure) -> _Facts:
    if launch := failure.launch:
        yield from (("" if at else "Cause", _limit(each, launch)) for at, each in enumerate(launch.broken))
        if any((*launch.grid, *launch.block)):
            shared = launch.shared_memory and f", with {counted(launch.shared_memory, 'byte')} of dynamic shared memory"
            yield "Grid", f"{spell(launch.grid)} blocks of {spell(launch.block)} threads{shared or ''}"
        if failure.status == OUT_OF_MEMORY and launch.local_memory:
            yield "Local", f"{counted(launch.local_memory, 'byte')} for each thread that the GPU can hold"
    if failure.free is not None:
        yield "Free", in_units(failure.free) + _remark_on_free(failure, failure.free)
    if failure.function:
        named = f" ({_STATUSES[failure.status]})" if failure.status in _STATUSES else ""
        yield "Status", f"{failure.function} returned {failure.status}{named}"
    if failure.times > 1:
        yield "Count", f"{failure.times:,} from here; this is the latest"
    if isinstance(failure.called_from, Unavailable):
        yield "Called", f"from an unknown line, because {failure.called_from.reason}"
    elif (frame := leading(failure.called_from)) and not frame.line and not frame.library:
        yield "Line", "unknown; build the host's code with -g, which -lineinfo leaves out"
    if launch and not failure.library and not failure.was_survived:
        yield "Effect", "it did not run; cudaGetLastError() tells of that, and a synchronisation does not"


def _remark_on_free(failure: Failure, free: int) -> str:
    # PyTorch asks the driver for up to 20 MiB more than the tensor needs.
    if failure.function is None and free > (failure.size or 0) + (64 << 20):
        return ", which is enough; likely a limit refused it, such as set_per_process_memory_fraction"
    if failure.memory and (failure.size or 0) > failure.memory.total:
        return "; it asked for more than the whole GPU has"
    return ""


def _limit(broken: BrokenLimit, launch: FailedLaunch) -> str:
    asked, allowed, axis = f"{broken.asked:,}", f"{broken.allowed:,}", broken.axis
    match broken.limit:
        case Limit.EMPTY:
            return "a dimension is 0, so there is nothing to run"
        case Limit.GRID_DIMENSION:
            return f"the grid has {asked} blocks in {axis}, and may have {allowed}"
        case Limit.BLOCK_DIMENSION:
            return f"a block has {asked} threads in {axis}, and may have {allowed}"
        case Limit.THREADS:
            return f"a block has {asked} threads, and may have {allowed}"
        case Limit.REGISTERS:
            return (
                f"{launch.registers} registers x {prod(launch.block):,} threads take {asked} registers, rounded up, "
                f"and a block may have {allowed}; use at most {launch.most_threads} threads, or __launch_bounds__"
            )
        case Limit.LAUNCH_BOUNDS:
            return f"a block has {asked} threads, and the kernel's __launch_bounds__ allow {allowed}"
        case Limit.SHARED_MEMORY:
            return f"a block needs {asked} bytes of shared memory, static and dynamic, and this GPU allows {allowed}"
        case Limit.SHARED_MEMORY_OPT_IN:
            remedy = "raise its cudaFuncAttributeMaxDynamicSharedMemorySize"
            return f"{asked} bytes of dynamic shared memory are more than the kernel's {allowed}; {remedy}"
        case Limit.CLUSTER_SIZE:
            return f"a cluster has {asked} blocks, and may have {allowed}"
        case Limit.CLUSTER_DIVIDES_GRID:
            return f"the grid's {asked} blocks in {axis} are no multiple of the cluster's {allowed}"
        case Limit.REQUIRED_CLUSTER:
            return f"a cluster has {asked} blocks in {axis}, and the kernel's __cluster_dims__ say {allowed}"
        case Limit.COOPERATIVE_BLOCKS:
            return f"all {asked} blocks of a cooperative launch must be resident at once, and {allowed} can be"


def share_name(share: Share) -> str:
    match share.use:
        case Use.TENSORS:
            return "tensors"
        case Use.CACHED:
            return "cached by PyTorch"
        case Use.LIBRARY:
            return share.library or "a library"
        case Use.PROGRAM:
            return "the program's own allocations"
        case Use.UNRECORDED:
            return "the context, loaded code, and any other process"
        case Use.FREE:
            return "free"


def _remark(share: Share, failure: Failure, memory: MemoryUse) -> str:
    if share.use is Use.CACHED and failure.function:
        return ", which nothing else can use until torch.cuda.empty_cache()"
    if share.use is Use.CACHED and memory.largest_cached:
        is_split = memory.largest_cached < (failure.size or 0) <= share.size
        remedy = "; try PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True" if is_split else ""
        return f", in pieces of at most {in_units(memory.largest_cached)}{remedy}"
    if share.use is Use.UNRECORDED and share.size > _LARGE_CONTEXT:
        return "; that is much for a context, and nvidia-smi lists the processes"
    return ""


def _sized(size: int, text: str) -> str:
    return f"{in_units(size):>10}  {text}"


def holder_name(holder: Holder) -> str:
    return with_source(holder.made_from) if holder.made_from else "from an unknown line"


def _holder(holder: Holder, show_all: bool) -> Paragraph:
    amount = counted(holder.blocks, "tensor" if holder.are_tensors else "allocation")
    amount += f" by {holder.library}" if holder.library else ""
    if holder.largest:
        amount += f", {'the largest ' if holder.blocks > 1 else ''}{holder.largest}"
    details = [amount + (f"; keeps growing, by {in_units(holder.growth)} each round" if holder.growth else "")]
    details += [f"called from {with_source(each)}" for each in holder.callers[:1]]
    if outer := holder.callers[1 : None if show_all else 1 + _MOST_CALLERS]:
        details.append(f"from {', from '.join(map(place, outer))}")
    details += [f"used at {with_source(holder.used_from)}"] if holder.used_from else []
    return Paragraph(_sized(holder.size, holder_name(holder)), None, [("", " " * 10 + each) for each in details])


def _memory_sections(failure: Failure, memory: MemoryUse, show_all: bool) -> Iterator[ReportSection]:
    shares = [_sized(each.size, share_name(each) + _remark(each, failure, memory)) for each in memory.shares]
    yield ReportSection(f"The GPU's {in_units(memory.total)} at that moment", list(map(Paragraph, shares)))
    shown = memory.holders[: None if show_all else MOST_HOLDERS]
    lines = [_holder(each, show_all) for each in shown]
    if rest := memory.holders[len(shown) :]:
        more = f"{counted(len(rest), 'more line')}; `cudainfo summary --all` on the record shows them"
        lines.append(Paragraph(_sized(sum(each.size for each in rest), more)))
    yield ReportSection("Held, by the line that made it", lines)
    notes = [] if memory.is_complete else ["The record no longer has all that was live then, so lines may hold more."]
    if any(each.growth and each.are_tensors for each in shown):
        notes.append(
            "Something keeps each round's tensors. A kept loss or output keeps its whole graph, "
            "unless it is detached or made under torch.no_grad()."
        )
    yield ReportSection(None, list(map(Paragraph, notes)))
