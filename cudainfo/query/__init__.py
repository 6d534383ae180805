"""Filters, groups and sorts a page's rows. Every name here is public, the imported ones too."""

from cudainfo.query.evaluation import *  # noqa: F403
