"""The memory pane, in tmux at 80x24. In softmax, `x[i]` is `i % 23 * 0.5`, and block 37's `red` is all NaN."""

import lzma
import math
import random
import re
import struct

import pytest
from support import ROOT
from terminal import debugger, tui

from cudainfo import open as open_gpu
from cudainfo.analysis.arrays.buffers import Buffer
from cudainfo.analysis.coordinates import Coordinates
from cudainfo.analysis.memory.expressions import Pointer
from cudainfo.errors import CudainfoError
from cudainfo.tui.model.memory_model import MemoryModel
from cudainfo.tui.panes.memory import MemoryPane
from cudainfo.tui.widgets.dialogs import Prompt

SOFTMAX = ROOT / "samples/values/softmax.nvcudmp.xz"
X = b"".join(struct.pack("<e", i % 23 * 0.5) for i in range(64 * 128))


@pytest.fixture
def planted(tmp_path):
    """The dump, with a NaN in x[37][100] and -inf in x[50][3]."""
    data, x = lzma.decompress(SOFTMAX.read_bytes()), bytearray(X)
    struct.pack_into("<e", x, 2 * (37 * 128 + 100), math.nan)
    struct.pack_into("<e", x, 2 * (50 * 128 + 3), -math.inf)
    (tmp_path / "softmax").write_bytes(data.replace(X, x))
    (tmp_path / "softmax.record").write_bytes(SOFTMAX.with_name("softmax.record").read_bytes())
    return tmp_path / "softmax"


def test_a_shared_array_is_that_of_the_rows_block():
    with tui(SOFTMAX, "blocks", "--filter", "FlatBlockIdx in (36, 37)") as screen:
        screen.press("End", "x").sees("(red, stage, x, len, y)")
        screen.enter("red").sees("red of block (37,0,0): 512 bytes", "as float", "nan nan nan nan")
        screen.press("/").enter("nan").sees("isnan(Value): 128 of 128 values")
        screen.press("q", "Home", "x").enter("red").press("/").enter("nan").sees("(36,0,0)", "0 of 128 values")
        screen.press("g").enter("stage").sees("as half, 4 x 32")
        screen.press("g").enter("rde").sees("kernel has red")


def test_going_to_and_filtering(planted):
    with tui(planted) as screen:
        screen.press("x").enter("x").sees("16,384 bytes", "[0] = 0.0")
        for place, index in (("30", 30), ("+0x10", 8), ("0x7ffdd3e00006", 3)):
            screen.press("g").enter(place).sees(f"[{index}] = {index % 23 * 0.5}")
        screen.press("g").enter("8192").sees("past the end of these 8,192 values")
        screen.press("Escape", "w").enter("64x128").press("g").enter("37, 100").sees("[37][100] = nan")
        screen.press("/").enter("!isfinite(Valeu)").sees("did you mean Value?")
        shown = screen.press("C-u").enter("!isfinite(Value)").sees("2 of 8,192", "[37][100]")
        assert re.findall(r"(?m)^ {10}(\d+) ", shown) == ["37", "50"]
        screen.press("n").sees("[50][3] = -inf")
        screen.press("n").sees("No further value")
        screen.press("Up").sees("[37][100]")
        screen.press("Escape").sees("[37][100]", but_not=["isfinite"])
        screen.press("T").enter("uint16").sees("[37][100] = 32256")


def test_a_nan_stands_out_in_the_shaded_view(planted):
    with tui(planted) as screen:
        screen.press("x").enter("x").press("w").enter("128").press("m")
        lines = screen.sees("4 x 2 values a cell").splitlines()
        odd = [(line.split()[0], at - 14, c) for line in lines[4:20] for at, c in enumerate(line) if c in "NIi"]
        assert odd == [("36", 50, "N"), ("48", 1, "i")]
        looks = screen.looks()
        assert looks[4 + 9][64] == ("N", 160, 231, True)
        assert len({background for _, _, background, _ in looks[5][14:78]}) > 5
        screen.click(64, 4 + 9).sees("[37][100] = nan")
        # + and Left, with no drawing between them.
        screen.type("+\x1b[D").sees("[37][99] = 2.5", but_not=["a cell"])


def test_an_argument_opens_what_it_points_to_and_a_light_dump_says_what_it_lacks():
    with tui(SOFTMAX, "arguments", "--filter", 'Name == "len"') as screen:
        screen.press("x").sees("256 bytes", "64 00 00 00")
    with tui(ROOT / "samples/hangs/pipeline.nvcudmp.xz", "allocations") as screen:
        screen.press("x", "m", "/").enter("Value > 3").sees("--full")


def test_cuda_gdb_evaluates_the_name(planted):
    with debugger(f"target cudacore {planted}", "cuda block 37 thread 5") as screen:
        screen.enter("cudainfo tui").sees("256 of 256 rows")
        screen.press("x").enter("red").sees("red of block (37,0,0)", "[0] = nan")
        screen.press("g").enter("&x[row * 128]").sees("as half", f"[0] = {37 * 128 % 23 * 0.5}")
        screen.press("/").enter("nan").sees("[100] = nan")


@pytest.mark.parametrize("size", [1, 7, 16384, 1 << 26])
def test_any_keys_at_any_size(size):
    """The largest runs far past what the dump holds."""
    start, chance, prompt = Pointer(0x7FFDD3E00000), random.Random(size), Prompt()
    start.size = size
    buffer = Buffer(open_gpu(SOFTMAX).snapshot(), start, False, Coordinates())
    pane, drawn = MemoryPane(MemoryModel(buffer, "x"), prompt, print), set()
    keys = [*"/gwtTm+-nNhjkl", "home", "end", "pagedown", "pageup", "escape"]
    answers = ["0", "1", "3", "128", "2,2", "-1,5", "nan", "Value > 5", "Row == 1", "double", "half", "+9", "²"]
    for _ in range(150):
        try:
            pane.press(chance.choice(keys))
            if prompt.is_open:
                prompt.buffer.text = chance.choice(answers)
                prompt.press("enter")
            pane.work()
        except CudainfoError:
            prompt.press("escape")
        drawn.add("".join(span.text for line in pane.draw(*chance.choice([(80, 20), (9, 2), (1, 1)])) for span in line))
        pane.status()
    assert len(drawn) > 10
