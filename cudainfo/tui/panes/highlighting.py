"""Colours source with pygments, no more of it than is looked at."""

from __future__ import annotations

from collections.abc import Callable

from prompt_toolkit.document import Document
from prompt_toolkit.lexers import PygmentsLexer

from cudainfo.report.cells import printable
from cudainfo.support.source_files import SourceFile
from cudainfo.tui.widgets.spans import Line, Span


def highlighter(file: SourceFile) -> Callable[[int], Line]:
    """Gives a line by its number."""
    if file.path.endswith(".py"):
        from pygments.lexers.python import PythonLexer as Lexer
    else:
        from pygments.lexers.c_like import CudaLexer as Lexer  # type: ignore[assignment]
    line_at = PygmentsLexer(Lexer, sync_from_start=False).lex_document(Document("\n".join(file.lines).expandtabs(4)))
    return lambda number: [Span(part[0], printable(part[1])) for part in line_at(number - 1)]
