"""Runs the replays of one kernel's warps, within a summary's budget of steps."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from cudainfo.analysis.arguments import Argument, arguments, passed
from cudainfo.analysis.code import CodeLocation
from cudainfo.analysis.hierarchy import ResidentGrid, ResidentWarp
from cudainfo.analysis.launch_constants import USUAL_STACK_POINTER, LaunchConstants, Windows
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.program import Program, program_of
from cudainfo.emulator.inputs import constants_of, paged_reader
from cudainfo.emulator.replay import Replay, Stop, Use
from cudainfo.emulator.warp import ReadMemory, WarpEmulator
from cudainfo.model import SHARED_OFFSET_MASK, WARP_SIZE, Dim3, Unavailable, Warp, known, lanes_of
from cudainfo.sass.defuse import EVERYTHING
from cudainfo.sass.instruction import INSTRUCTION_SIZE, TRUE_PREDICATE
from cudainfo.sass.opcodes import Space
from cudainfo.sass.statements import LONG, Expression
from cudainfo.sass.values import FIRST_PARAMETER, INVENTED
from cudainfo.support.caching import cached_on_self

MOST_STEPS, MOST_STEPS_IN_ALL = 25_000, 60_000
"""Of one replay, and of all in a summary. A step is an instruction in the lanes that are together."""
_STEPS_TO_CHECK = 1_500
"""What reading a warp's registers and solving for its lanes is counted as."""
_STEPS_TO_FIRST_USE = 5_000
TOO_LONG = Unavailable(f"the warp ran more than {MOST_STEPS:,} instructions, which is too many to repeat")
OUT_OF_BUDGET = Unavailable("only the first warps with this fault were run again")


class Subject(NamedTuple):
    """The warp to replay. It has no resident warp if it has exited."""

    block: Dim3
    warp_index: int
    warp: ResidentWarp | None = None
    neighbour: Warp | None = None
    """A resident warp of its block, through which shared memory is read."""

    @classmethod
    def of(cls, warp: ResidentWarp) -> Subject:
        return cls(warp.block.idx, warp.index, warp, warp.raw)


class Budget:
    def __init__(self) -> None:
        self.steps = MOST_STEPS_IN_ALL


