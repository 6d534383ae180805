"""Gives the frames of a stack on the GPU as a summary keeps them."""

from __future__ import annotations

from collections.abc import Sequence

from cudainfo.analysis.code import is_own
from cudainfo.analysis.stacks import StackFrame, runs
from cudainfo.cubin.image import base_name
from cudainfo.model import known
from cudainfo.model.summary.parts import CodeFrame


def code_frames(stack: Sequence[StackFrame]) -> list[CodeFrame]:
    """A recursion's frames are given once, with their count."""
    return [
        CodeFrame(
            function=entry.function,
            file=known(base_name(entry.frame.path)),
            line=entry.frame.line,
            location=entry.location,
            inlined=entry.is_inlined,
            repeats=repeats,
            library=not is_own(entry.frame),
            path=known(entry.frame.path),
        )
        for entry, repeats in runs(stack)
    ]
