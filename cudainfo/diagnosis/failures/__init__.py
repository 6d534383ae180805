"""Explains the allocations and launches that failed."""
