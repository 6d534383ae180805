"""Compares the states of many processes."""
