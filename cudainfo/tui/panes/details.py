"""The detail pane: the full name, the call stack, the source or the instructions, and the whole row."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.lexers import PygmentsLexer
from pygments.lexers import find_lexer_class_by_name

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.cubin.disassembly.listing import instructions
from cudainfo.cubin.image import Frame
from cudainfo.cubin.names import short_name
from cudainfo.errors import UsageError
from cudainfo.model import Unavailable, known
from cudainfo.pages import Column, Style
from cudainfo.query import read_cell
from cudainfo.report.cells import printable, text_of
from cudainfo.report.notes import unavailable_notes
from cudainfo.support.source_files import SourceFile, SourceFinder
from cudainfo.tui.model.browser import Browser
from cudainfo.tui.model.locations import Location, Locations, locations_of
from cudainfo.tui.model.table_model import Selection
from cudainfo.tui.widgets import cells, theme
from cudainfo.tui.widgets.spans import Line, Span, clip, flowed, justified, line_width, on_click, wrapped

_PENDING = Unavailable("it is being read")
_MIN_CODE_LINES, _MAX_CODE_LINES = 5, 21
_ROOM_FOR_BOTH = 16


class Details:
    def __init__(self, browser: Browser, selection: Callable[[], Selection | None], sources: SourceFinder) -> None:
        self._browser = browser
        self._selection = selection
        self._sources = sources
        self._shown: Selection | None = None
        self._locations = Locations([])
        self._selected = self._top = 0
        self._leads_with_code = False
        self._loaded: dict[Hashable, Any] = {}
        self._highlighters: dict[str, Callable[[int], StyleAndTextTuples]] = {}
        self.pending: tuple[Hashable, Callable[[], Any]] | None = None
        """A read that is too slow to do while the cursor moves. `load_pending` does it once the keys pause."""

    def load_pending(self) -> None:
        if self.pending:
            (key, load), self.pending = self.pending, None
            self._loaded[key] = load()

    def _deferred(self, key: Hashable, load: Callable[[], Any]) -> Any:
        if key not in self._loaded:
            self.pending = key, load
        return self._loaded.get(key, _PENDING)

    def scroll(self, lines: int) -> None:
        self._top += lines

    def select_frame(self, step: int) -> None:
        self._selected = (self._selected + step) % max(1, len(self._locations.found))

    def _follow_cursor(self) -> tuple[Snapshot, Selection | None]:
        gpu, selection = self._browser.table.gpu, self._selection()
        if selection != self._shown:
            self._shown, self._locations = selection, locations_of(gpu, selection) if selection else Locations([])
            self._selected = self._locations.preferred
        return gpu, selection

    def _frame(self) -> Frame | None:
        return known(self._locations.found[self._selected].frame) if self._locations.found else None

    def source_line(self) -> tuple[str, int]:
        """The file and the line that the pane shows, or would if it were open."""
        self._follow_cursor()
        if (frame := self._frame()) is None:
            raise UsageError("This row has no line of source", "try a warp, a lane or a function")
        if isinstance(frame.line, Unavailable):
            raise UsageError.because("There is no line here, because", frame.line)
        return str(frame.path), frame.line

    def toggle_breakpoint(self, path: str, line: int) -> None:
        self._browser.messages.add(self._browser.target.gdb("set breakpoints").toggle_breakpoint(path, line))

    def draw(self, width: int, height: int, is_beside: bool) -> Sequence[Line]:
        gpu, selection = self._follow_cursor()
        edge = [Span(theme.DIM, "│ ")] if is_beside else []
        width, height = width - line_width(edge), height - 1
        body = self._body(gpu, selection, width, height) if selection else []
        self._top = max(0, min(self._top, len(body) - height))
        more = ("↑" if self._top else "") + ("↓" if self._top + height < len(body) else "")
        right = [Span(theme.HEADING, f"{more} J K scroll ")] if more else []
        frame = self._frame()
        where = f"{frame.file_and_line} · " if frame and frame.file_and_line and self._leads_with_code else ""
        title = [Span(theme.HEADING, " " + clip(printable(where) + _title(selection), width - 2 - line_width(right)))]
        body = body[self._top : self._top + height]
        return [[*edge, *line] for line in (justified(title, right, width, theme.HEADING), *body, *[[]] * height)]

    def _body(self, gpu: Snapshot, selection: Selection, width: int, height: int) -> list[Line]:
        query = self._browser.table.query
        offered = query.offered if selection.is_group else selection.page.columns
        columns = [c for c in offered if c.style is not Style.ARROW and (not c.is_costly or c in query.columns)]
        values = {column: read_cell(column, gpu, selection.row) for column in columns}
        name = next((value for column, value in values.items() if column.name == "Full Name"), None)
        head = wrapped(name, width, "bold", "  ") if isinstance(name, str) else []
        stack = self._stack(width)
        fields = _fields({c: value for c, value in values.items() if c.name != "Full Name" or not head}, width)
        if not self._locations.found:
            return [*head, *stack, *fields]
        # In a short pane, or under a library's long names and deep stacks, the code would be out of sight.
        self._leads_with_code = height < _ROOM_FOR_BOTH or len(head) + len(stack) + _MIN_CODE_LINES > height
        if self._leads_with_code:
            room = max(_MIN_CODE_LINES, min(height - min(len(stack), height // 3), _MAX_CODE_LINES))
            return [*self._code(gpu, width, min(room, height)), *stack, *head, [], *fields]
        head += stack
        spare = height - len(head) - len(fields) - 2
        code = self._code(gpu, width, max(_MIN_CODE_LINES, min(spare, _MAX_CODE_LINES)))
        return [*head, *([[]] if spare >= _MIN_CODE_LINES else []), *code, [], *fields]

    def _stack(self, width: int) -> list[Line]:
        lines = []
        indent = max((len(location.label) for location in self._locations.found), default=0)
        for at, location in enumerate(self._locations.found):
            frame, address = location.frame, "" if location.pc is None else f"{location.pc:#x}"
            if isinstance(frame, Unavailable):
                text = f"{address} unknown: {frame.reason}".strip()
            else:
                name = short_name(frame.symbol) + (" (inlined)" if location.is_inlined else "")
                text = " at ".join(filter(None, (name, frame.file_and_line or address)))
            on_mouse = on_click(partial(setattr, self, "_selected", at))
            label = Span(theme.CHOSEN if at == self._selected else theme.DIM, location.label.ljust(indent), on_mouse)
            lines.append([label, Span("", " " + clip(printable(text), width - indent - 1), on_mouse)])
        return lines + (wrapped(self._locations.gap, width, theme.NOTE) if self._locations.gap else [])

    def _code(self, gpu: Snapshot, width: int, height: int) -> list[Line]:
        location = self._locations.found[self._selected]
        frame = location.frame
        if isinstance(frame, Unavailable):
            return []
        path, line = frame.path, frame.line
        file = (
            path
            if isinstance(path, Unavailable)
            else self._deferred(path, partial(gpu.source_file, path, self._sources))
        )
        if file is _PENDING:
            return [[Span(theme.DIM, "…")]]
        if isinstance(line, Unavailable) or isinstance(file, Unavailable):
            why = (line if isinstance(line, Unavailable) else file).reason
        elif line > len(file.lines):
            why = f"{file.path} has no line {line}, so it is not the file that was compiled"
        else:
            return self._source(file, location, line, height)
        note = wrapped(f"No source: {why}.", width, theme.NOTE)
        return note + self._instructions(gpu, location, width, max(3, height - len(note)))

    def _source(self, file: SourceFile, selected: Location, line: int, height: int) -> list[Line]:
        assert not isinstance(selected.frame, Unavailable)
        frames = ((each.frame, each.mark) for each in self._locations.marked(selected))
        marks = {f.line: mark for f, mark in frames if not isinstance(f, Unavailable) and f.path == selected.frame.path}
        numbers = _around(line - 1, height, range(1, len(file.lines) + 1))
        texts = self._deferred((file.path, numbers), partial(self._highlighted, file, numbers))
        if texts is _PENDING:
            return [[Span(theme.DIM, "…")]]
        digits = len(str(numbers[-1]))
        debugger, path = self._browser.target.debugger, str(selected.frame.path)
        breakpoints = debugger.breakpoint_lines(path) if debugger else ()
        lines = []
        for number, text in zip(numbers, texts, strict=True):
            mark, label, gap = _margin(marks.get(number), f"{number:>{digits}}")
            label = (
                label._replace(on_mouse=on_click(partial(self.toggle_breakpoint, path, number))) if debugger else label
            )
            lines.append([mark, label, theme.badge("Breakpoint") if number in breakpoints else gap, *text])
        return lines

    def _highlighted(self, file: SourceFile, numbers: range) -> list[Line]:
        """Lexes only around the wanted lines, since a whole file would take too long."""
        if file.path not in self._highlighters:
            language = find_lexer_class_by_name("python" if file.path.endswith(".py") else "cuda")
            document = Document("\n".join(file.lines).expandtabs(4))
            self._highlighters[file.path] = PygmentsLexer(language, sync_from_start=False).lex_document(document)
        line_at = self._highlighters[file.path]
        return [[Span(style, printable(text)) for style, text, *_ in line_at(number - 1)] for number in numbers]

    def _instructions(self, gpu: Snapshot, selected: Location, width: int, height: int) -> list[Line]:
        # An assert has a line but no PC, so take the PC of the stack frame at that line.
        pcs_there = (other.pc for other in self._locations.found if other.pc and other.frame == selected.frame)
        pc = selected.pc or next(pcs_there, None)
        code = None if pc is None else gpu.code.place(selected.device, pc)
        if code is None or isinstance(code, Unavailable):
            return []
        listing = self._deferred((code.cubin, code.function), partial(instructions, code.cubin, code.function))
        if listing is _PENDING:
            return [[Span(theme.DIM, "…")]]
        if isinstance(listing, Unavailable):
            return wrapped(f"No instructions: {listing.reason}.", width, theme.NOTE)
        marks = {each.pc: each.mark for each in self._locations.marked(selected._replace(pc=pc))}
        pcs = list(listing)
        shown = _around(pcs.index(code.pc), height, pcs) if code.pc in listing else []
        return [[*_margin(marks.get(pc), f"{pc:#x}"), Span("", printable(listing[pc]))] for pc in shown]


def _title(selection: Selection | None) -> str:
    if selection and selection.thread:
        name = cells.lane_name(*selection.thread)
        return name[0].upper() + name[1:]
    return "No row" if selection is None else "This group" if selection.is_group else "This row"


def _around(position: int, count: int, items: Any) -> Any:
    first = max(0, min(position - count // 2, len(items) - count))
    return items[first : first + count]


def _margin(mark: str | None, number: str) -> Line:
    return [
        Span(theme.ARROW if mark else "", mark or " "),
        Span(theme.CHOSEN if mark else theme.DIM, f" {number} "),
        Span("", " "),
    ]


def _fields(values: dict[Column, Any], width: int) -> list[Line]:
    items: list[Line] = []
    long: list[Line] = []
    missing: dict[str, str] = {}
    for column, value in values.items():
        label, text = Span(theme.DIM, printable(column.name) + " "), text_of(value, column.style)
        if isinstance(value, Unavailable):
            missing[column.name] = value.reason
        elif column.style is Style.STRIP and value:
            items.append([label, *(span for _, span in cells.strip(value))])
        elif line_width([label]) + len(text) > width:
            long += wrapped(f"{column.name} {text}", width, indent="  ")
        else:
            style = theme.of_status(value) if column.style is Style.STATUS and value else ""
            items.append([label, Span(style, text) if text else Span(theme.DIM, "none")])
    notes = unavailable_notes(missing)
    return [*flowed(items, width), *long, *(line for note in notes for line in wrapped(note, width, theme.NOTE))]
