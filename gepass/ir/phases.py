"""The phases of planning."""

from enum import IntEnum, auto


class Phase(IntEnum):
    """In the order in which they run."""

    # These two come before there is a graph: engines' settings are evaluated, and then params.
    SETTINGS = -2
    PARAMS = -1

    REWRITE = 0
    PRECISION = auto()
    ANNOTATE = auto()
    CONSTRAIN = auto()
    PLACE = auto()
    REASSIGN = auto()
    GROUP = auto()
    REVIEW = auto()
    CHECK = auto()

    def __format__(self, spec: str) -> str:
        """The number that the manual gives it. Phase 0 has two steps."""
        return format(max(self - 1, 0), spec)


# The first phase that can read each of these.
ENGINES_KNOWN = Phase.PARAMS
GRAPH_KNOWN = Phase.REWRITE
PLACED = Phase.REASSIGN
GROUPED = Phase.REVIEW
