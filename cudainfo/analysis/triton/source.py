"""Reads a Triton kernel's Python function from its source, if that is still what was compiled."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from cudainfo.analysis.code import CodeLocation
from cudainfo.analysis.snapshot import Snapshot
from cudainfo.analysis.triton.specialization import BAD_PYTHON, CONSTEXPR, Leaf, Specialization, leaves_of, value_of
from cudainfo.model import Unavailable, known
from cudainfo.support.source_files import SourceFile, is_named_by_hash

_TAKES_NO_TUPLE = ("load", "store", "range", "cdiv")


class Function(NamedTuple):
    name: str
    path: str
    arguments: list[str]
    are_constexpr: list[bool]
    scalars: set[str]
    """The names whose uses show that they are neither tuples nor tensor descriptors."""
    specialization: Specialization | None
    """Inductor writes it into the function's decorator."""


def function_of(gpu: Snapshot, kernel: CodeLocation) -> Function | Unavailable:
    symbol, path, line = kernel.cubin.frames(kernel.function, kernel.function.address)[-1]
    if isinstance(path, Unavailable):
        return path
    if isinstance(file := _unchanged(gpu, kernel, path), Unavailable):
        return file
    try:
        tree = ast.parse("\n".join(file.lines))
    except BAD_PYTHON:
        return Unavailable(f"this Python cannot parse {file.path}")
    at = known(line) or 0
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.lineno <= at <= (node.end_lineno or 0):
            calls = (each for each in node.decorator_list if isinstance(each, ast.Call))
            keywords = {keyword.arg: keyword.value for call in calls for keyword in call.keywords}
            # `repr` gives the kernel another name.
            if node.name == symbol or "repr" in keywords:
                return _read(node, file.path, keywords.get("triton_meta"))
    return Unavailable(f"{file.path} has no function {symbol} at line {at}")


def _unchanged(gpu: Snapshot, kernel: CodeLocation, path: str) -> SourceFile | Unavailable:
    """The right size is enough to show lines, but two arguments can change places without changing it."""
    if isinstance(file := gpu.source_file(path), Unavailable):
        return file
    recorded, times = known(gpu.recorded), {version.modified for version in kernel.cubin.versions_of(path)}
    is_chosen = file.path != path or bool(gpu.sources and gpu.sources.source_map)
    is_older = recorded and file.modified <= recorded.started
    if is_chosen or is_older or int(file.modified) in times or is_named_by_hash(path):
        return file
    return Unavailable(f"{path} was saved again after the code was compiled", "--source-map /=/ takes it as it is")


def _read(node: ast.FunctionDef, path: str, meta: ast.expr | None) -> Function:
    arguments = [*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs]
    names = [each.arg for each in arguments]
    are_constexpr = [each.annotation is not None and CONSTEXPR in ast.unparse(each.annotation) for each in arguments]
    body = list(ast.walk(node))
    subscripted = {
        each.value.id for each in body if isinstance(each, ast.Subscript) and isinstance(each.value, ast.Name)
    }
    scalars = {operand.id for each in body for operand in _scalar_operands(each) if isinstance(operand, ast.Name)}
    return Function(
        node.name, path, names, are_constexpr, scalars - subscripted, _from_inductor(meta, names, are_constexpr)
    )


def _scalar_operands(node: ast.AST) -> list[ast.expr]:
    match node:
        case (
            ast.BinOp(a, _, b)
            | ast.AugAssign(a, _, b)
            | ast.Compare(a, [ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()], [b])
        ):
            return [] if isinstance(a, ast.Tuple | ast.List) or isinstance(b, ast.Tuple | ast.List) else [a, b]
        case ast.Call(ast.Attribute(ast.Name("tl"), name) | ast.Name("range" as name), operands) if (
            name in _TAKES_NO_TUPLE
        ):
            return operands
    return []


def _from_inductor(meta: ast.expr | None, names: list[str], are_constexpr: list[bool]) -> Specialization | None:
    """Its tables go by the arguments' names or, before PyTorch 2.6, by their places."""
    tables = _items(meta)
    types, constants = _items(tables.get("signature")), _items(tables.get("constants"))

    def leaves() -> Iterator[Leaf]:
        for at, name in enumerate(names):
            if value := constants.get(name, constants.get(at)):
                yield Leaf(at, "", CONSTEXPR, value_of(value))
            elif are_constexpr[at]:
                yield Leaf(at, "", CONSTEXPR)
            else:
                yield from leaves_of(at, types[name if name in types else at], None)

    with suppress(KeyError, *BAD_PYTHON):
        return Specialization(len(names), list(leaves()), {}) if types else None
    return None


def _items(node: ast.expr | None) -> dict[object, ast.expr]:
    pairs = zip(node.keys, node.values, strict=True) if isinstance(node, ast.Dict) else ()
    return {key.value: value for key, value in pairs if isinstance(key, ast.Constant)}
