"""The contexts, modules and functions pages."""

from collections.abc import Callable
from typing import Any, NamedTuple

from cudainfo.analysis.occupancy import pressure
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin import properties
from cudainfo.cubin.elf import DAMAGE, DAMAGED, FunctionSymbol
from cudainfo.cubin.image import Cubin, Frame, base_name
from cudainfo.cubin.names import short_name
from cudainfo.model import Context, Module, Unavailable
from cudainfo.pages.common import line_columns, name_columns
from cudainfo.pages.declaration import FIRST_UNLINKED, ON_REQUEST, Column, Page, Read, Style, derived
from cudainfo.pages.hardware import no_context_notes

_NO_SETTING = Unavailable(
    "it is a setting of cuda-gdb 12, which later versions and dumps do not have",
    remedy="debug the program with cuda-gdb 12.9",
)
_NOT_LOADED = Unavailable(
    "the driver has not loaded the function; it does so on first use",
    remedy="run the program with `CUDA_MODULE_LOADING=EAGER`",
)


def _device_name(gpu: Snapshot, context: Context) -> str | None:
    return next((device.name for device in gpu.source.devices() if device.id == context.device), None)


def _preemption(gpu: Snapshot, _: Context) -> bool | Unavailable:
    setting = gpu.source.software_preemption()
    return _NO_SETTING if setting is None else setting


def _grid_count(gpu: Snapshot, context: Context) -> int | Unavailable:
    handles = [gpu.context_handle(grid) for grid in gpu.launched_grids if grid.raw.device == context.device]
    return next((handle for handle in handles if isinstance(handle, Unavailable)), handles.count(context.handle))


CONTEXTS = Page(
    "contexts",
    "The process's contexts on all devices.",
    lambda gpu: sorted(gpu.source.contexts(), key=lambda context: (context.device, context.handle)),
    (
        Column("CUcontext", Style.ADDRESS, 1, "The context's handle", lambda _, context: context.handle),
        Column("Device", Style.NUMBER, 1, "The device's number", lambda _, context: context.device),
        Column("Device Name", Style.TEXT, 3, "Its product name", _device_name),
        Column("SW Preemption", Style.FLAG, 4, "The debugger's `software_preemption` setting", _preemption),
        Column(
            "# Modules",
            Style.NUMBER,
            2,
            "Modules in it, the driver's own included",
            lambda gpu, context: sum(module.context == context.handle for module in gpu.source.modules()),
        ),
        Column("# Grids", Style.NUMBER, 2, "Its grids on the device, or known to be queued", _grid_count),
    ),
    no_context_notes,
    identity=("CUcontext",),
    named_by=("CUcontext",),
    counted_by="# Contexts",
    row_link="# Modules",
)


def _modules(gpu: Snapshot) -> list[Module]:
    from cudainfo.analysis import ownership

    return ownership.modules(gpu)


def _unless_damaged(read: Callable[..., Any], *arguments: object) -> Any:
    try:
        return read(*arguments)
    except DAMAGE:
        return DAMAGED


def _of_cubin(read: Callable[[Cubin], Any]) -> Read:
    def read_module(gpu: Snapshot, module: Module) -> Any:
        cubin = gpu.code.cubin(module)
        return cubin if isinstance(cubin, Unavailable) else _unless_damaged(read, cubin)

    return read_module


def _module_name(cubin: Cubin) -> str | Unavailable:
    functions = sorted(cubin.functions, key=lambda function: not function.is_kernel)
    if not functions:
        return Unavailable("a module is named after its source or its code, and this one holds only data")
    paths = (cubin.frames(function, function.address)[-1].path for function in functions if function.address)
    return base_name(next((path for path in paths if isinstance(path, str)), "")) or short_name(functions[0].name)


_CUCONTEXT = Column("CUcontext", Style.ADDRESS, 6, "The context's handle", lambda _, module: module.context)
_CUMODULE = Column("CUmodule", Style.ADDRESS, 2, "The module's handle", lambda _, module: module.handle)
_DEVICE = Column("Device", Style.NUMBER, ON_REQUEST, "The device's number", lambda _, module: module.device)

