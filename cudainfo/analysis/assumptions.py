"""What a likely finding can rest on. report/summary/assumptions.py words each."""

from enum import Enum, auto


class Assumption(Enum):
    PATH = auto()
    """A branch or a guard depends on data that is not there, and the thread is taken to have gone this way."""
    SAME_ROUND = auto()
    UNCHANGED_MEMORY = auto()
    EXITED_WARP = auto()
    COMPLETE_RECORD = auto()
    COMPLETE_DUMP = auto()
    LONE_OUTLIER = auto()
    UNMAPPED_SLACK = auto()
    FREED_FIRST = auto()
    VALID_ARGUMENT = auto()
    NEAREST_ALLOCATION = auto()
    USUAL_HOST_LAYOUT = auto()
    USUAL_STRING_LAYOUT = auto()
    NOT_OLDER = auto()
    FIRST_BAD_LAUNCH = auto()
    UNCHANGED_GRAPH = auto()
