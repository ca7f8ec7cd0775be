from pathlib import Path

import numpy as np
import onnx

import gepass

MODEL = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 21]>
    g (float[4] x, float[4] past) => (float[4] present) { present = Add(past, x) }
""")
Path("card.ge").write_text('engine card { backend = "card", memory = "card" }')

with gepass.compile(MODEL, rules=["card.ge"]) as plan:
    x = cache = np.ones(4, np.float32)
    for _ in range(10):
        cache = plan.run({"x": x, "past": cache}, keep=["present"])["present"]
    assert plan.stats()["copied_bytes"] == 11 * x.nbytes  # Each x, and the first past.
assert isinstance(cache, gepass.DeviceArray)
assert (cache.memory, cache.shape, cache.dtype, cache.nbytes) == ("card", (4,), np.float32, 16)
assert cache.numpy().tolist() == np.asarray(cache).tolist() == [11] * 4
