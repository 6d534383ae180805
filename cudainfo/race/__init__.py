"""Finds data races by holding two threads before accesses that overlap."""
