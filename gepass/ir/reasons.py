"""Why a node was refused, placed or cut off: a clause for people, with a kind for programs."""

from __future__ import annotations

from collections.abc import Hashable
from enum import Enum, auto
from typing import Self


class Refused(Enum):
    """What an engine cannot take about a node, in the order in which an op table asks."""

    UNKNOWN_OP = auto()  # It has no definition of the op. For the next, it only lacks a kernel.
    OP = auto()
    TYPE = auto()
    RANK = auto()
    SHAPE = auto()
    CONDITION = auto()  # The `where` of an op table.
    PRECISION = auto()
    OTHER = auto()  # Also a plug-in's plain string.


class Placed(Enum):
    """What decided a node's engine, where no engine's refusal did."""

    COST = auto()
    RULE = auto()  # A pin or a `place`.
    BAN = auto()  # A `forbid`, an `evict`, or an engine's exclusion from the run.
    CAPACITY = auto()
    FILE = auto()
    OWNER = auto()


class Separated(Enum):
    """What cut a scope or a group."""

    RULE = auto()
    MAX_NODES = auto()
    UNFUSABLE = auto()
    PLACEMENT = auto()  # Its members differ in engine, stream or body.
    PATH = auto()  # Something outside it must run between its members.
    DEADLOCK = auto()


Kind = Refused | Placed | Separated


class Reason(str):
    """It is a string because the API hands reasons out, and takes them from plug-ins, as that."""

    kind: Kind
    key: Hashable
    """Reports count reasons with the same key as one."""

    def __new__(cls, text: str, kind: Kind = Refused.OTHER, like: Hashable = None) -> Self:
        """`like` replaces the text in the key, where that names a node only as an instance."""
        reason = super().__new__(cls, text)
        reason.kind, reason.key = kind, (kind, text if like is None else like)
        return reason

    def after(self, prefix: str, like: Hashable = None) -> Reason:
        """The same cause, told at greater length."""
        return Reason(prefix + self, self.kind, (prefix if like is None else like, self.key))


def as_reason(text: str) -> Reason:
    return text if isinstance(text, Reason) else Reason(text)
