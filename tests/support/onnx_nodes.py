"""Small ONNX models, and running them on one engine or on stock ONNX Runtime."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from gepass.partition.kernels import make_kernel
from gepass.targets.onnx.pieces import weightless_model, with_weights
from tests.support.stock import stock_session, stock_values

POLICIES = {
    "whole": "",
    "split": "rule cut { optional\n match n\n split around n }",
    "host": "rule move { optional\n match n\n place n on host }",
    "native": 'rule move { optional\n match n\n place n on native\n scope n as "all" }',
}


def parse(text, opset=21, ir_version=10, domains=""):
    header = f'<ir_version: {ir_version}, opset_import: ["" : {opset}{domains}]>'
    return onnx.parser.parse_model(f"{header}\n{text}")


def one_node(op, inputs, opset=21, outputs=1, domain="", **attributes):
    """A model and its feeds. A list is a constant, a tuple a sequence, and None is absent."""
    names = ["" if value is None else f"x{at}" for at, value in enumerate(inputs)]
    feeds = {n: v for n, v in zip(names, inputs, strict=True) if isinstance(v, np.ndarray)}
    declared = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
        for n, v in feeds.items()
    ]
    for name, value in zip(names, inputs, strict=True):
        if isinstance(value, tuple):
            feeds[name], dtype = list(value), helper.np_dtype_to_tensor_dtype(value[0].dtype)
            declared.append(helper.make_tensor_sequence_value_info(name, dtype, None))
    constants = [
        numpy_helper.from_array(np.array(v, "f" if isinstance(v[0], float) else "int64"), n)
        for n, v in zip(names, inputs, strict=True)
        if isinstance(v, list)
    ]
    results = [f"y{at}" for at in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, "n", domain=domain, **attributes)],
        "g",
        declared,
        [onnx.ValueInfoProto(name=name) for name in results],
        constants,
    )
    opsets = [helper.make_opsetid("", opset), *([helper.make_opsetid(domain, 1)] if domain else [])]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets), feeds


def as_value(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, list):
        return [as_value(item) for item in value]
    if isinstance(value, np.ndarray) and value.dtype.kind == "U":
        return value.astype(object)
    return None if value is None else np.asarray(value)


def on_stock(model, feeds):
    return stock_values(stock_session(model), feeds)


def launch(engine, graph, feeds):
    """All of the graph as one kernel."""
    kernel = make_kernel(graph.nodes, engine.spec, 0)
    results = engine.compile(kernel, None).launch([feeds[t.name] for t in kernel.feeds])
    return dict(zip([tensor.name for tensor in kernel.outputs], results, strict=True))


def assert_same(got, wanted, rtol=1e-4, atol=1e-5):
    """Equal types, shapes and values, at any depth of dicts and lists."""
    if isinstance(wanted, dict):
        assert got.keys() == wanted.keys()
        for key in wanted:
            assert_same(got[key], wanted[key], rtol, atol)
    elif isinstance(wanted, list):
        assert isinstance(got, list)
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair, rtol, atol)
    elif isinstance(wanted, np.ndarray):
        assert isinstance(got, np.ndarray)
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if "float" in wanted.dtype.name:
            np.testing.assert_allclose(got.astype("d"), wanted.astype("d"), rtol, atol)
        else:
            np.testing.assert_array_equal(got, wanted)
    elif isinstance(wanted, float):
        np.testing.assert_allclose(got, wanted, rtol, atol)
    else:
        assert got == wanted


def whole_model(graph):
    return with_weights(weightless_model(graph), graph)
