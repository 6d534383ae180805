"""Filters that are valid and seldom meant keep their meaning, and get a notice."""

import csv

import pytest
from support import cudainfo, debug_dump
from terminal import tui

import cudainfo as api

MISLEADING = {
    "ErrorPC != 0": (24, "23 rows match only because Error PC is empty there; require `ErrorPC != null`"),
    '"Full Name".Contains("x")': (0, '"Full Name" is text, not the column; write that as FullName.'),
    "SM in (0-200)": (0, "0-200 is a subtraction, which gives -200; for a range, write `SM >= 0 && SM <= 200`."),
    "0x1234": (24, "`0x1234` uses no column, so it is the same for every row"),
}


@pytest.mark.parametrize("text", MISLEADING)
def test_in_every_format_and_in_python(dump, text):
    count, notice = MISLEADING[text]
    table, as_json, as_csv = (
        cudainfo("warps", dump("illegal"), "--filter", text, "--columns", "SM", "--format", form)
        for form in ("table", "json", "csv")
    )
    for output in (table, as_json, as_csv):
        assert (output.status, output.err.count("\n")) == (0, 1)
        assert output.err.startswith(notice)
    assert table.out.endswith(f"{count} of 24 rows\n")
    assert (len(as_json.rows), as_json.json["notes"]) == (count, [table.err.strip()])
    assert [int(row["SM"]) for row in csv.DictReader(as_csv.out.splitlines())] == [row["SM"] for row in as_json.rows]
    assert api.open(dump("illegal")).page("warps", filter=text).notes == as_json.json["notes"]
    assert notice in cudainfo("focus", dump("illegal"), "--filter", text).err


def test_at_the_prompt(dump):
    outputs = debug_dump(dump("illegal"), *(f"cudainfo warps --filter {text} --columns SM" for text in MISLEADING))
    for output, (count, notice) in zip(outputs, MISLEADING.values(), strict=True):
        assert output.out.endswith(f"{count} of 24 rows\n")
        assert notice in output.err


def test_in_the_full_screen_view(dump):
    with tui(dump("illegal"), size=(140, 24)) as screen:
        # Here a bare number is searched for.
        for text, (count, notice) in list(MISLEADING.items())[:-1]:
            screen.filter(text).sees(f" {count} of 24 rows", notice, "q Quit")
        screen.filter("ErrorPC != null").sees(" 1 of 24 rows", but_not=["no column", "only because"])


@pytest.mark.parametrize(
    ("text", "notice"),
    [
        ("ErrorLine not in (9, 10)", "23 rows match only because Error Line is"),
        ("!(ErrorLine > 3)", "23 rows match only because Error Line is"),
        ('not Exception.Contains("Illegal")', "23 rows match only because Exception is"),
        ("ErrorPC != 0 || ErrorLine != 0", "23 rows match only because Error Line or Error PC is"),
        ("ErrorPC != 0 && FlatBlockIdx == 0 && WarpIndex == 0", "1 row matches only because"),
        ('SM < 9 && "function".StartsWith("a")', "write that as Function."),
        ('"Error File" != File', "write that as ErrorFile."),
        ('unavailable("Line")', "write that as Line."),
        ("blockIdx.x in (1, 0x2 - 0x4)", "`blockIdx.x >= 0x2 && blockIdx.x <= 0x4`"),
        ("SM == 3-5", "`SM >= 3 && SM <= 5`"),
        ("SM == 1 || 2 > 1", "`2 > 1` uses no column"),
    ],
)
def test_others_of_each_kind(dump, text, notice):
    assert notice in cudainfo("warps", dump("illegal"), "--filter", text, "--columns", "SM").err


@pytest.mark.parametrize(
    "text",
    [
        "ErrorPC != null",
        "ErrorPC != 0 && ErrorPC != None",
        "ErrorLine in (25, null)",
        "ErrorLine == 25 || SM >= 0",
        "ErrorLine != 3 || SM >= 0",
        "!ErrorPC",
        "!unavailable(ErrorLine)",
        'Status != "Exception"',
        'Function == "kernel"',
        '"one two".Contains(Function)',
        "SM == 8-4",
        "SM - 3 == -1",
        "true && SM > 1",
    ],
)
def test_what_is_meant_gets_none(dump, text):
    assert cudainfo("warps", dump("illegal"), "--filter", text, "--columns", "SM")[1:] == ("", 0)
