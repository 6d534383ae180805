"""Captures GPU core dumps of other processes."""
