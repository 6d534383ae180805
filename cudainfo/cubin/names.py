"""Full and short forms of mangled names."""

from __future__ import annotations

import re
from functools import cache

from cudainfo.cubin.demangling import demangle

# Brackets in these are part of a name, not the start of arguments.
_PIECE = re.compile(
    r"\(anonymous namespace\)|\boperator ?(?:\(\)|\[\]|<=>|<<=?|>>=?|->\*?|[<>]=?|(?=[a-z])[\w ]+)"
    r"|\{lambda|->|\w+|."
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
    return demangle(mangled) or mangled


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


def is_collective_kernel(name: str) -> bool:
    """Whether it is one of NCCL's. The name may be mangled."""
    return re.search(r"(^|\d)nccl(Sym\w?)?(Dev)?Kernel", name) is not None
