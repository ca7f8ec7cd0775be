"""An engine's table of covered forms and values. `python -m tests.support.survey` writes it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gepass.backends.openvino.forms import circumstances, features
from gepass.engines.executable import Value
from gepass.engines.interface import OpInfo
from gepass.ir import Node, Tensor
from gepass.targets.onnx.traits import full_name


class Limit(NamedTuple):
    """The values of one operand that are covered."""

    magnitude: float | None
    """The largest. Infinity leaves out NaN alone, and None nothing."""
    empty: bool

    def admits(self, value: Value) -> bool:
        if not isinstance(value, np.ndarray):
            return not isinstance(value, list) or all(map(self.admits, value))
        if not value.size:
            return self.empty
        # A NaN makes both ends NaN, which fails any comparison.
        return self.magnitude is None or (
            -self.magnitude <= float(value.min()) and float(value.max()) <= self.magnitude
        )


class Coverage:
    """For each op, the table has:

    - `covered`: the features that were tested;
    - `differs`: sets of features and circumstances under which a test failed;
    - `limits`: by type, the largest magnitude that passed, where a larger one or NaN did not;
    - `empty`: whether empty operands passed.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def ops(self) -> Mapping[str, Mapping[str, Any]]:
        ops: Mapping[str, Mapping[str, Any]] = json.loads(self.path.read_bytes())["ops"]
        return ops

    def listing(self) -> Iterator[OpInfo]:
        for name, entry in self.ops.items():
            domain, _, op = name.rpartition("::")
            dtypes = {word.rpartition(":")[2] for word in entry["covered"].split() if ":" in word}
            yield OpInfo(op, tuple(sorted(dtypes)), domain=domain)

    def refusal(self, node: Node) -> str | None:
        op = full_name(node)
        entry = self.ops.get(op)
        if entry is None:
            return f"no test has shown its {op} to agree with ONNX Runtime's"
        needed = features(node)
        present = needed | circumstances(node)
        for words in entry.get("differs", ()):
            if present.issuperset(words.split()):
                return f"its {op} differs from ONNX Runtime's with `{words}`"
        if missing := " ".join(sorted(needed.difference(entry["covered"].split()))):
            return f"no test has compared its {op} with ONNX Runtime's with `{missing}`"
        return None

    def limit(self, node: Node, operand: Tensor) -> Limit | None:
        """None if every value is covered. The node is one that has no `refusal`."""
        entry = self.ops[full_name(node)]
        magnitude = entry.get("limits", {}).get(limit_key(node, operand))
        empty = entry["empty"] or is_placeholder(operand)
        if magnitude is None and empty:
            return None
        return Limit(magnitude and float(magnitude), empty)


def limit_key(node: Node, operand: Tensor) -> str:
    """How far a conversion agrees depends on both of its types."""
    converts = node.op in ("Cast", "CastLike")
    return f"{operand.dtype}>{node.tensors[-1].dtype}" if converts else str(operand.dtype)


def is_placeholder(tensor: Tensor) -> bool:
    """An empty constant list, such as the `roi` of most Resize nodes, is no edge case."""
    return tensor.is_const and tensor.shape == (0,)
