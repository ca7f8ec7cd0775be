from pathlib import Path

import numpy as np
import onnx

import gepass

MODEL = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 21]>
    g (float[N, 2] x) => (float[N, 2] y) { [first] a = Softmax(x)  [second] y = Neg(a) }
""")
Path("neg.ge").write_text("rule neg {\n match n: Neg\n place n on native\n}\n")
stock = gepass.Generators()
seen = []


class NotedShapes:
    def __init__(self, inner):
        self.inner = inner

    def __call__(self, feeds):
        layout = self.inner(feeds)
        seen.append(("shapes", [feed.shape for feed in feeds], layout.output_shapes))
        return layout


def noted_shapes(kernel, engine):
    assert isinstance(kernel, gepass.Kernel)
    assert isinstance(engine, gepass.Engine)
    assert engine.spec is kernel.engine
    inner = stock.infer_shape(kernel, engine)
    assert (inner is None) == (kernel.engine.name == "ort")
    return inner and NotedShapes(inner)


def doubled_size(tensor):
    exact = stock.calculate_size(tensor)
    return lambda shape: 2 * exact(shape)


def noted_allocation(tensor):
    inner = stock.allocate_output(tensor)

    def allocate(pool, shape, size):
        seen.append(("allocate", tensor.name, tuple(shape), size))
        return inner(pool, shape, size)

    return allocate


def from_the_pool(tensor):
    return lambda pool, shape, size: pool.take(shape, tensor.dtype, size)


def own_array(tensor):
    def allocate(pool, shape, size):
        seen.append(np.empty(shape, tensor.dtype))
        return seen[-1]

    return allocate


def run(**generators):
    seen.clear()
    with gepass.compile(MODEL, "neg.ge", generators=gepass.Generators(**generators)) as plan:
        y = plan.run({"x": np.zeros((3, 2), np.float32)})["y"]
    assert y.tolist() == [[-0.5, -0.5]] * 3


run(infer_shape=noted_shapes, calculate_size=doubled_size, allocate_output=noted_allocation)
assert seen == [("shapes", [(3, 2)], ((3, 2),)), ("allocate", "y", (3, 2), 48)]
run(allocate_output=from_the_pool)
run(allocate_output=own_array)
assert [array.tolist() for array in seen] == [[[-0.5, -0.5]] * 3]

for name in ("infer_shape", "calculate_size", "allocate_output"):
    try:
        run(**{name: None})
    except gepass.GepassError:
        continue
    raise AssertionError(f"{name}=None was accepted")
