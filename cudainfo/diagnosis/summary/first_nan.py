"""Turns the trap of the recorder's scan into the fault of the launch that made a NaN."""

from __future__ import annotations

import struct

from cudainfo.analysis.arguments import Argument, arguments, passed
from cudainfo.analysis.code import is_own
from cudainfo.analysis.hierarchy import ResidentGrid, ResidentWarp
from cudainfo.analysis.judged import judged_grid
from cudainfo.analysis.memory.ranges import MemoryRange
from cudainfo.analysis.origins import origin_of
from cudainfo.analysis.recorded import Recorded
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.breakpoints.locations import Location
from cudainfo.cubin.image import base_name
from cudainfo.cubin.names import full_name, short_name
from cudainfo.cubin.operations import described_kernel
from cudainfo.diagnosis.crash.elements import coordinates_in
from cudainfo.diagnosis.host_stacks import quoted_frame, quoted_origin
from cudainfo.diagnosis.summary import signatures
from cudainfo.model import known
from cudainfo.model.assumptions import Assumption
from cudainfo.model.exceptions import Code, exception_name
from cudainfo.model.scans import Finding, Reading, Stamp
from cudainfo.model.summary.faults import Cause, CauseKind, Fault
from cudainfo.model.summary.host import leading
from cudainfo.model.summary.nans import FirstNan, InfinityOrigin, ScannedTensor
from cudainfo.model.summary.parts import RowQuery


def nan_fault(gpu: Snapshot, warp: ResidentWarp, finding: Finding) -> Fault:
    scanning, recorded, stamp = warp.block.grid, known(gpu.recorded), finding.scan.stamp
    symbol = recorded.record.kernel_at(stamp.kernel) if recorded else None
    kernel, judged = described_kernel(symbol), judged_grid(gpu, scanning)
    given = (known(arguments(gpu, judged, False)) or []) if judged else []
    tensors = [_tensor(gpu, scanning, given, each, finding) for each in finding.readings]
    is_from_finite = not any(each.infinities_before for each in tensors)
    launch = origin_of(gpu.recorded, scanning)
    origin = quoted_origin(gpu, judged or scanning, launch, makes_nan=is_from_finite)
    line = leading(origin.forward_from) or leading(origin.captured_from) or leading(origin.launched_from)
    nan = FirstNan(
        is_infinity=finding.is_infinity,
        operation=kernel.operation,
        times=stamp.from_stack,
        break_at=_unique_name(recorded, symbol) if recorded and symbol else None,
        launch=stamp.of_kernel,
        clock=finding.clock,
        tensors=sorted(tensors, key=lambda each: not each.made),
        untyped=_untyped(gpu, judged, finding) if judged else 0,
        kernel_location=_location(gpu, judged) if judged else None,
    )
    has_tensors = bool(recorded and recorded.record.tensors)
    return Fault(
        exception=exception_name(Code.TRAP),
        code=int(Code.TRAP),
        signature=signatures.of_nan(finding.is_infinity, kernel.name, kernel.operation, line and line.location),
        rows=RowQuery("tensors", "GivenTo != null") if has_tensors else RowQuery("arguments"),
        device=warp.raw.device,
        sm=warp.raw.sm,
        kernel=kernel.name,
        full_name=symbol and full_name(symbol),
        stack=(),
        line=None,
        pc=None,
        access=None,
        detail=None,
        cause=_cause(nan),
        origin=origin,
        nan=nan,
        test=launch.test,
    )


def _location(gpu: Snapshot, judged: ResidentGrid) -> str | None:
    kernel = known(gpu.kernel(judged)) if judged.raw.entry_pc else None
    frames = known(gpu.code.frames(judged.raw.device, kernel.pc)) if kernel else None
    if not frames or not isinstance(frames[-1].line, int) or not is_own(frames[-1]):
        return None
    return f"{base_name(frames[-1].path)}:{frames[-1].line}"


