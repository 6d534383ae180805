import json
import os
import subprocess
import sys

import pytest
from support import assert_one_sentence, cudainfo, debug_dump, tally

from cudainfo.bookmarks.view_state import PageState, ViewState
from cudainfo.query import View

FORMAT_1 = """\
# Shared with the kernel team.
format = 1

[bookmarks."Late blocks"]  # the ones that matter
page = "warps"
filter = 'Status == "Breakpoint" && FlatBlockIdx > 30'
columns = ["blockIdx", "Line"]
sort = "-FlatBlockIdx"

[bookmarks.States]
page = "lanes"
group-by = "Status"
"""
PAGES_FORMAT_1 = """\
{"format": 1, "page": "blocks", "detail": "split", "pages": {"warps": {"filter": "SM > 3", "sort": "-Count",
 "group-by": "Line", "ungrouped": {"columns": "SM,PC", "sort": "PC"}, "history": ["SM > 2", "SM > 3"]}}}
"""


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    (tmp_path / "repository/.git").mkdir(parents=True)
    (tmp_path / "repository/src").mkdir()
    monkeypatch.chdir(tmp_path / "repository/src")
    return tmp_path / "repository"


@pytest.fixture
def file(settings):
    settings.mkdir(parents=True)
    return settings / "bookmarks.toml"


def bookmark(*words):
    return cudainfo("bookmark", *words)


def opened(name, dump, *options):
    return bookmark("open", name, "--core", dump, "--format", "json", *options).rows


def own():
    return {row["Name"]: row for row in bookmark("list", "--format", "json").rows if row["Origin"] != "built in"}


@pytest.mark.parametrize(
    ("name", "dump_name", "count"),
    [
        ("Warps @ Breakpoint", "breakpoint", 40),
        ("warps @ barrier", "breakpoint", 120),
        ("Divergent Warps", "breakpoint", 40),
        ("Warp Exceptions", "breakpoint", 0),
        ("Warp Exceptions", "trap", 2),
    ],
)
def test_built_in(dump, name, dump_name, count):
    assert len(opened(name, dump(dump_name))) == count


@pytest.mark.parametrize(("name", "line"), [("assert", 25), ("illegal_opt", 9)])
def test_exceptions_show_their_line(dump, name, line):
    assert [(row["blockIdx"], row["Error Line"]) for row in opened("Warp Exceptions", dump(name))] == [
        ([5, 0, 0], line)
    ]


def test_add_open_rename_remove(dump, settings):
    assert (
        bookmark("add", "Odd SMs", "blocks", "--filter", "SM % 2 == 1", "--columns", "SM", "--sort", "-SM").status == 0
    )
    assert opened("odd sms", dump("breakpoint"))[:2] == [{"SM": 131}, {"SM": 129}]
    assert opened("Odd SMs", dump("breakpoint"), "--filter", "SM < 127", "--columns", "blockIdx") == [
        {"blockIdx": [5, 0, 0]}
    ]
    assert_one_sentence(bookmark("add", "odd SMs"), 2, "already")
    assert bookmark("add", "Odd SMs", "--page", "sms", "--replace").status == 0
    assert bookmark("rename", "Odd SMs", 'All "SMs".x').status == 0
    assert {name: row["Page"] for name, row in own().items()} == {'All "SMs".x': "sms"}
    assert bookmark("remove", 'All "SMs".x').status == 0
    assert own() == {}
    assert os.listdir(settings) == ["bookmarks.toml"]


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        (["open", "Warp Exeptions"], "did you mean 'Warp Exceptions'?"),
        (["remove", "Divergent Warps"], "built in"),
        (["add", "divergent warps"], "built-in"),
        (["add", " "], "cannot be empty"),
        (["add", "x", "--page", "wraps"], "did you mean warps?"),
        (["add", "x", "--columns", "Nothing"], "no column"),
        (["add"], "needs a name"),
        (["rename", "a", "b", "c"], "quote"),
        (["lsit"], "did you mean list?"),
        (["remove", "x", "--sort", "SM"], "takes no --sort"),
    ],
)
def test_mistakes_leave_nothing_behind(settings, words, phrase):
    assert_one_sentence(bookmark(*words), 2, phrase)
    assert list(settings.glob("*")) == []


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_format_1_is_read_and_edited_with_its_comments(dump, file, encoding, newline):
    file.write_text(FORMAT_1, encoding, newline=newline)
    assert opened("Late blocks", dump("breakpoint"))[::8] == [
        {"blockIdx": b, "Line": 4} for b in ([7, 4, 0], [7, 3, 0])
    ]
    assert {"Status": "Exited", "Count": 160} in opened("States", dump("breakpoint"))
    bookmark("add", "Größe", "--filter", r"""Function.Matches('^\w"')""")
    bookmark("rename", "Late blocks", "Later")
    assert {name: row["Filter"] for name, row in own().items()} == {
        "States": None,
        "Größe": r"""Function.Matches('^\w"')""",
        "Later": 'Status == "Breakpoint" && FlatBlockIdx > 30',
    }
    assert "# Shared with the kernel team." in file.read_text()
    assert "# the ones that matter" in file.read_text()


