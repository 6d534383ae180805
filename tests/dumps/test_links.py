"""Every link must lead to the rows that its cell names or counts."""

from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import RECORD_OF_FORMAT_2, rows

from cudainfo.api.sources import open_dump, open_record
from cudainfo.model import Unavailable
from cudainfo.pages import CODE_PAGES, PAGES, RESOURCE_PAGES, STATE_PAGES
from cudainfo.pages.links import condition, filter_for, identifier, link_from, link_of, warps_in
from cudainfo.query import Query, View, finish, read_cell
from filter_lang import Field, Kind, compile_filter
from filter_lang.spelling import equals

TWINS = {"Kernel": "Name", "Parent Grid ID": "Grid ID", "Resource": "CUarray"}
DUMPS = ("breakpoint", "nested", "two_contexts", "resources", "cluster_gone", "illegal_bare", "recorded")


def matching(gpu, page, text):
    return Query(PAGES[page], View(text)).matching(gpu, PAGES[page].rows(gpu))[0]


@pytest.mark.parametrize("name", DUMPS)
def test_a_link_leads_to_what_its_cell_counts_or_names(dump, name):
    gpu, followed = open_dump(str(dump(name))), set()
    for page in ({**STATE_PAGES, **RESOURCE_PAGES, **CODE_PAGES} if name == "recorded" else STATE_PAGES).values():
        every = list(page.rows(gpu))
        for row in {id(row): row for row in (*every[:2], *every[-2:])}.values():
            for column in page.columns:
                link = link_of(page, column.name)
                if link is None or (value := read_cell(column, gpu, row)) is None:
                    continue
                found = matching(gpu, link.page, filter_for(link, page, gpu, row))
                followed.add((page.name, column.name))
                if column.name.startswith("#"):
                    assert len(found) == value, (page.name, column.name)
                elif column.name == "Arguments":
                    assert len({other.parameter for other in found}) == value
                elif page.name == "arguments" and link.page == "allocations":
                    assert [other.offset_of(row.value) is None for other in found] == [False]
                elif column.name == "Lanes":
                    assert list(found) == [(row, lane) for lane in range(32)]
                else:
                    twin = TWINS.get(column.name, column.name)
                    (named,) = (other for other in PAGES[link.page].columns if other.name == twin)
                    assert [named.read(gpu, other) for other in found] == [value] * max(1, len(found))
                    assert len(found) == 1 or column.name == "clusterIdx"
    assert {column for _, column in followed} >= {
        "CUcontext",
        "CUmodule",
        "Grid ID",
        "Lanes",
        "# Modules",
        "# Functions",
    }
    assert {("contexts", "# Grids"), ("grids", "# Blocks"), ("blocks", "# Warps")} <= followed


@pytest.mark.parametrize(
    ("name", "page"),
    [*product(["nested", "illegal_bare", "trap"], STATE_PAGES), *product(["recorded"], RESOURCE_PAGES)],
)
def test_a_group_leads_to_its_rows(dump, name, page):
    gpu = open_dump(str(dump(name)))
    for column in (column for column in PAGES[page].columns if not column.is_costly):
        query = Query(PAGES[page], View(group_by=f'"{column.name}"'))
        arranged = finish(query.arranging(gpu, PAGES[page].rows(gpu)))
        for value, count in arranged.rows[:3]:
            is_alike = lambda other: isinstance(other, Unavailable) and isinstance(value, Unavailable)  # noqa: B023, E731
            expected = sum(n for other, n in arranged.rows if other == value or is_alike(other))
            assert len(matching(gpu, page, condition(column, value))) == expected, column.name
            assert len(query.members(arranged, (value, count))) == count


@pytest.mark.parametrize("page", PAGES)
def test_every_page_has_a_link_and_tells_its_rows_apart(dump, page):
    gpu = open_dump(str(dump("nested" if page in STATE_PAGES else "recorded")))
    if page == "collectives":
        gpu = open_record(str(RECORD_OF_FORMAT_2))
    every = PAGES[page].rows(gpu)
    assert link_of(PAGES[page], PAGES[page].row_link).page in PAGES
    assert len(set(map(identifier(PAGES[page], gpu), every))) == len(every)


def test_a_texture_leads_to_its_array_or_to_its_allocation(dump):
    gpu = open_dump(str(dump("recorded_kinds")))
    reached = []
    for texture in PAGES["textures"].rows(gpu):
        link = link_from(PAGES["textures"], "Resource", gpu, texture)
        (row,) = matching(gpu, link.page, filter_for(link, PAGES["textures"], gpu, texture))
        reached.append(row.size if link.page == "allocations" else row.dimensions)
    assert reached == [4321, (32, 32, 0)]


def test_the_warps_of_rows(dump):
    gpu = open_dump(str(dump("nested")))
    chosen = {
        "grids": "GridID == -5",
        "blocks": "GridID == -5 && blockIdx.x == 1",
        "lanes": "Lane == 20",
        "devices": "",
    }
    counts = {page: len(warps_in(PAGES[page], gpu, matching(gpu, page, text))) for page, text in chosen.items()}
    assert counts == {"grids": 6, "blocks": 2, "lanes": 7, "devices": 7}
    assert warps_in(PAGES["modules"], gpu, matching(gpu, "modules", "")) is None


@given(st.one_of(st.text(), st.integers(), st.floats(), st.tuples(*[st.integers(0, 99)] * 3)))
def test_a_value_is_spelt_so_that_a_filter_finds_it(value):
    kind = {str: Kind.TEXT, tuple: Kind.TRIPLE}.get(type(value), Kind.NUMBER)
    other = {str: f"{value}x", tuple: (100, 0, 0)}.get(type(value), 1 if value == 0 else 0)
    test = compile_filter(equals("tile[t]", value), [Field("tile[t]", kind, lambda row: row)], Unavailable).test
    assert (test(value), test(other)) == (True, False)


def test_a_filter_on_a_warps_columns_gives_the_same_lanes_as_on_their_own(dump):
    by_warp, by_lane = ("--all", "--filter", "FlatBlockIdx == 9 && WarpIndex > 1"), ("--filter", "Lane >= 0")
    found = rows("lanes", dump("breakpoint"), *by_warp)
    assert len(found) == 64
    assert found == rows("lanes", dump("breakpoint"), *by_warp, *by_lane)
