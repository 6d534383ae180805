"""Finds out why one GPU state crashed or hangs."""
