"""Takes out of a page's setup what no longer applies."""

from __future__ import annotations

from collections.abc import Callable, Collection

from cudainfo.bookmarks.view_state import PageState
from cudainfo.errors import CudainfoError
from cudainfo.query import View
from cudainfo.query.column_lists import without_names


def without_columns(page_state: PageState, names: Collection[str]) -> PageState:
    """Left in a list, a name that is no column's would be taken for a regular expression, and find others."""

    def stripped(view: View) -> View:
        return view._replace(columns=without_names(view.columns, names), sort=without_names(view.sort, names))

    if (keys := without_names(page_state.view.group_by, names)) != page_state.view.group_by:
        page_state = page_state.grouped_by(keys)
    return PageState(stripped(page_state.view), stripped(page_state.ungrouped))


def valid_parts(page_state: PageState, check: Callable[[View], object]) -> tuple[PageState, list[str]]:
    """The parts that `check` takes, and its complaints about the others."""
    problems = []

    def valid(view: View) -> View:
        kept = View()
        for part in ("filter", "group_by", "columns", "sort"):
            try:
                check(trial := kept._replace(**{part: getattr(view, part)}))
                kept = trial
            except CudainfoError as error:
                problems.append(str(error).split("\n")[0])
        return kept

    return PageState(valid(page_state.view), valid(page_state.ungrouped)), problems
