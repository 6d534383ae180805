"""Known memory ranges, address lookup, and memory as typed values."""
