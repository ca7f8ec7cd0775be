import numpy as np
import onnx

from gepass import backend

MODEL = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 21]>
    g (float[N] a, float[N] b) => (float[N] sum, float[N] gap) { sum = Add(a, b)  gap = Sub(a, b) }
""")
a, b = np.float32([1, 2]), np.float32([3, 5])

assert backend.supports_device("CPU")
assert not backend.supports_device("CUDA")
assert backend.is_compatible(MODEL, device="CPU")

prepared = backend.prepare(MODEL, "CPU", rules=[], params={}, dims={"N": 2}, threads=1)
for inputs in ([a, b], (a, b), {"b": b, "a": a}):
    outputs = prepared.run(inputs)
    assert outputs[0].tolist() == outputs["sum"].tolist() == [4, 7]
    assert outputs.gap.tolist() == [-2, -3]
prepared.plan.close()

assert [value.tolist() for value in backend.run_model(MODEL, [a, b])] == [[4, 7], [-2, -3]]

node = onnx.helper.make_node("Mul", ["a", "b"], ["product"])
assert backend.run_node(node, [a, b], opset_version=14)[0].tolist() == [3, 10]
