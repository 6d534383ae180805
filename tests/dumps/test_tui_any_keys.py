"""Random keys, clicks and sizes, through the real application, must never end in a traceback."""

import asyncio
import io
import os
import random

import pytest
from prompt_toolkit.data_structures import Size
from prompt_toolkit.input import create_pipe_input
from prompt_toolkit.output.vt100 import Vt100_Output
from support import PROGRAMS

from cudainfo.api.sources import open_dump
from cudainfo.bookmarks.view_state import ViewState
from cudainfo.cli.commands.tui import render
from cudainfo.pages import PAGES
from cudainfo.support.source_files import SourceFinder
from cudainfo.tui import keys
from cudainfo.tui.app_state import AppState
from cudainfo.tui.model.browser import Browser
from cudainfo.tui.model.messages import Messages
from cudainfo.tui.model.target import Target
from cudainfo.tui.screen import Screen

STEPS = int(os.environ.get("CUDAINFO_RANDOM_KEYS", 250))
KEYS = [
    *"123456789hjklHL^$o<>./s+gG=c-rdJK[]mbB!?wfzCauyYv:pP \t\r\r\r\x03\x03\x7f",
    *(f"\x1b[{code}" for code in "ABCDHFZ"),
]
TEXTS = ["SM > 3", "Status == ", '"Bar', " && ", "Line", "(", "漢字", "unavailable(Line)", "\x1b[200~a\nb\x1b[201~"]
SIZES = [Size(24, 80), Size(24, 80), Size(40, 200), Size(8, 30), Size(5, 9), Size(1, 1)]


@pytest.fixture(autouse=True)
def no_disassembler(monkeypatch):
    monkeypatch.setenv("CUDAINFO_NVDISASM", "absent")


@pytest.mark.parametrize("name", ["nested", "illegal_bare", "idle", "cluster_gone"])
def test_any_keys(dump, name):
    browser = Browser(Target(open_dump(str(dump(name))), name, None), ViewState(pytest.fail), Messages(), None, None)
    assert len(set(play_keys(browser, random.Random(f"{name} {STEPS}"), STEPS))) > 3


@pytest.mark.parametrize("page", PAGES)
@pytest.mark.parametrize("name", ["trap", "recorded"])
def test_every_key_and_then_any_on_each_page(dump, name, page):
    """`trap` has no record, so several of its pages are unavailable."""
    browser = Browser(Target(open_dump(str(dump(name))), name, None), ViewState(pytest.fail), Messages(), page, None)
    browser.advance(60)
    if page in ("arrays", "textures", "surfaces"):
        assert bool(browser.table.failure) == (name == "trap")
    # Ctrl-C closes whatever the key opened.
    each = [f"{key}\x03" for key in dict.fromkeys(KEYS) if not key.isdigit()]
    visited = play_keys(browser, random.Random(f"{name} {page} {STEPS}"), STEPS // 8, each, page)
    assert len(visited) > len(each)


def play_keys(browser, chance, steps, first=(), home=None):
    """Returns the page at each key. With `home`, a key that leaves that page is followed by a return to it."""
    size, pages = [SIZES[0]], []

    def press(app, key):
        if home and not (app.editor or app.dialog):
            browser.show(home)
        pages.append(browser.visit.page)
        keys.press(app, key)
        app.is_exiting = key == "f12"

    def gesture():
        button, x, y = chance.choice((0, 0, 35, 64, 65, 69)), chance.randrange(size[0][1]), chance.randrange(size[0][0])
        return f"\x1b[<{button};{x + 1};{y + 1}M" * chance.choice((1, 2))

    async def play(keyboard):
        for text in first:
            keyboard.send_text(text)
            await asyncio.sleep(0.001)
        for _ in range(steps):
            if chance.random() < 0.04:
                size[0] = chance.choice(SIZES)
            for _ in range(chance.choice((1, 1, 3))):
                keyboard.send_text(chance.choice([*chance.choices(KEYS, k=6), gesture(), chance.choice(TEXTS)]))
            await asyncio.sleep(0.002)
        keyboard.send_text("\x03\x03\x1b[24~")

    with create_pipe_input() as keyboard:
        app = AppState(browser, SourceFinder([("/src", str(PROGRAMS))]), press, render)
        screen = Screen(app, keyboard, Vt100_Output(io.StringIO(), lambda: size[0], enable_cpr=False))
        screen.application.pre_run_callables.append(lambda: screen.application.create_background_task(play(keyboard)))
        screen.run()
    return pages
