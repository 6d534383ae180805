"""The frame of every HTML page, and the escaping of what goes into it."""

from __future__ import annotations

import html
from collections.abc import Iterable, Iterator
from pathlib import Path

from cudainfo.report.cells import printable

# Should a name ever slip through unescaped, the browser still runs and loads nothing.
_HEAD = """\
<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; form-action 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
{style}</style>
</head>
<body>
"""


def escaped(text: str) -> str:
    """For an element or a quoted attribute."""
    return as_ascii(html.escape(printable(text)))


def as_ascii(markup: str) -> str:
    """So that no locale in which the page is printed can spoil it."""
    return markup.encode("ascii", "xmlcharrefreplace").decode()


def document(title: str, body: Iterable[str]) -> Iterator[str]:
    yield _HEAD.format(title=escaped(title), style=Path(__file__).with_name("style.css").read_text())
    yield from body
    yield "</body>\n</html>\n"


def note(text: str) -> str:
    return f'<p class="note">{escaped(text)}</p>\n'


def folded(title: str, body: str, is_open: bool = False) -> str:
    return f"<details{' open' if is_open else ''}><summary>{escaped(title)}</summary>\n{body}</details>\n"


def status_class(status: str) -> str:
    """The class that gives an element the status's colour."""
    return status.lower().replace(" ", "-")
