from pathlib import Path

import numpy as np
import pytest

from gepass.lowering import Generators, lower, steps
from gepass.runtime import Executor
from gepass.support.diagnostics import InputError, LaunchError
from tests.support.plans import compile_text, parse_model

LISTING = Path(__file__).with_name("listing.txt")
X = np.arange(8, dtype=np.float32)
MODEL = parse_model("""g (float[8] x) => (float[8] y) <float[8] w = {1, 1, 1, 1, 1, 1, 1, 1}> {
    [fold] k = Neg(w)  [top] t = Relu(x)  [left] l = Add(t, k)
    [right] r = Abs(t)  [join] y = Mul(l, r) }""")
RULES = """
engine npu { backend = "ort"  memory = "npu"  composite = false }
rule a { pin node("fold") on host }
rule b { pin node("join") on native }
rule c { stream node("right") as "side" }
"""


def steps_of(plan, kind):
    blocks = plan._lowered.root.blocks()
    return [s for b in blocks for s in (*b.init, *b.start, *b.main) if isinstance(s, kind)]


def test_the_listing():
    assert compile_text(MODEL, RULES)._lowered.render() + "\n" == LISTING.read_text()


def test_names_cannot_steer_the_terminal():
    model = parse_model("g (float[8] x) => (float[8] y) { y = Neg(x) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = "x\x1b[2J\n"
    assert "Main(x\\x1b[2J\\n)" in compile_text(model)._lowered.render()


def test_a_tensor_is_copied_once_per_memory_and_not_within_one():
    model = parse_model("""g (float[8] x) => (float[8] y) {
        [h] t = Neg(x)  [a] u = Abs(t)  [b] v = Add(t, u)  [c] y = Add(t, v) }""")
    plan = compile_text(model, """
        engine one { backend = "ort"  memory = "npu"  composite = false }
        engine two { backend = "native"  memory = "npu" }
        rule h { pin node("h") on host }
        rule b { pin node("b") on two }""")  # fmt: skip
    copies = [(s.source.tensor.name, s.target.memory) for s in steps_of(plan, steps.Copy)]
    assert copies == [("t", "npu"), ("y", "host")]


def test_the_planned_peak_is_what_a_run_holds():
    plan = compile_text(
        MODEL, RULES.replace('stream node("right") as "side"', 'mark node("top") as "x"')
    )
    plan.run({"x": X})
    assert plan._lowered.peak_bytes == plan.stats()["peak_bytes"] == 4 * X.nbytes


def test_no_peak_is_planned_for_unknown_sizes():
    model = parse_model("g (float[N] x) => (float[N] y) { y = Neg(x) }")
    assert compile_text(model)._lowered.peak_bytes is None


@pytest.mark.parametrize("name", ["infer_shape", "calculate_size", "allocate_output"])
def test_a_missing_generator_is_an_error(name):
    plan = compile_text(MODEL, RULES)
    with pytest.raises(InputError, match=f"generator `{name}` is missing"):
        lower(plan._plan, plan._registry, Generators(**{name: None}))


def run_with(**generators):
    plan = compile_text(MODEL, RULES)
    executor = Executor(lower(plan._plan, plan._registry, Generators(**generators)), plan._registry)
    return executor.run({"x": X})["y"], executor.stats()


def test_the_runtime_runs_what_the_generators_give():
    shapes, sizes, arena = [], [], np.zeros(8, np.float32)

    def infer_shape(kernel, engine):
        function = engine.shape_function(kernel)

        def logged(feeds):
            shapes.append([feed.shape for feed in feeds])
            return function(feeds)

        logged.value_feeds = ()
        return function and logged

    def allocate(pool, shape, size):
        sizes.append(size)
        return arena

    y, stats = run_with(
        infer_shape=infer_shape,
        calculate_size=lambda tensor: lambda shape: 5000,
        allocate_output=lambda tensor: allocate,
    )
    assert (shapes, sizes) == ([[(8,), (8,)]], [5000])
    assert arena.tolist() == y.tolist() == ((X - 1) * X).tolist()
    assert stats["peak_bytes"] >= 5000


@pytest.mark.parametrize("array", [np.zeros(4, "f4"), np.zeros(8, "i1"), np.zeros(16, "f4")[::2]])
def test_native_code_is_never_given_a_wrong_buffer(array):
    with pytest.raises(LaunchError, match="no plain float32 array of shape"):
        run_with(allocate_output=lambda tensor: lambda pool, shape, size: array)
