"""The numbers and layouts of `gepass_kernel.h`, with their private fields. A field is 64 bits."""

from enum import IntEnum

VERSION = 1
PARALLEL_COST = 1 << 20


class Status(IntEnum):
    OK = 0
    GUARD_FAILED = -1
    OVERFLOW = -2
    STOPPED = -3


class KernelField(IntEnum):
    """The bytecode of `guards.py` follows, up to the holes."""

    ABI_VERSION = 0
    FEEDS = 1
    OUTPUTS = 2
    CONSTANTS = 3
    WORKERS = 4
    BINDING_BYTES = 5
    BIND_SCRATCH_BYTES = 6
    HOLES = 7
    """The position of pairs: a position in the binding, and the register that has its value."""
    TEMPLATE = 8
    """The position of a binding with 0 in its holes."""


class FeedField(IntEnum):
    RANK = 0
    SHAPE = 1
    DATA = 2


class BindingField(IntEnum):
    """The outputs' shapes follow, and then the schedule's table."""

    WORKSPACE_BYTES = 0
    COST = 1
    FAULTS = 2
    """How many flags the workspace starts with."""
    TABLE = 3
    BEGIN = 4
    """A launch runs the stages between these two positions of the table."""
    END = 5
