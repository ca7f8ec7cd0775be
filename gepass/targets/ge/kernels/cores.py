"""The cube and vector cores that ops need."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Mapping

from gepass.ir import EngineSpec, Node
from gepass.targets.ge.kernels.stream_steps import StreamStep
from gepass.targets.ge.vocabulary import CORE_LIMITS, number_of, text_of

KINDS = ("cube", "vector")
_CORELESS_ENGINES = frozenset({"rts", "dsa", "aicpu", "aicpu_tf", "dvpp", "host"})


def _cores_of(node: Node, engine: EngineSpec, kind: str) -> int:
    """How many cores of one kind the node's own kernel runs on."""
    attrs = node.attrs
    core_type = text_of(attrs, "_cube_vector_core_type")
    if not core_type or engine.name in _CORELESS_ENGINES:
        return 0
    blocks = max(number_of(attrs, "tvm_blockdim") or number_of(attrs, "hcom_block_dim"), 0)
    if core_type.startswith("MIX"):
        match attrs.get("_task_ratio_cube_vector"):
            case [int(cube), int(vector)]:
                blocks *= max(cube if kind == "cube" else vector, 0)
    elif (core_type == "AIV" or (core_type != "AIC" and engine.name == "vector")) != (
        kind == "vector"
    ):
        return 0
    limit = text_of(attrs, CORE_LIMITS[kind])
    return min(blocks, int(limit)) if re.fullmatch("[1-9][0-9]{0,8}", limit) else blocks


class Demands:
    """The cores that each op needs, of the kinds that have a budget."""

    def __init__(self, budget: Mapping[str, int], engine_of: Mapping[Node, EngineSpec]) -> None:
        self.budget = budget
        # A kernel with more blocks than there are cores runs them in waves, on all the cores.
        self._cores = {
            kind: {node: min(_cores_of(node, e, kind), total) for node, e in engine_of.items()}
            for kind, total in budget.items()
        }
        for cores in self._cores.values():
            for node in (node for node in engine_of if node.bodies):
                cores[node] = max((cores[n] for n in node.body if not n.bodies), default=0)

    def of(self, step: StreamStep, kind: str) -> int:
        return 0 if step.op is None else self._cores[kind].get(step.op, 0)


class Profile:
    """Demands along a lane. Few sizes exist, so the peak of a range is a few bisections away."""

    def __init__(self) -> None:
        self._places: dict[int, list[int]] = {}

    def add(self, place: int, cores: int) -> None:
        """Places must be added in rising order."""
        if cores:
            self._places.setdefault(cores, []).append(place)

    def discard(self, place: int, cores: int) -> None:
        places = self._places.get(cores, [])
        at = bisect_left(places, place)
        if places[at : at + 1] == [place]:
            del places[at]

    def peak(self, start: int, end: int) -> tuple[int, int] | None:
        """The greatest demand in `start:end`, and its last place there."""
        for cores in sorted(self._places, reverse=True):
            places = self._places[cores]
            at = bisect_left(places, end) - 1
            if at >= 0 and places[at] >= start:
                return cores, places[at]
        return None