MODULES = Page(
    "modules",
    "The loaded modules: yours first, then the libraries' and the driver's own.",
    _modules,
    (
        _CUCONTEXT,
        _CUMODULE,
        _DEVICE,
        Column("Name", Style.TEXT, 1, "Its source file; without lines, its first kernel", _of_cubin(_module_name)),
        Column("Architecture", Style.TEXT, 4, "What it is compiled for", _of_cubin(lambda c: f"sm_{c.elf.sm_version}")),
        Column(
            "Debug Info",
            Style.TEXT,
            3,
            "Whether it was built with `-G`, with `-lineinfo` or with neither",
            _of_cubin(properties.debug_info),
            properties.DEBUG_INFO_LEVELS,
        ),
        Column(
            "Dynamic Parallelism",
            Style.FLAG,
            5,
            "Whether its kernels launch kernels",
            _of_cubin(properties.launches_kernels),
        ),
        Column("# Functions", Style.NUMBER, 3, "Functions that it defines", _of_cubin(lambda c: len(c.functions))),
    ),
    no_context_notes,
    identity=("CUmodule",),
    named_by=("CUmodule",),
    counted_by="# Modules",
    row_link="# Functions",
)


class _Function(NamedTuple):
    module: Module
    cubin: Cubin
    symbol: FunctionSymbol


def _functions(gpu: Snapshot) -> list[_Function]:
    from cudainfo.analysis import ownership

    return list(map(_Function._make, ownership.functions(gpu)))


def _function_notes(gpu: Snapshot) -> list[str]:
    cubins = map(gpu.code.cubin, gpu.source.modules())
    reasons = dict.fromkeys(cubin.reason for cubin in cubins if isinstance(cubin, Unavailable))
    return [*no_context_notes(gpu), *(f"Some functions are missing because {reason}." for reason in reasons)]


def _peak(_: Snapshot, function: _Function) -> pressure.Peak | Unavailable:
    counts = pressure.of_function(function.cubin, function.symbol, is_scanning=True)
    return counts if isinstance(counts, Unavailable) else pressure.peak(counts)


def _peak_frame(gpu: Snapshot, function: _Function) -> Frame | Unavailable:
    peak = _peak(gpu, function)
    return peak if isinstance(peak, Unavailable) else pressure.own_frame(function.cubin, function.symbol, peak.pc)


_PRESSURE_COLUMNS = (
    Column(
        "Max Live Registers",
        Style.NUMBER,
        ON_REQUEST,
        "The most registers in use at any instruction, by nvdisasm",
        derived(_peak, lambda peak: peak.registers),
    ),
    *line_columns(_peak_frame, "Max Live", ON_REQUEST, "The first line with that many, outside the toolkit's headers"),
)

FUNCTIONS = Page(
    "functions",
    "The kernels and device functions of every module, yours first.",
    _functions,
    (
        _CUCONTEXT.via(lambda function: function.module, rank=8),
        _CUMODULE.via(lambda function: function.module, rank=6),
        _DEVICE.via(lambda function: function.module),
        *name_columns(lambda _, function: function.symbol.name, "Name", 1, "Its qualified name"),
        Column("Mangled Name", Style.TEXT, 9, "Its symbol", lambda _, function: function.symbol.name),
        Column("Address", Style.ADDRESS, 2, "Its first instruction", lambda _, f: f.symbol.address or _NOT_LOADED),
        Column("Size", Style.NUMBER, 5, "Bytes of code", lambda _, function: function.symbol.size),
        Column("Is Kernel", Style.FLAG, 2, "Whether it can be launched", lambda _, f: f.symbol.is_kernel),
        Column(
            "Registers",
            Style.NUMBER,
            3,
            "Registers for each thread, as compiled",
            lambda _, function: _unless_damaged(properties.registers, function.cubin, function.symbol),
        ),
        Column(
            "Shared Memory",
            Style.NUMBER,
            4,
            "Bytes of static shared memory that a kernel declares",
            lambda _, function: _unless_damaged(properties.static_shared_memory, function.cubin, function.symbol),
        ),
        *(column._replace(is_costly=True) for column in _PRESSURE_COLUMNS),
    ),
    _function_notes,
    identity=("CUmodule", "Mangled Name"),
    counted_by="# Functions",
    row_link="CUmodule",
    start_column=FIRST_UNLINKED,
    entry_point=lambda _, f: (f.module.device, f.symbol.address) if f.symbol.address else None,
)
