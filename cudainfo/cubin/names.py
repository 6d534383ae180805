"""Full and short forms of mangled names."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache

# Brackets in these are part of a name, not the start of arguments.
_PIECE = re.compile(
    r"\(anonymous namespace\)|\boperator ?(?:\(\)|\[\]|<=>|<<=?|>>=?|->\*?|[<>]=?|(?=[a-z])[\w ]+)"
    r"|\{lambda|->|\w+|.",
)


@cache
def full_name(symbol: str) -> str:
    """The whole signature; the symbol itself if it is not mangled or cannot be read."""
    # A function compiled into its caller's section is called $caller$function.
    mangled = symbol.rpartition("$")[2] if symbol.startswith("$") else symbol
    # Separate compilation puts a counted file name before a static function.
    if static := re.match(r"__nv_static_(\d{1,9})_", mangled):
        mangled = mangled[static.end() + int(static[1]) + 1 :] or mangled
    if not mangled.startswith("_Z"):
        return mangled
    return _runtime_demangler()(mangled) or _demangle_long(mangled) or mangled


@cache
def short_name(symbol: str) -> str:
    return shorten(full_name(symbol))


def shorten(signature: str) -> str:
    """The qualified name without return type, template arguments or parameters."""
    words = [""]
    open_brackets: list[str] = []
    for piece in _PIECE.findall(signature):
        if piece in ("(", "[") or (piece == "<" and "(" not in open_brackets):
            open_brackets.append(piece)
        elif piece in (")", "]") or (piece == ">" and "(" not in open_brackets):
            del open_brackets[-1:]
        elif open_brackets or piece in ("const", "volatile"):
            continue
        elif piece == " ":
            words.append("")
        elif piece == ":" and not words[-1] and len(words) > 1:
            # The space came before the `const` of a function that encloses this one.
            words[-2:] = [words[-2] + piece]
        else:
            words[-1] += piece
    name = next((word for word in reversed(words) if word.strip("&")), signature)
    # nvcc wraps static functions in a namespace of its own making.
    return re.sub(r"^_INTERNAL_\w+::", "", name)


@cache
def _runtime_demangler() -> Callable[[str], str | None]:
    """The C++ runtime's demangler. The pure-Python ones fail on PyTorch's kernels or need Python 3.11."""
    try:
        import ctypes

        demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except (ImportError, OSError, AttributeError):
        return lambda _mangled: None
    demangle.restype = ctypes.c_void_p
    free = ctypes.CDLL(None).free

    def run(mangled: str) -> str | None:
        address = demangle(mangled.encode(), None, None, None)
        if not address:
            return None
        text = ctypes.string_at(address).decode(errors="replace")
        free(ctypes.c_void_p(address))
        return text

    return run


def _demangle_long(mangled: str) -> str | None:
    """The runtime refuses names of over 1,024 characters, which CUTLASS kernels have; c++filt can be told not to."""
    import shutil
    import subprocess

    from cudainfo.trust import distrust

    program = shutil.which("c++filt")
    if program is None or distrust(program):
        return None
    try:
        result = subprocess.run(
            [program, "--no-recurse-limit"], input=mangled.encode() + b"\n", capture_output=True, timeout=5
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return result.stdout.decode(errors="replace").strip()
