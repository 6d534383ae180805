"""Runs the system's demanglers, within limits. The pure-Python ones fail on PyTorch's kernels or need Python 3.11.

A mangled name refers back to its own parts, so that 200 characters can stand for gigabytes.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from cudainfo.errors import Unavailable

LONGEST_NAME = 1_000_000
_LONGEST_FOR_RUNTIME = 1024
_SAFE_ESTIMATE = 10**8
"""98% of the kernels in PyTorch stay below this. The longest of all has 13,000 characters."""
_CHILD_BYTES, _CHILD_CPU_SECONDS, _CHILD_SECONDS = 64 << 20, 1, 10
_REPETITION = re.compile(r"S(?P<part>[0-9A-Z]*)_|T\d*_|(?P<pack>Dp|sp)")


def demangle(mangled: str) -> str | None:
    # A call into the runtime cannot be stopped, and a child can.
    is_safe = len(mangled) <= _LONGEST_FOR_RUNTIME and _pessimistic_length(mangled) <= _SAFE_ESTIMATE
    name = (_runtime_demangler()(mangled) if is_safe else None) or _demangle_in_child(mangled)
    return name if name and len(name) <= LONGEST_NAME else None


def _pessimistic_length(mangled: str) -> int:
    """Parts are numbered as they end, so one is no longer than all that precedes the first use of it or a later one."""
    added, copies = 0, 1
    part_lengths: list[int] = []
    for match in _REPETITION.finditer(mangled):
        so_far = match.start() + added
        if match["pack"]:
            copies *= len(mangled)
        elif match["part"] is None:
            added += so_far
        else:
            number = min(int(match["part"], 36) + 1, len(mangled)) if match["part"] else 0
            part_lengths += [so_far] * (number + 1 - len(part_lengths))
            added += part_lengths[number]
    return (len(mangled) + added) * copies


@cache
def _runtime_demangler() -> Callable[[str], str | None]:
    try:
        import ctypes

        call = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except (ImportError, OSError, AttributeError):
        return lambda _mangled: None
    call.restype = ctypes.c_void_p
    free = ctypes.CDLL(None).free

    def run(mangled: str) -> str | None:
        address = call(mangled.encode(), None, None, None)
        if not address:
            return None
        text = ctypes.string_at(address).decode(errors="replace")
        free(ctypes.c_void_p(address))
        return text

    return run


def find_cxxfilt() -> tuple[str, ...] | Unavailable:
    from cudainfo.support import tools

    return tools.find(["c++filt"], Unavailable("c++filt is not on PATH", "`apt install binutils`"))


def _demangle_in_child(mangled: str) -> str | None:
    """The runtime refuses the long names that CUTLASS kernels have; c++filt can be told not to."""
    import resource
    from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired

    if isinstance(programs := find_cxxfilt(), Unavailable):
        return None
    command = [programs[0], "--no-recurse-limit"]
    limits = {resource.RLIMIT_DATA: _CHILD_BYTES, resource.RLIMIT_CPU: _CHILD_CPU_SECONDS, resource.RLIMIT_CORE: 0}
    with suppress(OSError, TimeoutExpired), Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL) as child:
        try:
            for kind, most in limits.items():
                # Some sandboxes allow no limits on another process. The time-out still holds there.
                with suppress(OSError):
                    resource.prlimit(child.pid, kind, (most, most))
            name, _ = child.communicate(mangled.encode() + b"\n", _CHILD_SECONDS)
            return name.decode(errors="replace").strip() if name.endswith(b"\n") else None
        finally:
            child.kill()
    return None
