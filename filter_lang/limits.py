"""What a filter may cost. docs/filters.md states these."""

LONGEST_FILTER = 100_000
DEEPEST_FILTER = 100
WIDEST_NUMBER = 128
"""In bits, as written; a product may have twice as many."""
LONGEST_PATTERN = 5_000
DEEPEST_PATTERN = 50
MOST_PATTERN_STEPS = 50_000
"""For one text. A step takes one part of the pattern over all of the text."""
