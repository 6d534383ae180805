"""Reads a Triton kernel's configuration from the key that it was compiled under. The key is parsed, never evaluated."""

from __future__ import annotations

import ast
import re

from cudainfo.model import Unavailable, known
from cudainfo.model.summary.host import Setting
from cudainfo.support.source_files import SourceFinder

_UNASKED_OPTIONS = ("debug", "instrumentation_mode")
"""Triton adds these to every launch."""
_UNREADABLE = Unavailable("this version of Triton writes its kernels' keys in an unknown form")
_BAD_PYTHON = (SyntaxError, ValueError, RecursionError, MemoryError)


def configuration(key: str, kernel: str | None, path: str | None) -> list[Setting] | Unavailable:
    """The key is a list with each parameter's type and constant value, followed by a dictionary of options."""
    try:
        parsed = ast.parse(re.sub(r"<[^<>]*>", "...", key).replace("]{", "],{"), mode="eval").body
    except _BAD_PYTHON:
        return _UNREADABLE
    match parsed:
        case ast.Tuple([ast.List(entries), ast.Dict(keys, values)]):
            names = _parameters(kernel, path, len(entries)) or [f"argument {at}" for at in range(len(entries))]
            pairs = (
                (name, each.elts) for name, each in zip(names, entries, strict=True) if isinstance(each, ast.Tuple)
            )
            constants = [
                Setting(name, _value(pair[-1])) for name, pair in pairs if pair and _value(pair[0]) == "constexpr"
            ]
            options = (
                Setting(str(_value(name)), _value(value)) for name, value in zip(keys, values, strict=True) if name
            )
            return constants + [option for option in options if option.name not in _UNASKED_OPTIONS]
    return _UNREADABLE


def _value(node: ast.expr) -> int | str:
    if isinstance(node, ast.Constant) and isinstance(node.value, int | str) and not isinstance(node.value, bool):
        return node.value
    return ast.unparse(node)


def _parameters(kernel: str | None, path: str | None, count: int) -> list[str] | None:
    """Returns their names, if the source has one function of that name with as many."""
    file = known(SourceFinder().read(path)) if path else None
    try:
        nodes = ast.walk(ast.parse("\n".join(file.lines if file else ())))
    except _BAD_PYTHON:
        return None
    signatures = (node.args for node in nodes if isinstance(node, ast.FunctionDef) and node.name == kernel)
    found = {tuple(name.arg for name in (*each.posonlyargs, *each.args, *each.kwonlyargs)) for each in signatures}
    fitting = [list(names) for names in found if len(names) == count]
    return fitting[0] if len(fitting) == 1 else None
