"""Makes docs/tui.svg from the real program in tmux. Run it with .venv/bin/python, after scripts/test has made that."""

import io
import os
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests" / "helpers"))

from terminal import tui  # noqa: E402

DARK = TerminalTheme((18, 18, 18), (218, 218, 218), [(128, 128, 128)] * 8)
# rich's own frame loads a font from the network.
FRAME = """\
<svg viewBox="0 0 {width} {terminal_height}" xmlns="http://www.w3.org/2000/svg" xml:space="preserve">
<style>
.{unique_id}-matrix {{ font-family: "DejaVu Sans Mono", Menlo, Consolas, monospace; font-size: {char_height}px; }}
{styles}
</style>
<defs>{lines}</defs>
<rect width="100%" height="100%" fill="BACKGROUND"/>
<g transform="translate(9, 0)">{backgrounds}<g class="{unique_id}-matrix">{matrix}</g></g>
</svg>
"""


def as_svg(screen: str, width: int, theme: TerminalTheme = DARK) -> str:
    console = Console(record=True, width=width, file=io.StringIO(), color_system="256")
    console.print(Text.from_ansi(screen), no_wrap=True, overflow="crop")
    frame = FRAME.replace("BACKGROUND", theme.background_color.hex)
    return console.export_svg(theme=theme, code_format=frame, unique_id="t", font_aspect_ratio=0.602)


def main() -> None:
    size, sources = (124, 32), "/src=samples/programs"
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_STATE_HOME"] = folder
        with tui("samples/dumps/breakpoint.nvcudmp.xz", "--source-map", sources, size=size) as terminal:
            terminal.filter("FlatBlockIdx in (8, 9, 10)").sees("12 of 160 rows", "q Quit")
            terminal.click(*terminal.find("Bxxxx", after="(0,1,0)")).press("d").sees("int tripled")
            (ROOT / "docs/tui.svg").write_text(as_svg(terminal.screen(with_colours=True), size[0]))


if __name__ == "__main__":
    main()