@pytest.mark.parametrize(
    "text",
    [
        'bookmarks = { a = { sort = "SM" } }',
        '[bookmarks]\na = { sort = "SM" }',
        "[bookmarks.a]\nsort = 'SM'",
    ],
)
def test_any_way_of_writing_toml_can_be_edited(file, text):
    file.write_text(text)
    assert [bookmark(*words).err for words in (("add", "b", "--sort", "PC"), ("rename", "a", "c d"))] == ["", ""]
    assert {name: row["Sort"] for name, row in own().items()} == {"b": "PC", "c d": "SM"}


def test_an_edit_that_would_change_a_files_meaning_is_refused(file):
    file.write_text('bookmarks.a.sort = "SM"')
    assert bookmark("add", "b", "--sort", "PC").status == 0
    assert_one_sentence(bookmark("rename", "a", "c"), 1, "by hand")
    assert {name: row["Sort"] for name, row in own().items()} == {"a": "SM", "b": "PC"}


@pytest.mark.parametrize(
    ("contents", "phrase"),
    [
        (b'[bookmarks.a]\nfilter = "Status == "Barrier""', "line 2"),
        (b"[bookmarks.a]\n[bookmarks.a]", "damaged"),
        (b"\x80\x81\x82", "damaged"),
        (b"bookmarks = 3", "no table"),
        (b"format = 2", "upgrade cudainfo"),
    ],
)
def test_a_damaged_file_is_reported_and_kept(dump, file, contents, phrase):
    file.write_bytes(contents)
    assert_one_sentence(bookmark("add", "new"), 1, str(file), phrase)
    built_in = bookmark("open", "Warps @ Barrier", "--core", dump("hang"))
    assert phrase in built_in.err
    assert built_in.out.endswith("12 of 16 rows\n")
    assert file.read_bytes() == contents


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ("filter = 'Temperature > 3'", "no column 'Temperature'"),
        ("columns = 'SM,Temperature'", "no column 'Temperature'"),
        ("page = 'queues'", "no page 'queues'"),
        ("filtre = 'SM > 3'", "perhaps for filter"),
        ("sort = 3", "not text"),
    ],
)
def test_a_bookmark_that_no_longer_fits_says_so_and_spoils_only_itself(dump, file, line, phrase):
    file.write_text(f"{FORMAT_1}\n[bookmarks.Old]\n{line}\n")
    assert_one_sentence(bookmark("open", "Old", "--core", dump("hang")), 1, "'Old'", str(file), phrase)
    assert {name: bool(row["Problem"]) for name, row in own().items()} == {"Late blocks": 0, "States": 0, "Old": 1}
    assert bookmark("remove", "Old").status == 0


def test_a_projects_bookmarks(dump, repository):
    assert bookmark("add", "Team", "--filter", "WarpIndex == 2", "--project").status == 0
    assert "WarpIndex == 2" in (repository / ".cudainfo.toml").read_text()
    assert tally(opened("Team", dump("hang")), "Warp Index") == {2: 4}
    assert_one_sentence(bookmark("remove", "Team"), 2, "--project")
    bookmark("add", "Team", "--filter", "WarpIndex == 1")
    assert tally(opened("Team", dump("hang")), "Warp Index") == {1: 4}
    assert tally(opened("Team", dump("hang"), "--project"), "Warp Index") == {2: 4}
    repository.chmod(0o777)
    assert tally(opened("Team", dump("hang"), "--project"), "Warp Index") == {2: 4}