class Tracing(Budget):
    """What the searches for a summary's bad values share."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: dict[object, tuple[int, int] | None] = {}
        """For an array and its bounds: how many elements are bad, and the first."""


class Replayer:
    """For one instruction of one grid."""

    def __init__(
        self, gpu: Snapshot, grid: ResidentGrid, kernel: CodeLocation, program: Program, budget: Budget
    ) -> None:
        self._gpu, self.grid, self.entry, self.program, self.budget = gpu, grid, kernel.pc, program, budget
        self.launch = constants_of(gpu, grid, kernel.cubin, self._windows())
        self.stack_pointer = USUAL_STACK_POINTER
        self._read_global = paged_reader(gpu.source)

    @classmethod
    def at(cls, gpu: Snapshot, grid: ResidentGrid, pc: int, budget: Budget) -> Replayer | Unavailable:
        kernel, place = gpu.kernel(grid), gpu.code.place(grid.raw.device, pc)
        if isinstance(kernel, Unavailable):
            return kernel
        if isinstance(place, Unavailable):
            return place
        if place.cubin is not kernel.cubin:
            return Unavailable("the instruction is in another module than the kernel")
        program = program_of(kernel.cubin, kernel.function, place.function)
        if not isinstance(program, Unavailable) and pc not in program.text:
            return Unavailable("nvdisasm printed no instruction there")
        return program if isinstance(program, Unavailable) else cls(gpu, grid, kernel, program, budget)

    def _windows(self) -> Windows | None:
        device = self.grid.raw.device
        windows = self._gpu.source.address_map(device).windows
        handles = [context.handle for context in self._gpu.source.contexts() if context.device == device]
        pairs = dict(zip(handles, zip(windows[::2], windows[1::2], strict=True), strict=False))
        pair = pairs.get(self.grid.raw.context or 0)
        return pair and Windows(pair[0].start, pair[1].start)

    def lanes(self, subject: Subject) -> int:
        return (1 << min(WARP_SIZE, self.grid.threads_per_block - subject.warp_index * WARP_SIZE)) - 1

    @cached_on_self
    def _stops(self, warp: ResidentWarp) -> dict[int, Stop]:
        source, raw, stops = self._gpu.source, warp.raw, {}
        self.budget.steps -= _STEPS_TO_CHECK
        uniform = ((f"UR{n}", source.uniform_register(raw, n)) for n in range(63))
        shared = {name: value for name, value in uniform if value is not None}
        for lane, pc in source.lane_pcs(raw).items():
            registers = {f"R{number}": value for number, value in enumerate(source.registers(raw, lane) or ())}
            predicates = ((f"P{n}", source.predicate(raw, lane, n)) for n in range(TRUE_PREDICATE))
            if registers:
                stops[lane] = Stop(pc, shared | registers | {name: int(p) for name, p in predicates if p is not None})
        return stops

    def memory(self, subject: Subject) -> ReadMemory:
        def read(space: Space, address: int, size: int) -> bytes | None:
            if space is Space.GLOBAL:
                data = self._read_global(address, size)
                return data if len(data) == size else None
            # In a cluster, the address may be another block's.
            if subject.neighbour is None or (self.grid.raw.cluster_dim and address > SHARED_OFFSET_MASK):
                return None
            return self._gpu.source.shared_memory(subject.neighbour, address, size)

        return read

    def run(
        self,
        subject: Subject,
        pc: int,
        watched: Sequence[Expression],
        is_bad: Callable[[int], bool] = lambda _address: False,
        reads_memory: bool = False,
        is_nearby: bool = False,
        mask: int | None = None,
        stops: Mapping[int, Stop] | None = None,
    ) -> Replay:
        """From the kernel's entry or, with `is_nearby`, only through the straight code before `pc`."""
        if stops is None:
            stops = self._stops(subject.warp) if subject.warp else {}
        mask = mask or self.lanes(subject)
        # A lane that is there but cannot be read would pass for one that has exited.
        mask &= sum(1 << lane for lane in stops) | (
            0 if is_nearby else ~subject.warp.raw.valid_mask if subject.warp else -1
        )
        for is_retry in (False, True):
            machine = WarpEmulator(self.program, self.launch, subject.block, subject.warp_index)
            machine.stack_pointer, machine.maybe_written = self.stack_pointer, EVERYTHING if is_nearby else 0
            machine.read_memory = self.memory(subject) if reads_memory else None
            run, steps = Replay(machine, pc, watched, stops), min(MOST_STEPS, max(self.budget.steps, _STEPS_TO_CHECK))
            run.go(self.program.run_up(pc) if is_nearby else self.entry, mask, steps, is_bad, once=is_nearby)
            self.budget.steps -= run.steps
            if is_retry or is_nearby or not run.stack_error or run.has_agreed:
                break
            self.stack_pointer += run.stack_error
        if is_retry and not run.has_agreed:
            self.stack_pointer = USUAL_STACK_POINTER
        return run

    def first_value(
        self, subject: Subject, pc: int, watched: Expression, changed: Mapping[int, int] | None = None
    ) -> tuple[int, int] | None:
        """Returns what a lane has on first coming to `pc`, and its origins. It is not checked against the registers.

        `changed` has other values for 8 bytes of the arguments, by offset. Every load gives 1.
        """
        layout, data = known(passed(self._gpu, self.grid)) or (None, b"")
        for offset, value in (changed or {}).items():
            data = data[:offset] + (value & LONG).to_bytes(8, "little") + data[offset + 8 :]
        start, lanes = layout.start if layout else 0, self.lanes(subject)
        launch = LaunchConstants(self.program.cubin, self.grid.raw, start, data, self._windows())
        launch.cluster_dims = self.launch.cluster_dims
        machine = WarpEmulator(self.program, launch, subject.block, subject.warp_index)
        machine.read_memory = lambda _space, _address, size: (1).to_bytes(size, "little")
        run = Replay(machine, pc, [watched], dict.fromkeys(lanes_of(lanes), Stop(pc + INSTRUCTION_SIZE, {})))
        run.go(self.entry, lanes, _STEPS_TO_FIRST_USE, lambda _address: True, once=True)
        self.budget.steps -= run.steps
        uses = (use for lane in lanes_of(lanes) for use in run.uses(lane) or ())
        return next(((number, use.origins) for use in uses if (number := use.numbers[0]) is not None), None)

    def uses(self, run: Replay, mask: int) -> tuple[list[Use], list[Use], int]:
        """The uses whose first value is known, the others, and how many lanes the replay could not follow."""
        by_lane = list(map(run.uses, lanes_of(mask)))
        uses = sorted(use for found in by_lane for use in found or ())
        is_known = [use.numbers[0] is not None and not use.origins & INVENTED for use in uses]
        kinds = ([use for use, flag in zip(uses, is_known, strict=True) if flag is wanted] for wanted in (True, False))
        return next(kinds), next(kinds), by_lane.count(None)

    def arguments_in(self, origins: int) -> list[Argument]:
        """The arguments that a value was computed from, with every word of theirs."""
        words = origins >> FIRST_PARAMETER
        found = known(arguments(self._gpu, self.grid, False)) or [] if words else []
        return [
            each for each in found if all(words >> at // 4 & 1 for at in (each.offset, each.offset + each.size - 1))
        ]
