"""Finds a kernel in Triton's cache by the contents of its cubin, and reads its parameters from the IR beside that."""

from __future__ import annotations

import glob
import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cudainfo.cubin.elf import DAMAGE, DAMAGED, FunctionSymbol
from cudainfo.cubin.image import Cubin
from cudainfo.cubin.ptx import ptx_text
from cudainfo.model import Unavailable, known
from cudainfo.sass.instruction import INSTRUCTION_SIZE
from cudainfo.support.progress import ProgressLine
from cudainfo.support.source_files import is_named_by_hash

_LARGEST_FILE = 64 << 20
_NOT_CACHED = Unavailable(
    "Triton's cache does not have this build of the kernel", "TRITON_CACHE_DIR can name the cache"
)
_NO_IR = Unavailable("Triton's cache has no IR for the kernel", "unset TRITON_STORE_BINARY_ONLY")
_PARAMETER = r'%[^\s:]+: (!?[\w.]+(?:<[^%]*>)?)(?: \{[^{}]*\})?(?: loc\((?:"([^"]*)"(?!:))?)?'


class Entry(NamedTuple):
    folder: str
    """Its name, which is Triton's hash."""
    types: list[str]
    """Of the kernel's own parameters. The IR calls unsigned integers `i` too."""
    names: list[str] | None
    """Triton writes them from 3.5 on."""


def entries_of(cubin: Cubin, kernel: FunctionSymbol, function: str | None) -> list[Entry] | Unavailable:
    """Several entries can have the same code. `function` is the kernel's name in Python, which names the files."""
    try:
        wanted, entries, is_cached = _fingerprint(cubin, kernel), [], False
    except DAMAGE:
        return DAMAGED
    path = known(cubin.frames(kernel, kernel.address)[-1].path)
    for file in _cubins(_caches(path), (kernel.name, function or "")):
        with suppress(OSError, *DAMAGE):
            # Most are other configurations, which this tells without parsing them.
            if ptx_text(cubin) not in (image := _read(file)):
                continue
            other = Cubin(image)
            if any(each.name == kernel.name and _fingerprint(other, each) == wanted for each in other.functions):
                is_cached = True
                entries.append(_entry(file, kernel.name))
    return entries or (_NO_IR if is_cached else _NOT_CACHED)


def _fingerprint(cubin: Cubin, kernel: FunctionSymbol) -> object:
    """What loading leaves alone. Renaming an argument changes no code, so the source file's size and time count too."""
    frame = cubin.frames(kernel, kernel.address)[-1]
    if (text := ptx_text(cubin)) and isinstance(frame.path, str):
        return text, frame, cubin.versions_of(frame.path)
    code, relocated = (
        cubin.code(kernel),
        {at.offset // INSTRUCTION_SIZE for at in cubin.elf.relocations(kernel.section)},
    )
    starts = range(0, len(code), INSTRUCTION_SIZE)
    return b"".join(code[at : at + INSTRUCTION_SIZE] for at in starts if at // INSTRUCTION_SIZE not in relocated)


def _caches(source: str | None) -> list[str]:
    """Once a process has used torch.compile, all its kernels go into Inductor's folder."""
    import getpass
    import tempfile

    inductors = [os.environ.get("TORCHINDUCTOR_CACHE_DIR")]
    with suppress(KeyError, OSError):  # A container's user may have no name, and no folder to write to.
        inductors.append(f"{tempfile.gettempdir()}/torchinductor_{getpass.getuser()}")
    if source and is_named_by_hash(source):
        inductors.append(os.path.dirname(os.path.dirname(source)))
    home = os.environ.get("TRITON_HOME") or os.path.expanduser("~")
    found = [os.environ.get("TRITON_CACHE_DIR"), f"{home}/.triton/cache"]
    found += (each for folder in inductors if folder for each in glob.glob(f"{glob.escape(folder)}/triton/*"))
    return list(dict.fromkeys(os.path.realpath(each) for each in found if each))


def _cubins(caches: Sequence[str], names: Sequence[str]) -> Iterator[Path]:
    """Triton cuts a file's name short, and a kernel's own name may have more after its function's."""
    folders = [f"{cache}/{each}" for cache in caches for each in _listed(cache)]
    with ProgressLine() as progress:
        for done, folder in enumerate(folders):
            progress.update(f"Searching Triton's cache: {done:,} of {len(folders):,} kernels")
            for file in _listed(folder):
                if file.endswith(".cubin") and any(name.startswith(file.removesuffix(".cubin")) for name in names):
                    yield Path(folder, file)


def _listed(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _read(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() and file.stat().st_size <= _LARGEST_FILE else b""


def _entry(file: Path, symbol: str) -> Entry:
    """Raises ValueError if there is no IR. Gluon starts at the second stage."""
    text = (_read(file.with_suffix(".ttir")) or _read(file.with_suffix(".ttgir"))).decode(errors="replace")
    if not (header := re.search(rf"tt\.func public @{re.escape(symbol)}\((.*)\{{$", text, re.MULTILINE)):
        raise ValueError("no such function")
    found = re.findall(_PARAMETER, header[1])
    names = [_unescaped(name) for _, name in found]
    return Entry(file.parent.name, [_type(kind) for kind, _ in found], spelled(names) if all(names) else None)


def _unescaped(name: str) -> str:
    data = re.sub(rb"\\([0-9A-F]{2})", lambda found: bytes.fromhex(found[1].decode()), name.encode())
    return data.decode(errors="replace")


def spelled(names: Sequence[str]) -> list[str]:
    """Spells the IR's names as Python does. Before Triton 3.7, all parts of an argument have just its name."""
    counts, seen, found = Counter(names), Counter[str](), []
    for name in names:
        seen[name] += 1
        is_ambiguous = counts[name] > 1 and "." not in name
        found.append(f"{name} (part {seen[name]})" if is_ambiguous else re.sub(r"\.(\d+)", r"[\1]", name))
    return found


def _type(text: str) -> str:
    """Spells a type of the IR as Triton's signatures do."""
    if pointer := re.match(r"!tt\.ptr<(\w+)", text):
        return f"*{_type(pointer[1])}"
    if descriptor := re.search(r"tensordesc<(?:tensor<)?((?:\d+x)+)(\w+)", text):
        return f"tensordesc<{_type(descriptor[2])}[{', '.join(descriptor[1].split('x')[:-1])}]>"
    return {"f8E4M3FN": "fp8e4nv", "f8E5M2": "fp8e5"}.get(text, re.sub(r"^f(?=\d)", "fp", text))


def tuned_by_inductor(source: str, entries: Sequence[Entry]) -> dict[str, object]:
    """Inductor keeps the best configuration beside the generated file, with the hash of the kernel that it gave."""
    found = []
    for file in Path(source).parent.glob("*.best_config") if len(entries) == 1 else ():
        with suppress(OSError, ValueError, RecursionError):
            if isinstance(best := json.loads(_read(file)), dict) and best.get("triton_cache_hash") == entries[0].folder:
                found.append(best)
    return found[0] if found else {}
