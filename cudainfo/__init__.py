"""Filterable pages of GPU state, from a live cuda-gdb and from core dumps."""

__version__ = "0.1.0"
