"""Occupancy and register pressure."""
