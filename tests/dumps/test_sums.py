"""--sum in a shell, at the prompt, in the API, in bookmarks and in the full-screen view."""

from collections import Counter

import pytest
from support import assert_one_sentence, cudainfo, debug_dump, page, rows

import cudainfo as api
from cudainfo.cli.completion import complete
from cudainfo.pages import PAGES, STATE_PAGES, Style


def test_sums_are_those_of_the_rows_and_the_greatest_comes_first(dump):
    expected = Counter()
    for row in rows("allocations", dump("recorded")):
        expected[row["API"]] += row["Size"]
    found = rows("allocations", dump("recorded"), "--group-by", "API", "--sum", "size")
    assert [(row["API"], row["Size"]) for row in found] == expected.most_common()
    assert rows("allocations", dump("recorded"), "--group-by", "API", "--sum", "size", "--sort", "Size") == found[::-1]
    assert list(api.open(dump("recorded")).page("allocations", group_by="API", sum=["Size"])) == found
    (inside,) = debug_dump(dump("hang"), "cudainfo warps --group-by Status --sum Warp Index, blockIdx.x --format json")
    assert inside.rows == rows("warps", dump("hang"), "--group-by", "Status", "--sum", "WarpIndex,blockIdx.x")


def test_without_keys_all_matching_rows_are_one_group(dump):
    found = rows("allocations", dump("recorded"), "--sum", "Size,Pitch", "--filter", "Size >= 1000")
    assert found == [{"Count": 4, "Size": 10_000, "Pitch": None}]


def test_the_sum_of_a_key_has_another_name(dump):
    found = rows("warps", dump("hang"), "--group-by", "WarpIndex", "--sum", "WarpIndex", "--limit", 1)
    assert found == [{"Warp Index": 3, "Count": 4, "Total Warp Index": 12}]


@pytest.mark.parametrize("form", ["table", "csv", "markdown", "html"])
def test_every_format(dump, form):
    assert "10044" in cudainfo("allocations", dump("recorded"), "--sum", "Size", "--format", form).out


@pytest.mark.parametrize("name", [*STATE_PAGES, "allocations", "arrays", "textures"])
def test_every_column_of_numbers(dump, name):
    names = [column.name for column in PAGES[name].columns if column.style is Style.NUMBER and not column.is_costly]
    gpu = api.open(dump("recorded_kinds"))
    if names and (found := gpu.page(name, columns=names)):
        (total,) = gpu.page(name, sum=names)
        for column in set(names) - set(found.unavailable) - {"Count"}:
            assert (total[column] or 0) == pytest.approx(sum(row[column] or 0 for row in found))


def test_an_unavailable_cell_is_not_counted_as_0(dump):
    found = page("warps", dump("illegal_bare"), "--sum", "Line")
    assert found["rows"] == [{"Count": 24, "Line": None}]
    assert "!unavailable(Line)" in found["unavailable"]["Line"]


@pytest.mark.parametrize("column", ["Status", "PC", "blockIdx", "Current"])
def test_a_column_that_is_no_number(dump, column):
    assert_one_sentence(cudainfo("warps", dump("hang"), "--group-by", "SM", "--sum", column), 2, column, "Warp Index")


def test_completion_offers_numbers():
    assert complete("allocations --group-by API --sum S")[1] == ["Size"]
    assert "Count" in complete("allocations --sum Size --sort Co")[1]


def test_a_bookmark_keeps_its_sums(dump):
    def opened(*more):
        return cudainfo("bookmark", "open", "Bytes", "--core", dump("recorded"), "--format", "json", *more).rows[0]

    assert cudainfo("bookmark", "add", "Bytes", "allocations", "--group-by", "API", "--sum", "Size").status == 0
    assert opened() == {"API": "cuMemAllocAsync", "Count": 1, "Size": 4000}
    assert opened("--sort", "Size") == {"API": "module", "Count": 2, "Size": 44}
    assert list(opened("--sum", "Pitch")) == ["API", "Count", "Pitch"]