def _cause(nan: FirstNan) -> Cause:
    assumptions = [Assumption.NONE_IN_UNTYPED] if nan.untyped else []
    made = nan.tensors[0]
    if nan.is_infinity:
        return Cause(CauseKind.MADE_INFINITY, assumptions=assumptions)
    if made.stale_nans == made.nans:
        return Cause(CauseKind.NAN_FROM_UNWRITTEN, assumptions=[Assumption.READS_OUTPUT])
    if any(each.infinities_before for each in nan.tensors):
        return Cause(CauseKind.NAN_FROM_INFINITY, assumptions=[Assumption.USES_INFINITY, *assumptions])
    return Cause(CauseKind.MADE_NAN, assumptions=assumptions)


def _tensor(
    gpu: Snapshot, scanning: ResidentGrid, given: list[Argument], reading: Reading, finding: Finding
) -> ScannedTensor:
    holder, recorded = gpu.addresses.holder(reading.address, scanning), known(gpu.recorded)
    tensor = holder.tensor if holder and holder.tensor and holder.tensor.element_size == reading.element_size else None
    argument = next((each for each in given if each.offset == reading.argument_offset and each.is_whole), None)
    if finding.is_infinity:
        made = reading.infinities if reading.has_new_infinities else 0
    else:
        made = (reading.computed_nans or reading.nans) if reading.has_new_nans else 0
    first = reading.first_nan if made and not finding.is_infinity else reading.first_infinity
    stack = holder and holder.allocated_from
    return ScannedTensor(
        address=reading.address,
        type=reading.type,
        elements=reading.elements,
        shape=tensor and tensor.shape,
        argument=argument and argument.parameter.number,
        name=argument and argument.name,
        made_at=quoted_frame(recorded.host.stack(stack)) if recorded and stack else None,
        least=reading.least,
        greatest=reading.greatest,
        zeros=reading.zeros,
        nans=reading.nans,
        infinities=reading.infinities,
        made=made,
        first=first,
        coordinates=coordinates_in(tensor, first),
        was_unwritten=reading.was_unwritten,
        stale_nans=reading.nans_before,
        infinities_before=reading.infinities_before,
        infinity_from=(
            _infinity_origin(recorded, reading.infinity_from)
            if recorded and reading.infinity_from and reading.infinities_before
            else None
        ),
    )


def _infinity_origin(recorded: Recorded, stamp: Stamp) -> InfinityOrigin:
    host, forward = recorded.host, recorded.host.backward_pass(stamp.stack).forward
    places = quoted_frame(host.stack(stamp.stack)), quoted_frame(host.stack(forward)) if forward else None
    kernel = described_kernel(recorded.record.kernel_at(stamp.kernel))
    return InfinityOrigin(*kernel, *places, stamp.from_stack, stamp.writes_constants)


def _unique_name(recorded: Recorded, symbol: str) -> str:
    """A short name also stands for other instances of its template, and for those in other namespaces."""
    name, others = short_name(symbol), (each for each in recorded.record.kernels if each != symbol)
    return symbol if "(" in name or any(map(Location(name).names, others)) else name


def _untyped(gpu: Snapshot, judged: ResidentGrid, finding: Finding) -> int:
    """A typed pointer or a typed tensor that was not scanned holds no floats."""
    layout, data = known(passed(gpu, judged)) or (None, b"")
    typed = {each.offset for each in (layout.each if layout else ()) if _points_to_integers(each.type)}
    words = enumerate(struct.unpack_from(f"<{len(data) // 8}Q", data))
    holders = {gpu.addresses.holder(word, judged) for at, word in words if word >> 32 and 8 * at not in typed}
    scanned = {each.address for each in finding.readings}
    return sum(_is_untyped(gpu, each) for each in holders if each and each.address not in scanned)


def _points_to_integers(kind: str | None) -> bool:
    return bool(kind and kind.endswith("*") and any(word in kind.split() for word in ("int", "long", "short", "bool")))


def _is_untyped(gpu: Snapshot, holder: MemoryRange) -> bool:
    """In PyTorch, a word that points between tensors is an old one in a structure's padding."""
    if holder.tensor:
        return holder.tensor.type is None
    return not (recorded := known(gpu.recorded)) or not recorded.record.tensors
