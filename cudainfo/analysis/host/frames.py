"""Turns the record's stacks into named frames, and tells the user's own from those of libraries."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from cudainfo.analysis.code import is_own_source
from cudainfo.cubin.names import short_name
from cudainfo.model import Unavailable
from cudainfo.model.host_stacks import BackwardPass, FileVersion, NativeSite, PythonSite
from cudainfo.model.recorded import SECOND, Record
from cudainfo.support.caching import cached_on_self
from cudainfo.support.source_files import INDUCTOR_FILE, SourceFinder, is_named_by_hash

if TYPE_CHECKING:
    from cudainfo.analysis.host.symbols import NativeFrame

# Variables move the caches anywhere, so generated files are known by their own names, which hold a hash.
_GENERATED = INDUCTOR_FILE + (
    r"|/c[a-z2-7]{51}[.\w]*\.so$|(^|/)fx_generated__\w{16,}\.py$"
    r"|/__triton_launcher[-.\w]*\.so$|/[-\w]{32,}/cuda_utils[-.\w]*\.so$|/\.triton/|/torch_compile_cache/"
)
_COMPILERS = (
    r"/torch/_(inductor|dynamo|functorch)/"
    r"|/triton/(language/|runtime/(jit|autotuner)\.py|compiler/compiler\.py|backends/nvidia/driver\.py)"
)
"""Wherever they are, as in a checkout."""
_INSTALLED = rf"{_GENERATED}|/(site|dist)-packages/|/lib(64)?/python\d\.\d+t?/"
_INSTALLED_PYTHON = re.compile(rf"{_INSTALLED}|{_COMPILERS}|^<(?!stdin>|ipython-|python-input-)")
_FRAMEWORK = re.compile(rf"{_GENERATED}|{_COMPILERS}|/(site|dist)-packages/(torch|triton|cupy|numba|jax|cuda)/|^<")
_INSTALLED_NATIVE = re.compile(
    rf"{_INSTALLED}|^(/usr)?/lib(64)?/|/python[\d.]*$"
    r"|/lib(c|pthread|stdc\+\+|gomp|python[\d.]+|cuda(rt)?|cu(blas|dnn|fft|rand|solver|sparse)\w*|nccl|torch\w*|c10\w*)\.so"
)
_RUNTIME_ENTRY = re.compile(r"_*cuda[A-Z]|.*__device_stub__")
_CXX_LIBRARY = re.compile(r"(std|thrust|cub|cuda)::|__gthread_|libcudart_static_|__cudart\d")
_OLD_RECORD = Unavailable("the record is from a version of cudainfo that kept no stacks")
_OFF = Unavailable("stacks were turned off", "leave out --no-stacks, and unset CUDAINFO_STACKS")
_FULL = Unavailable("the record had no room for more stacks")
_NOT_UNWOUND = Unavailable("the stack could not be unwound, which needs libgcc_s")


class HostFrame(NamedTuple):
    function: str | None
    path: str
    """The source file or, without a line, the program or library."""
    line: int | None
    offset: int | None
    """Within the program or library, for a frame that has no line."""
    is_own: bool
    version: FileVersion | None = None
    """Of a source file when it ran."""

    @property
    def location(self) -> str:
        name = os.path.basename(self.path)
        return f"{name}:{self.line}" if self.line else name if self.offset is None else f"{name}+{self.offset:#x}"


HostStack = tuple[HostFrame, ...]
"""The innermost frame comes first. It is never empty."""


def python_frame(function: str, path: str, line: int | None, version: FileVersion | None = None) -> HostFrame:
    return HostFrame(function, path, line, None, not _INSTALLED_PYTHON.search(path), version)


def leading_frame(stack: Sequence[HostFrame]) -> HostFrame:
    """The user's innermost frame. A stack without one, as a server's, is led by what called the framework."""
    own = (frame for frame in stack if frame.is_own)
    callers = (frame for frame in stack if frame.line and (_is_command(frame) or not _FRAMEWORK.search(frame.path)))
    nodes = (frame for frame in stack if re.search(r"Backward\d*::apply$", frame.function or ""))
    named = (frame for frame in stack if frame.function and not _RUNTIME_ENTRY.match(frame.function))
    return next((frame for kind in (own, callers, nodes, named) for frame in kind), stack[0])


def is_compiled(stack: Sequence[HostFrame], at: int) -> bool:
    """Whether that frame runs code which torch.compile wrote. All of a graph then has the line at which it starts."""
    callees = "\n".join(frame.path for frame in stack[max(at - 2, 0) : at])
    return bool(re.search(r"/torch/_(functorch|inductor)/.*\n.*/torch/_dynamo/eval_frame\.py$", callees))


def is_inductors(frame: HostFrame) -> bool:
    return is_named_by_hash(frame.path)


def _is_command(frame: HostFrame) -> bool:
    """As in `python -c`. It may not be the user's: multiprocessing starts so, and libraries make functions of text."""
    return (frame.path, frame.function) == ("<string>", "<module>")


