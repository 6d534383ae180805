"""Symbols, lines, inlining and instructions of a module image."""
