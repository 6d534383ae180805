"""Filters, groups and sorts a page's rows."""

from cudainfo.query.evaluation import (
    COUNT,
    Arranged,
    FilterMistake,
    Query,
    Result,
    Steps,
    View,
    fields_of,
    finish,
    read_cell,
)

__all__ = ["COUNT", "Arranged", "FilterMistake", "Query", "Result", "Steps", "View", "fields_of", "finish", "read_cell"]
