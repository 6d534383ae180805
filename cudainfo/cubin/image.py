"""One module image: its functions, and the source and code at an address."""

import struct
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from typing import NamedTuple

from cudainfo.cubin.dwarf.inlining import InlinedCall, read_inlined_calls
from cudainfo.cubin.dwarf.line_table import LineTable, Location
from cudainfo.cubin.elf import DAMAGE, Elf, FunctionSymbol
from cudainfo.model import Unavailable
from cudainfo.model.host_stacks import FileVersion
from cudainfo.sass.cfg import Cfg
from cudainfo.sass.gates import without_gates
from cudainfo.sass.instruction import KNOWN_ARCHITECTURES
from cudainfo.support.grouping import grouped

NO_LINES = Unavailable(
    "the code was built without line information",
    "add -lineinfo or -G",
    remedy="build with `nvcc -lineinfo` or `nvcc -G`",
)
_NO_TRITON_LINES = Unavailable(NO_LINES.cause, "unset TRITON_DISABLE_LINE_INFO")
_NO_LINE_HERE = Unavailable("the compiler recorded no line for this code")
_R_CUDA_64 = 2
_EIFMT_SIZED = 4
_EIATTR_MAX_THREADS, _EIATTR_REQNTID, EIATTR_KPARAM_INFO = 0x05, 0x10, 0x17


@cache
def base_name(path: str | Unavailable) -> str | Unavailable:
    return path if isinstance(path, Unavailable) else path.replace("\\", "/").rpartition("/")[2]


class Frame(NamedTuple):
    symbol: str
    path: str | Unavailable
    line: int | Unavailable

    @property
    def file_and_line(self) -> str | None:
        return None if isinstance(self.line, Unavailable) else f"{base_name(self.path)}:{self.line}"


