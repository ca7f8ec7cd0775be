"""A ladder of residual blocks: ten nodes each, two of them MatMul."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

WIDTH = 8


def ladder(nodes):
    made, value = [], "x"
    for block in range(nodes // 10):
        steps = [
            ("MatMul", value, "w"),
            ("Add", 0, "bias"),
            ("Sigmoid", 1),
            ("Mul", 1, 2),
            ("Neg", 3),
            ("MatMul", 4, "w"),
            ("Add", 5, "bias"),
            ("Relu", 6),
            ("Tanh", 7),
            ("Add", 8, value),
        ]
        for step, (op, *reads) in enumerate(steps):
            inputs = [f"t{block}.{read}" if isinstance(read, int) else read for read in reads]
            made.append(helper.make_node(op, inputs, [f"t{block}.{step}"], f"block{block}/{step}"))
        value = made[-1].output[0]
    weights = [
        numpy_helper.from_array(np.eye(WIDTH, dtype=np.float32) / 2, "w"),
        numpy_helper.from_array(np.ones(WIDTH, dtype=np.float32), "bias"),
    ]
    ends = (
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, ["N", WIDTH])] for n in ("x", value)
    )
    graph = helper.make_graph(made, "ladder", *ends, weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
