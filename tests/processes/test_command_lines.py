"""Which words are cudainfo's, and which are the program's."""

import os

import pytest
from running import run
from support import assert_one_sentence, cudainfo

from cudainfo.cli.declared import COMMANDS
from cudainfo.cli.grammar import parse

ECHO = ("printf", "<%s>")


@pytest.mark.parametrize("ours", [(), ("--timeout", "40"), ("--no-record",), ("--timeout=40", "--")])
def test_the_program_gets_every_word_from_its_name_on(ours):
    theirs = ["train.py", "--output", "model.pt", "-h", "--help", "--version", "--lr=1", "run", "", "--", "--full"]
    assert run(*ours, *ECHO, *theirs) == ("".join(f"<{word}>" for word in theirs), "", 0)
    assert os.listdir() == []


@pytest.mark.parametrize("flag", [option.flag for option in COMMANDS["run"].options])
def test_none_of_our_options_is_taken_from_the_program(flag):
    assert vars(parse(["run", "python3", flag, "1"])) == {
        **vars(parse(["run", "python3"])),
        "operands": ["python3", flag, "1"],
    }


def test_a_value_is_not_the_program():
    arguments = parse(["--output", "warps", "RUN", "--format", "json", "summary", "--format", "csv"])
    assert (arguments.output, arguments.format) == ("warps", "json")
    assert arguments.operands == ["summary", "--format", "csv"]


@pytest.mark.parametrize("flag", ["--nproc", "-n"])
def test_an_unknown_option_before_the_program(flag):
    assert_one_sentence(cudainfo("run", flag, "4", "true"), 2, f"`cudainfo run` has no option {flag}")
