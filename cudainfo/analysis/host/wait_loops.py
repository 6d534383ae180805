"""Recognises a Python loop that sleeps or spins until something outside its process happens."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Iterator, Sequence

from cudainfo.analysis.host.frames import HostFrame, source_of
from cudainfo.model import Unavailable
from cudainfo.support.source_files import SourceFinder

_LOOPS = ast.While | ast.For | ast.AsyncFor
_SCOPES = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def is_in_wait_loop(frame: HostFrame) -> bool:
    """Whether the frame is at the test or the pause of a loop that pauses until that test ends it.

    A sleep in no loop, in an endless one, or in only some steps of a training loop is no such wait.
    """
    if not frame.line or not source_of(frame)[0] or isinstance(file := SourceFinder().read(frame.path), Unavailable):
        return False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse("\n".join(file.lines))
    except (SyntaxError, ValueError, RecursionError):
        return False
    around = [node for node in ast.walk(tree) if isinstance(node, ast.stmt) and _has_line(node, frame.line)]
    loop = next((node for node in reversed(around) if isinstance(node, _LOOPS | _SCOPES)), None)
    if not isinstance(loop, _LOOPS):
        return False
    statements = [node for node in ast.walk(loop) if isinstance(node, ast.stmt)]
    tests = [node.test for node in statements if isinstance(node, ast.If) and _redirects(node)]
    if isinstance(loop, ast.While) and not isinstance(loop.test, ast.Constant):
        tests.append(loop.test)
    can_end = bool(tests) or any(isinstance(node, (ast.Break, ast.Return)) for node in statements)
    pauses = loop.body if isinstance(loop.body[0], (ast.Pass, ast.Continue)) else list(_sleeps(loop.body))
    waits: list[ast.stmt | ast.expr] = [*tests, *pauses]
    return can_end and bool(pauses) and any(_has_line(node, frame.line) for node in waits)


def _has_line(node: ast.stmt | ast.expr, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or 0)


def _redirects(choice: ast.If) -> bool:
    """Whether it decides that its loop ends, or goes round again."""
    return any(isinstance(each, (ast.Break, ast.Return, ast.Continue)) for each in (*choice.body, *choice.orelse))


def _sleeps(body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    """The calls to `sleep` that depend on nothing but whether the loop goes on."""
    for statement in body:
        match statement:
            case ast.Expr(ast.Call(function) | ast.Await(ast.Call(function))) if "sleep" in ast.unparse(function):
                yield statement
            case ast.If(body=first, orelse=second) if _redirects(statement):
                yield from _sleeps([*first, *second])
            case ast.Try(body=first, handlers=handlers):
                yield from _sleeps([*first, *(each for handler in handlers for each in handler.body)])