class Cubin:
    def __init__(self, image: bytes | memoryview) -> None:
        """Raises one of elf.DAMAGE for an image that cannot be read."""
        self.elf = Elf(image)
        self.symbols = self.elf.function_symbols()
        self.functions = [symbol for symbol in self.symbols if symbol.section]
        # A section's largest function comes first; any others were compiled into it.
        self._by_section = grouped((each.section, each) for each in sorted(self.functions, key=lambda each: -each.size))
        owners = (functions[0] for functions in self._by_section.values())
        self._loaded = sorted((owner for owner in owners if owner.address), key=lambda owner: owner.address)
        self._cfgs: dict[int, Cfg] = {}

    def owner(self, function: FunctionSymbol) -> FunctionSymbol:
        """The function that owns the section which this one is in. That is usually the function itself."""
        return self._by_section[function.section][0]

    def in_section_of(self, function: FunctionSymbol) -> list[FunctionSymbol]:
        return self._by_section[function.section]

    def function_at(self, pc: int) -> FunctionSymbol | None:
        before = bisect_right(self._loaded, pc, key=lambda owner: owner.address)
        candidates = self._by_section[self._loaded[before - 1].section] if before else []
        return next((f for f in reversed(candidates) if f.address <= pc < f.address + f.size), None)

    def section_code(self, function: FunctionSymbol) -> memoryview:
        """As it was compiled, without the gates of `cudainfo break`."""
        return without_gates(self.elf.contents(self.elf.sections[function.section]), self.elf.sm_version)

    def code(self, function: FunctionSymbol) -> memoryview:
        """Empty if the symbol lies outside its section."""
        start = function.address - self.owner(function).address if function.section else -1
        contents = self.section_code(function)
        return contents[start : start + function.size] if start >= 0 else contents[:0]

    def cfg(self, function: FunctionSymbol) -> Cfg | Unavailable:
        version = self.elf.sm_version
        if version not in KNOWN_ARCHITECTURES:
            return Unavailable(f"the instructions of sm_{version} are unknown to cudainfo")
        if function.section not in self._cfgs:
            code = self.section_code(function)
            entries = [other.address for other in self.in_section_of(function)]
            self._cfgs[function.section] = Cfg(code, self.owner(function).address, version, entries)
        return self._cfgs[function.section]

    def frames(self, function: FunctionSymbol, pc: int) -> tuple[Frame, ...]:
        """The source at `pc`, from the innermost inlined function out to `function`."""
        try:
            chain = self._locate(function, pc)
            missing = _NO_LINE_HERE if ".debug_line" in self.elf.by_name else self._why_no_lines
        except DAMAGE as error:
            chain, missing = [], Unavailable(f"the module's line information cannot be read ({error})")
        if not chain:
            return (Frame(function.name, missing, missing),)
        return tuple(Frame(at.inlined_function or function.name, at.path, at.line or missing) for at in chain)

    @cached_property
    def is_tritons(self) -> bool:
        """Triton makes one unmangled kernel, fixes its block's size, and declares its pointers as global."""
        kernels = [each for each in self.functions if each.is_kernel]
        if len(kernels) != 1 or kernels[0].name.startswith("_Z"):
            return False
        try:
            entries = grouped(attributes(self, f".nv.info.{kernels[0].name}"))
        except DAMAGE:
            return False
        if _EIATTR_REQNTID in entries:
            return any(map(is_global_pointer, entries.get(EIATTR_KPARAM_INFO, ())))
        # Before 3.2 it gave only a maximum, as CUDA C++ can.
        has_lines = _EIATTR_MAX_THREADS in entries and ".debug_line" in self.elf.by_name
        return has_lines and str(self.frames(kernels[0], kernels[0].address)[-1].path).endswith(".py")

    @property
    def _why_no_lines(self) -> Unavailable:
        return _NO_TRITON_LINES if self.is_tritons else NO_LINES

    def versions_of(self, path: str) -> set[FileVersion]:
        """Empty until lines have been looked up, which spares reading the tables of a framework's other modules."""
        read = (self.__dict__.get(name) for name in ("_debug", "_debug_of_unloaded"))
        return {each for debug in read if debug and "lines" in debug.__dict__ for each in debug.lines.versions_of(path)}

    def lines_of(self, function: FunctionSymbol) -> set[tuple[str, int]]:
        """The paths and lines that have code in the function. Raises one of elf.DAMAGE."""
        debug, shift = self._debug_of(function)
        return debug.lines.lines_of(function.address + shift)

    def _debug_of(self, function: FunctionSymbol) -> tuple["_DebugSections", int]:
        """Also returns what to add to the function's addresses there."""
        is_loaded = self.owner(function).address
        return (self._debug, 0) if is_loaded else (self._debug_of_unloaded, _placeholder_address(function))

    def _locate(self, function: FunctionSymbol, pc: int) -> list[Location]:
        owner = self.owner(function)
        debug, shift = self._debug_of(function)
        pc += shift
        chain = debug.lines.locate(function.address + shift, pc) or debug.lines.locate(owner.address + shift, pc)
        if len(chain) != 1:
            return chain
        for call in reversed([call for call in debug.inlined_calls if call.start <= pc < call.end]):
            chain[-1] = chain[-1]._replace(inlined_function=call.function)
            chain.append(Location(debug.lines.paths(call.line_unit)[call.call_file], call.call_line))
        return chain

    @cached_property
    def _debug(self) -> "_DebugSections":
        return _DebugSections(self.elf.read)

    @cached_property
    def _debug_of_unloaded(self) -> "_DebugSections":
        return _DebugSections(self._read_as_if_loaded)

    def _read_as_if_loaded(self, name: str) -> bytes:
        """Functions that are not loaded are all at address 0, so their lines cannot be told apart until they move."""
        if name not in self.elf.by_name:
            return b""
        contents = bytearray(self.elf.read(name))
        unloaded = {function.number: function for function in self.functions if not self.owner(function).address}
        for at in self.elf.relocations(self.elf.sections.index(self.elf.by_name[name])):
            if at.type == _R_CUDA_64 and (function := unloaded.get(at.symbol)):
                (stored,) = struct.unpack_from("<Q", contents, at.offset)
                offset = stored if at.addend is None else function.address + at.addend
                struct.pack_into("<Q", contents, at.offset, _placeholder_address(function) + offset)
        return bytes(contents)


def attributes(cubin: Cubin, section_name: str) -> Iterator[tuple[int, bytes]]:
    """The entries of an .nv.info section: each one's EIATTR number, and all of its bytes."""
    info = cubin.elf.read(section_name)
    offset = 0
    while offset < len(info):
        layout, attribute, size = struct.unpack_from("<BBH", info, offset)
        end = offset + 4 + (size if layout == _EIFMT_SIZED else 0)
        yield attribute, info[offset:end]
        offset = end


def is_global_pointer(parameter_info: bytes) -> bool:
    """Whether the PTX declares the parameter as `.ptr .global .align 1`."""
    return int.from_bytes(parameter_info[12:14], "little") & 0xFFF == 0x400


def _placeholder_address(function: FunctionSymbol) -> int:
    """An address for its section that no loaded code has."""
    return 1 << 62 | function.section << 32


class _DebugSections:
    def __init__(self, read: Callable[[str], bytes]) -> None:
        self._read = read

    @cached_property
    def lines(self) -> LineTable:
        return LineTable(self._read(".debug_line"), self._read(".debug_str"))

    @cached_property
    def inlined_calls(self) -> list[InlinedCall]:
        return read_inlined_calls(*map(self._read, (".debug_info", ".debug_abbrev", ".debug_str")))
