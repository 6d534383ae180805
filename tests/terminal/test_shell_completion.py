"""Presses Tab in the real bash and zsh."""

import os
import pty
import re
import select
import shutil
import sys

import pytest
from support import assert_one_sentence, cudainfo, missing

from cudainfo.cli.declared import COMMANDS

EXPECTED = {
    "war\t--fil\t": ["warps", "--filter"],
    "gd\t--scr\t": ["gdb", "--script"],
    "doc\t--format j\t--co\tpla\t": ["doctor", "--format", "json", "--core", "plain.nvcudmp"],
    "warps --format=c\t": ["warps", "--format=csv"],
    "warps --core=pla\t": ["warps", "--core=plain.nvcudmp"],
    "warps --columns PC,Act\t": ["warps", "--columns", "PC,ActiveMask"],
    "grids --sort -numb\t": ["grids", "--sort", "-NumBlocks"],
    "record sa\tpla\t": ["record", "save", "plain.nvcudmp"],
    "arrays --rec\tpla\t": ["arrays", "--record", "plain.nvcudmp"],
    "help fil\t": ["help", "filters"],
    "summary odd\t": ["summary", "odd $(>M) 'name'.nvcudmp"],
    "triage fol\tin\t": ["triage", "folder/inner"],
    "run -- mkfif\tpla\t": ["run", "--", "mkfifo", "plain.nvcudmp"],
    "run --time\t5 mkfif\t--output pla\t": ["run", "--timeout", "5", "mkfifo", "--output", "plain.nvcudmp"],
    "warps --filter 'FlatB\t > 3 && Stat\t==\"Bre\t'": [
        "warps",
        "--filter",
        'FlatBlockIdx > 3 && Status=="Breakpoint"',
    ],
    "warps --filter 'Function.St\t\"a\")' --li\t": ["warps", "--filter", 'Function.StartsWith("a")', "--limit"],
    "warps --filter popc\t": ["warps", "--filter", "popcount("],
}
STARTS = {"bash": ["--norc", "--noprofile"], "zsh": ["-f"]}


def read_until(terminal, pattern):
    shown = ""
    while not (match := re.search(pattern, shown)):
        assert select.select([terminal], [], [], 60)[0], shown
        shown += os.read(terminal, 4096).decode(errors="replace")
    return match


@pytest.mark.parametrize("how", ["bash", "zsh", "zsh from fpath"])
def test_tab(how, tmp_path):
    name = how.split()[0]
    shell = shutil.which(name) or missing(name)
    (tmp_path / "folder").mkdir()
    for file in ("plain.nvcudmp", "odd $(>M) 'name'.nvcudmp", "folder/inner"):
        (tmp_path / file).touch()
    setup = f'eval "$(cudainfo completion {name})"'
    if "fpath" in how:
        setup = "cudainfo completion zsh > _cudainfo; fpath+=($PWD); autoload -Uz compinit; compinit -u"
    # Completing calls the program; a line that is entered only shows its words.
    show = (
        """cudainfo() { if [ $1 = completion ]; then command cudainfo "$@"; else printf '<%s>' "$@"; echo @$?; fi; }"""
    )
    env = {"PATH": f"{os.path.dirname(sys.executable)}:/usr/bin:/bin", "HOME": str(tmp_path), "TERM": "vt100"}
    pid, terminal = pty.fork()
    if not pid:
        os.chdir(tmp_path)
        os.execve(shell, [shell, *STARTS[name]], env)
    try:
        os.write(terminal, f"{setup}; {show}; PS1=ready$?:\n".encode())
        read_until(terminal, "ready0:")
        entered = {}
        for keys in list(EXPECTED)[: 1 if "fpath" in how else None]:
            os.write(terminal, f"cudainfo {keys}\n".encode())
            entered[keys] = read_until(terminal, r"(?s)<([^\n]*)>@0.*ready0:")[1].split("><")
    finally:
        os.kill(pid, 9)
        os.waitpid(pid, 0)
        os.close(terminal)
    assert entered == {keys: EXPECTED[keys] for keys in entered}
    assert not (tmp_path / "M").exists()


def offered(line):
    return cudainfo("completion", "bash", "--", f"cudainfo {line}", line.split(" ")[-1]).out.split()[1:]


def test_every_declared_command_and_option_is_offered():
    assert set(offered("")) == {*COMMANDS, "help", "gdb"}
    for name, command in COMMANDS.items():
        assert set(offered(f"{name} --")) == {"--help", *(option.flag for option in command.options)}


def test_another_shell():
    assert_one_sentence(cudainfo("completion", "fish"), 2, "bash or zsh")
