"""Describes the pages from their declarations, for help and for docs/pages.md."""

from __future__ import annotations

from cudainfo.pages import PAGES, Column, Page, Style
from cudainfo.report.cells import LANE_LOOKS, paint

_TYPES = {
    Style.NUMBER: "number",
    Style.ADDRESS: "address",
    Style.MASK: "32-bit mask",
    Style.TEXT: "text",
    Style.STATUS: "text",
    Style.FLAG: "boolean",
    Style.ARROW: "boolean",
    Style.TRIPLE: "(x,y,z)",
    Style.STRIP: "list",
}
_MOST_CHOICES_LISTED = 8


def _tabulate(rows: list[tuple[str, ...]], headings: tuple[str, ...], markdown: bool) -> str:
    try:
        from tabulate import tabulate
    except ImportError:
        # A bare checkout in cuda-gdb has no packages, and should still have help.
        return "\n".join("  ".join(row) for row in rows)
    return tabulate(rows, headings, tablefmt="github" if markdown else "simple", disable_numparse=True)


def _meaning(column: Column) -> str:
    listed = column.style is not Style.STRIP and 0 < len(column.choices) <= _MOST_CHOICES_LISTED
    return f"{column.help}: {', '.join(column.choices)}" if listed else column.help


def _mark(column: Column) -> str:
    return " **" if column.is_costly else "" if column.rank else " *"


def columns_of(page: Page, markdown: bool = False) -> str:
    rows = [((f"`{c.name}`" if markdown else c.name) + _mark(c), _TYPES[c.style], _meaning(c)) for c in page.columns]
    return _tabulate(list(rows), ("Column", "Type", "Meaning"), markdown)


def legend(colour: bool) -> str:
    lines = ["Lanes draws lane 0 on the left:"]
    for status, look in LANE_LOOKS.items():
        key = f"{look.character}  {status:<12}"
        lines.append(f"  {paint(key, look.colour) if colour else key}  {look.meaning}")
    return "\n".join(lines)


ON_REQUEST_NOTE = (
    "A table has a column marked * when --columns, --filter or --sort names it; JSON and CSV always do.\n"
    "One marked ** takes time to work out, so every format has it only when it is named."
)


def manual_page() -> str:
    """The text of docs/pages.md."""
    parts = [
        "# Pages and columns",
        "<!-- Made from cudainfo/pages by `python -m cudainfo.report.reference > docs/pages.md`. -->",
        ON_REQUEST_NOTE.replace("*", "\\*"),
        f"```\n{legend(colour=False)}\n```",
    ]
    for page in PAGES.values():
        parts += [f"## {page.name}", page.help, columns_of(page, markdown=True)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    print(manual_page(), end="")