def test_a_linked_file_stays_a_link_and_keeps_its_mode(file, tmp_path):
    (target := tmp_path / "dotfile").write_text(FORMAT_1)
    target.chmod(0o640)
    file.symlink_to(target)
    bookmark("add", "new")
    assert (file.is_symlink(), target.stat().st_mode & 0o777, "new" in own()) == (True, 0o640, True)


def test_a_folder_that_cannot_be_written(settings):
    settings.parent.write_text("a file in the folder's place")
    assert_one_sentence(bookmark("add", "new"), 1, str(settings), "cannot be written")
    errors = []
    view_state = ViewState(errors.append)
    for text in ("SM > 1", "SM > 2"):
        view_state.add_filter("warps", text)
        view_state.save()
    assert [str(settings) in str(error) for error in errors] == [True]
    assert view_state.filters("warps") == ["SM > 1", "SM > 2"]


def test_processes_that_save_at_once_lose_nothing(settings):
    script = """if True:
        import sys
        from cudainfo.bookmarks.view_state import ViewState
        from cudainfo.cli.shell import main
        view_state = ViewState(sys.exit)
        sys.stdin.read()
        for n in range(10):
            assert main(["bookmark", "add", f"{sys.argv[1]}-{n}"]) == 0
            view_state.add_filter("warps", f"SM == {sys.argv[1]}{n}")
            view_state.save()
    """
    writers = [subprocess.Popen([sys.executable, "-c", script, str(n)], stdin=subprocess.PIPE) for n in range(4)]
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait() for writer in writers] == [0] * 4
    assert len(own()) == len(ViewState(pytest.fail).filters("warps")) == 40


def test_format_1_of_the_pages_is_read_and_only_changes_are_written(settings):
    settings.mkdir(parents=True)
    (settings / "pages.json").write_text(PAGES_FORMAT_1, "utf-8-sig", newline="\r\n")
    one, other = ViewState(pytest.fail), ViewState(pytest.fail)
    assert one.page_state("warps").view == View("SM > 3", "", "-Count", "Line")
    assert one.page_state("warps").grouped_by("").view == View("SM > 3", "SM,PC", "PC")
    assert (one.option("page"), one.filters("warps")) == ("blocks", ["SM > 2", "SM > 3"])
    for view_state, page in ((one, "sms"), (other, "grids")):
        view_state.set_page_state(page, PageState(View(sort="Device")))
        view_state.save()
    expected = json.loads(PAGES_FORMAT_1)
    expected["pages"] |= {"sms": {"sort": "Device"}, "grids": {"sort": "Device"}}
    assert json.loads((settings / "pages.json").read_text()) == expected


@pytest.mark.parametrize("contents", ['{"pages": {', "[]", '{"pages": {"warps": {"history": 3}}}', '{"format": 9}'])
def test_damaged_pages_are_reported_once_and_kept(settings, contents):
    settings.mkdir(parents=True)
    (settings / "pages.json").write_text(contents)
    errors = []
    view_state = ViewState(errors.append)
    view_state.add_filter("warps", "SM > 1")
    view_state.save()
    assert ["left as it is" in str(error) for error in errors] == [True]
    assert (settings / "pages.json").read_text() == contents


def test_at_the_debuggers_prompt(dump):
    *changes, built_in, mine = debug_dump(
        dump("breakpoint"),
        'cudainfo bookmark add "Late ones" --filter Status=="Breakpoint" && FlatBlockIdx > 30',
        "cudainfo bookmark rename 'Late ones' \"Last nine\"",
        "cudainfo bookmark open Warps @ Barrier",
        'cudainfo bookmark open "Last nine" --format json',
    )
    assert [change.err for change in changes] == ["", ""]
    assert (built_in.out.splitlines()[-1], len(mine.rows)) == ("120 of 160 rows", 9)
