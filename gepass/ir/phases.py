"""The phases of planning."""

from enum import IntEnum


class Phase(IntEnum):
    """In the order in which they run. Messages and `explain` show the numbers, so those stay."""

    # These two come before there is a graph: engines' settings are evaluated, and then params.
    SETTINGS = -2
    PARAMS = -1

    REWRITE = 0
    ANNOTATE = 1
    CONSTRAIN = 2
    PLACE = 3
    REASSIGN = 4
    GROUP = 5
    REVIEW = 6
    CHECK = 7


# The first phase that can read each of these.
ENGINES_KNOWN = Phase.PARAMS
GRAPH_KNOWN = Phase.REWRITE
PLACED = Phase.REASSIGN
GROUPED = Phase.REVIEW
