"""Tells a reason, as the rest of cudainfo words it, from what fixes it."""

from __future__ import annotations

import re

from cudainfo.diagnosis.doctor.checks import Lost

_OWN_REMEDY = re.compile(r"(.*) \(((?:`|(?:add|correct|install|name|set|try|use)\b).*)\)", re.DOTALL)
_FIXES = {
    r"without line information": "build with `nvcc -lineinfo` or `nvcc -G`",
    r"drivers before (\d+)": r"run the program on driver \1 or later",
    r"has not loaded the function": "run the program with `CUDA_MODULE_LOADING=EAGER`",
    r"recorded no address": "run the program under `compute-sanitizer`",
    r"does not offer it to extensions|only through its warps": "read a dump with `--core FILE`",
    r"setting of cuda-gdb 12": "debug the program with cuda-gdb 12.9",
    r"no record was kept": "make the dump with `cudainfo run -- COMMAND`, or name a record in --record",
    r"does not tell device memory": "make the dump with `cudainfo run -- COMMAND`, which keeps a record",
    r"there is no C compiler": "`apt install gcc`, or name one in CC",
    r"cannot build the recorder": "`apt install gcc libc6-dev`, or name another compiler in CC",
    r"verify_asan_link_order": "take verify_asan_link_order out of ASAN_OPTIONS",
    r"(?i)this cuda-gdb has no": "upgrade cudainfo, or `conda install -c conda-forge cuda-gdb=13.1`",
}


def lost(feature: str, reason: str) -> Lost:
    own = _OWN_REMEDY.fullmatch(reason)
    known = (match.expand(fix) for phrase, fix in _FIXES.items() if (match := re.search(phrase, reason)))
    if own:
        return Lost(feature, own[1], next(known, own[2]))
    # An error's sentence has its remedy after the last semicolon outside parentheses.
    cause, *remedy = re.split(r"; (?![^(]*\)|.*; )", reason)
    return Lost(feature, cause, next(known, remedy[0] if remedy else None))
