"""Size and time limits for filters. docs/filters.md lists them."""

LONGEST_FILTER = 100_000
DEEPEST_FILTER = 100
WIDEST_NUMBER = 128
"""In bits, for a literal; a product may have twice as many."""
LONGEST_PATTERN = 5_000
SEARCH_MS = 10
PATTERN_RESERVE_MS = 2_000
"""CPU time: each text gets SEARCH_MS, and slower searches draw on their pattern's reserve until it is spent."""
