"""What a likely finding can rest on. The values are those of a summary's JSON."""

from enum import Enum


class Assumption(Enum):
    PATH = "path"
    """A branch or a guard depends on data that is not there, and the thread is taken to have gone this way."""
    SAME_ROUND = "same_round"
    UNCHANGED_MEMORY = "unchanged_memory"
    EXITED_WARP = "exited_warp"
    COMPLETE_RECORD = "complete_record"
    COMPLETE_DUMP = "complete_dump"
    LONE_OUTLIER = "lone_outlier"
    UNMAPPED_SLACK = "unmapped_slack"
    FREED_FIRST = "freed_first"
    VALID_ARGUMENT = "valid_argument"
    NEAREST_ALLOCATION = "nearest_allocation"
    USUAL_HOST_LAYOUT = "usual_host_layout"
    USUAL_STRING_LAYOUT = "usual_string_layout"
    NOT_OLDER = "not_older"
    NO_INTERNAL_KERNELS = "no_internal_kernels"
    FIRST_BAD_LAUNCH = "first_bad_launch"
    UNCHANGED_GRAPH = "unchanged_graph"
    LOCK_TAKEN = "lock_taken"
    LOCK_KEPT = "lock_kept"
