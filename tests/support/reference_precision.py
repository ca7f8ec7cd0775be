"""The slow model's `precision`, for random_rules.py's graphs and rules. It uses none of gepass."""

import numpy as np

from tests.support.random_rules import WEIGHTS
from tests.support.reference import Reference, winners

ARITHMETIC = {
    "Relu": lambda x: np.maximum(x, 0),
    "Neg": np.negative,
    "LeakyRelu": lambda x: np.where(x < 0, np.float32(0.01) * x, x),
    "Add": np.add,
    "Mul": np.multiply,
    "MatMul": np.matmul,
}


def precisions(ops, policies):
    """A node that cannot take the winning precision stays, whatever lower priorities say."""
    state = Reference(ops, policies, {}, None, None)
    state.alpha = {op: 0.01 for op in ops if op.op == "LeakyRelu"}
    said = winners(state.sayings(0.5))
    refused = [op for op in ops if said.get(op) == "w8" and not (op.op == "MatMul" and op.weight)]
    return {op: "float32" if op in refused else said.get(op, "float32") for op in ops}


def casts(ops, chosen):
    """One for each tensor that crosses a border. The model's own edges are float32."""
    read = {source for op in ops for source in op.sources}
    crossing = {
        source
        for op in ops
        for source in op.sources[: -1 if op.weight else None]
        if (chosen[op] == "float16") != (chosen.get(source) == "float16")
    }
    return len(crossing) + sum(chosen[op] == "float16" for op in ops if op not in read)


def values(ops, chosen, x):
    """As a device computes them, which rounds each float16 operand and result."""
    known = {"x": x} | {name: np.ones(shape, np.float32) for name, shape in WEIGHTS.items()}
    for op in ops:
        dtype = np.float16 if chosen[op] == "float16" else np.float32
        operands = [known[name].astype(dtype).astype(np.float32) for name in op.operands]
        known[f"t{op.index}"] = ARITHMETIC[op.op](*operands).astype(dtype).astype(np.float32)
    return known
