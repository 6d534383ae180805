"""Draws results as tables, JSON and CSV, without knowing which page they are from."""
