from pathlib import Path

import numpy as np
import onnx
from hooked_engine import BINS, CALLS, LAUNCHED_SHAPES

import gepass

CHAIN = "g (float[N] x) => (float[N] y) { a = Neg(x)  b = Relu(a)  y = Add(b, x) }"
FOLDED = "g (float[2] x) => (float[2] y) <float[2] w = {1, -2}> { k = Abs(w)  y = Mul(x, k) }"


def compiled(graph, settings=""):
    for notes in (BINS, CALLS, LAUNCHED_SHAPES):
        notes.clear()
    rules = Path("mine.ge")
    rules.write_text(
        f'engine mine {{\n backend = "hooked"\n cost = 1\n bins = "pow2"\n {settings}\n}}\n'
    )
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {graph}')
    return gepass.compile(model, [rules], threads=2)


def run_chain(plan, length):
    x = np.linspace(-1, 1, length, dtype=np.float32)
    np.testing.assert_array_equal(plan.run({"x": x})["y"], np.maximum(x, 0))


def engines(plan):
    return [node["engine"] for node in plan.report()["nodes"]]


for memory in ("host", "card"):
    with compiled(CHAIN, f'memory = "{memory}"') as plan:
        assert engines(plan) == ["mine"] * 3
        assert len(plan.report()["kernels"]) == 1
        assert CALLS[0] == "initialise"
        assert "supports" in CALLS
        assert "create_session" not in CALLS
        CALLS.clear()
        for length in (40, 50, 100):
            run_chain(plan, length)
        assert [bin.ranges for bin in BINS] == [(((33, 64),),), (((65, 128),),)]
        stats = plan.stats()
        assert [stats[key] for key in ("compiles", "bin_hits", "bin_misses")] == [2, 1, 2]
        assert stats["live_bytes"] == 0 < stats["peak_bytes"]
    assert [call for call in CALLS if call not in ("supports", "refresh")] == [
        *("create_session", "compile", "load", "launch", "launch", "compile", "load", "launch"),
        *("unload", "unload", "destroy_session", "finalise"),
    ]

with compiled(CHAIN) as plan:
    run_chain(plan, 4_000_000)
    assert len(LAUNCHED_SHAPES) > 1
    assert sum(shapes[0][0] for shapes in LAUNCHED_SHAPES) == 4_000_000

with compiled(CHAIN, 'options = {exact: "Relu"}') as plan:
    run_chain(plan, 40)
    assert [bin.ranges for bin in BINS] == [(((40, 40),),)]

with compiled(CHAIN, 'options = {lossy: "Relu"}') as plan:
    assert engines(plan) == ["mine", "ort", "mine"]
    run_chain(plan, 5)

with compiled(CHAIN, 'options = {alone: "Relu"}') as plan:
    assert [len(kernel["nodes"]) for kernel in plan.report()["kernels"]] == [1, 1, 1]
    run_chain(plan, 5)

with compiled(FOLDED) as plan:
    assert engines(plan) == ["mine", "ort"]
    for _ in range(3):
        assert plan.run({"x": [3, 4]})["y"].tolist() == [3, 8]
    assert CALLS.count("launch") == 1