def version_of(path: str) -> FileVersion | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return FileVersion(status.st_size, int(status.st_mtime))


def source_of(frame: HostFrame) -> tuple[str | None, bool]:
    """The frame's line, and whether its file has changed since it ran. One that is only newer may be a copy."""
    if not frame.line or frame.version is None or isinstance(file := SourceFinder().read(frame.path), Unavailable):
        return None, False
    if frame.version.size not in file.sizes:
        return None, True
    return "".join(file.lines[frame.line - 1 : frame.line]).strip() or None, False


class HostCode:
    def __init__(
        self, record: Record, compiled_versions: Callable[[str], set[FileVersion]] = lambda _path: set()
    ) -> None:
        """`compiled_versions` gives those of a source file that has device code too."""
        self._started, self._stacks = record.started / SECOND, record.stacks
        offsets_in = record.stacks.offsets_in if record.stacks else lambda _path: ()
        self._native = NativeCode(offsets_in, record.kernels, compiled_versions)

    @cached_on_self
    def stack(self, number: int) -> HostStack | Unavailable:
        if self._stacks is None:
            return _OLD_RECORD
        sites = self._stacks.sites_of(number)
        # A frame without a line is one that the interpreter puts in for itself.
        python = [
            python_frame(s.function, s.path, s.line, s.version and s.version.as_read_at(self._started))
            for s in sites
            if isinstance(s, PythonSite) and s.line
        ]
        native = [site for site in sites if isinstance(site, NativeSite)]
        if python:
            # Only a backward pass has both. Of its native frames, those of the user's extension are worth naming.
            native = [site for site in native if not _INSTALLED_NATIVE.search(site.path)]
        frames = [frame for frame in self._native.frames(native) if frame.line or not python] + python
        return tuple(frames) or (_OFF if self._stacks.is_off else _FULL if self._stacks.is_full else _NOT_UNWOUND)

    def backward_pass(self, number: int) -> BackwardPass:
        return self._stacks.backward_pass(number) if self._stacks else BackwardPass()


class NativeCode:
    """Names native frames. Each file is read once, for all the offsets that `offsets_in` gives."""

    def __init__(
        self,
        offsets_in: Callable[[str], Iterable[int]],
        kernels: Container[str] = (),
        compiled_versions: Callable[[str], set[FileVersion]] = lambda _path: set(),
    ) -> None:
        self._offsets_in, self._kernels, self._compiled_versions = offsets_in, kernels, compiled_versions

    def frames(self, sites: list[NativeSite]) -> list[HostFrame]:
        named = [(site, frame) for site in sites for frame in self._frames_at(site)]
        # The runtime is linked into most programs, and a kernel has a stub of its own name there.
        runtime = [at for at, (_, frame) in enumerate(named) if self._is_runtime(frame.symbol or "")]
        return [self._frame(site, frame, at > max(runtime, default=-1)) for at, (site, frame) in enumerate(named)]

    def _is_runtime(self, symbol: str) -> bool:
        return symbol in self._kernels or bool(_RUNTIME_ENTRY.match(short_name(symbol)))

    def _frames_at(self, site: NativeSite) -> Iterator[NativeFrame]:
        from cudainfo.analysis.host.symbols import NativeFrame

        yield from self._resolved(site.path, site.version).get(site.offset) or [NativeFrame(None)]

    @cached_on_self
    def _resolved(self, path: str, version: FileVersion | None) -> dict[int, list[NativeFrame]]:
        from cudainfo.analysis.host.symbols import resolve

        if version is None or version != version_of(path) or not os.path.isfile(path):
            return {}
        return resolve(path, self._offsets_in(path), with_lines=not _INSTALLED_NATIVE.search(path))

    def _frame(self, site: NativeSite, frame: NativeFrame, is_above_runtime: bool) -> HostFrame:
        function = short_name(frame.symbol) if frame.symbol else None
        may_be_own = is_above_runtime and not _INSTALLED_NATIVE.search(site.path)
        has_library_name = bool(_CXX_LIBRARY.match(function or ""))
        if frame.path is None:
            is_own = may_be_own and function not in (None, "_start") and not has_library_name
            return HostFrame(function, site.path, None, site.offset, is_own)
        is_own = may_be_own and is_own_source(frame.path)
        # addr2line gives an inlined lambda the name of the function around it.
        function = None if is_own and has_library_name else function
        return HostFrame(function, frame.path, frame.line, None, is_own, self._built_from(frame.path, site.version))

    def _built_from(self, path: str, program: FileVersion | None) -> FileVersion | None:
        """The host's line tables keep no size. Without a cubin's, a source must be older than its program."""
        if len(compiled := self._compiled_versions(path)) == 1:
            return compiled.pop()
        return version.as_read_at(program.modified) if program and (version := version_of(path)) else None
