import numpy as np
import pytest

from gepass import Support
from gepass.backends.ort import task
from gepass.backends.ort.stock import run_kernel
from gepass.lowering import steps
from gepass.support.diagnostics import InputError, PlanError
from gepass.verify import sample_inputs, verify_values
from gepass.verify.difference import compare
from tests.support.plans import compile_text, parse_model
from tests.support.probe import Probe, install

CHAIN = parse_model("""g (float[64] x) => (float[64] y) <float[1] w = {2}> {
    [fold] k = Abs(w)  [a] t = Neg(x)  [b] u = Mul(t, k)  [c] v = Relu(u)  [d] y = Add(v, t) }""")
AMPLIFIER = parse_model("""g (float[64] x) => (float[64] y) <float[1] big = {100000}> {
    [a] t = Neg(x)  [b] u = Abs(x)  [gap] d = Sub(t, u)  [c] s = Mul(d, big)  y = Sin(s) }""")
APART = "rule apart { match n\n split around n }\n"


def verify(plan, feeds=None, **options):
    feeds = feeds or sample_inputs(plan._plan.graph)
    return verify_values(plan._plan, plan._executor, feeds, **options)


def skewed(monkeypatch, factor, *names):
    """The rules for an engine whose results for the named nodes are off by a factor."""

    class Engine(Probe):
        def can_fold(self, node):
            return True

        def compute(self, kernel, feeds):
            scale = np.float32(factor if kernel.members[0].name in names else 1)
            return [value * scale for value in super().compute(kernel, feeds)]

    return install(monkeypatch, Engine)


def test_right_values_pass_whole(monkeypatch):
    verdict = verify(compile_text(CHAIN, skewed(monkeypatch, 1 + 1e-6, "a")))
    assert 0 < verdict.max_error < 1e-5
    assert (verdict.by_kernel, list(verdict.outputs)) == (False, ["y"])


@pytest.mark.parametrize("wrong", [("a", "d"), ("b", "d"), ("d",), ("fold",)])
def test_the_first_wrong_kernel_is_named(monkeypatch, wrong):
    plan = compile_text(CHAIN, skewed(monkeypatch, 1.5, *wrong))
    plan.run(sample_inputs(plan._plan.graph))
    with pytest.raises(PlanError, match=rf'"{wrong[0]}"\) is the first .*\n.* differs in \d+ of'):
        verify(plan)


def test_a_wrong_kernel_in_a_body_is_named(monkeypatch):
    model = parse_model("""g (float[64] x) => (float[64] y) <int64 n = {3}> { t = Abs(x)
        y = Loop(n, "", x) <body = b (int64 i, bool c, float[64] v) => (bool c, float[64] w) {
            u = Neg(v)  [deep] w = Add(u, t) }> }""")
    rules = skewed(monkeypatch, 1.5, "deep") + "rule r { match n\n place n on probe }"
    with pytest.raises(PlanError, match='"deep"'):
        verify(compile_text(model, rules))


def test_amplified_rounding_is_compared_kernel_by_kernel_and_said(monkeypatch):
    verdict = verify(compile_text(AMPLIFIER, skewed(monkeypatch, 1 + 1e-6, "a")))
    assert verdict.by_kernel
    assert "amplifies rounding" in verdict.summary
    assert "kernel by kernel" in verdict.summary


def test_a_given_tolerance_is_held_against_the_outputs_alone(monkeypatch):
    plan = compile_text(AMPLIFIER, skewed(monkeypatch, 1 + 1e-6, "a"))
    with pytest.raises(PlanError, match="given tolerance"):
        verify(plan, atol=1e-3)
    assert not verify(plan, atol=0.5).by_kernel


def test_an_error_that_stock_does_not_share_is_no_rounding(monkeypatch):
    model = parse_model("""g (float[64] x) => (float[64] y) <float[1] big = {100}> {
        [a] t = Neg(x)  d = Add(t, x)  y = Mul(d, big) }""")
    with pytest.raises(PlanError, match="stock by itself is not that sensitive"):
        verify(compile_text(model, skewed(monkeypatch, 1 + 5e-5, "a")))


def test_a_kernel_that_amplifies_rounding_inside_is_held_to_stocks_own_spread(monkeypatch):
    def plan(factor):
        class Engine(Probe):
            def supports(self, node):
                return Support(True)

            def compute(self, kernel, feeds):
                return [np.float32(np.sin(np.float64(feeds[0]) * factor))]

        model = "g (float[64] x) => (float[64] y) <float k = {1e5}> { t = Mul(x, k)  y = Sin(t) }"
        return compile_text(model, install(monkeypatch, Engine, settings="composite = true"))

    assert "as large as stock's own under rounding" in verify(plan(1e5)).summary
    with pytest.raises(PlanError, match="is the first whose values differ"):
        verify(plan(1e5), atol=1e-4)
    with pytest.raises(PlanError, match="is the first whose values differ"):
        verify(plan(1e5 + 5))


def test_amplified_rounding_excuses_no_infinity_and_no_shape(monkeypatch):
    for tail in ("y = Reciprocal(d)", "n = NonZero(d)  y = Cast<to = 1>(n)"):
        model = f"g (float[64] x) => (float[] y) {{ [a] t = Neg(x)  d = Add(t, x)  {tail} }}"
        with pytest.raises(PlanError, match="no shape, NaN or infinity"):
            verify(compile_text(model, skewed(monkeypatch, 1 + 1e-6, "a")))


@pytest.mark.parametrize(
    ("dtype", "passes", "fails"),
    [("double", 1e-11, 1e-7), ("float", 1e-5, 1e-3), ("float16", 1e-3, 2e-2)],
)
def test_the_default_tolerance_follows_the_type(monkeypatch, dtype, passes, fails):
    def skewed_by(error):
        class Engine(Probe):
            def compute(self, kernel, feeds):
                return [value * (1 + error) for value in super().compute(kernel, feeds)]

        model = f"g ({dtype}[64] x) => (double[64] y) {{ t = Neg(x)  y = Cast<to = 11>(t) }}"
        return compile_text(model, install(monkeypatch, Engine))

    assert not verify(skewed_by(passes)).by_kernel
    with pytest.raises(PlanError):
        verify(skewed_by(fails))


@pytest.mark.parametrize("noise", ["Identity", "RandomNormalLike"])
def test_the_reference_is_the_model_as_it_was_read(noise):
    model = f"""g (float[64] x) => (float[64] y) {{
        t = LeakyRelu<alpha = 0.5>(x)  u = {noise}(x)  y = Add(t, u) }}"""
    rules = "rule r {{ match n: LeakyRelu\n set n.attrs.alpha = {} }}".format
    with pytest.raises(PlanError, match="those of the model as it was read"):
        verify(compile_text(model, rules(5.0)))
    assert verify(compile_text(model, rules(0.5))).max_error == 0


OPEN = {
    "TopK": "(float[2, 8] x) => (float[2, 3] y, int64[2, 3] i) <int64[1] k = {3}> "
    "{ y, i = TopK<sorted = 0>(x, k) }",
    "Cast": "(float[4] x) => (int32[4] y) <float[4] k = {1, 1e30, 9, 7}> "
    "{ t = Mul(x, k)  y = Cast<to = 6>(t) }",
    "ScatterElements": "(float[3] x) => (float[3] y) <int64[3] i = {1, -2, 2}> "
    "{ y = ScatterElements(x, i, x) }",
}


@pytest.mark.parametrize("op", OPEN)
def test_what_onnx_leaves_open_is_no_failure_and_the_rest_is_still_compared(monkeypatch, op):
    def plan(spoilt):
        class Engine(Probe):
            def supports(self, node):
                return Support(node.op == op)

            def compute(self, kernel, feeds):
                results = [value.copy() for value in run_kernel(kernel, feeds)]
                if op == "TopK":
                    results = [value[:, ::-1].copy() for value in results]
                else:
                    results[0][1] += 1
                results[0][0] += spoilt
                return results

        return compile_text(f"g {OPEN[op]}", install(monkeypatch, Engine))

    for options in ({}, {"atol": 1e-6}):
        assert f"({op}) open" in verify(plan(0), **options).summary
        with pytest.raises(PlanError, match="is the first whose values differ"):
            verify(plan(1), **options)


def test_comparing_by_kernel_does_not_hide_swapped_feeds(monkeypatch):
    plan = compile_text(AMPLIFIER, skewed(monkeypatch, 1 + 1e-6, "a") + APART)
    for step in plan._lowered.root.main:
        if isinstance(step, steps.Launch) and step.kernel.members[0].name == "gap":
            step.feeds.reverse()
    with pytest.raises(PlanError, match='"gap"'):
        verify(plan)


def test_comparing_by_kernel_does_not_hide_a_wrongly_extracted_kernel(monkeypatch):
    extract = task.weightless_kernel

    def faulty(kernel, **options):
        model = extract(kernel, **options)
        for node in model.graph.node:
            node.op_type = node.op_type.replace("Sub", "Add")
        return model

    monkeypatch.setattr(task, "weightless_kernel", faulty)
    with pytest.raises(PlanError, match='"gap"'):
        verify(compile_text(AMPLIFIER, APART))


def test_a_random_model_is_checked_around_its_random_kernels(monkeypatch):
    model = parse_model("""g (float[64] x) => (float[64] y) {
        t = Abs(x)  noise = RandomNormalLike(t)  [after] y = Add(noise, x) }""")
    plan = compile_text(model, skewed(monkeypatch, 1))
    plan.run(sample_inputs(plan._plan.graph))
    assert "random outputs of 1 kernel could not be compared" in verify(plan).summary
    with pytest.raises(PlanError, match='"after"'):
        verify(compile_text(model, skewed(monkeypatch, 1.5, "after")))


def test_one_coin_toss_is_known_for_random():
    model = parse_model("""g (float[1] x) => (float[1] y) {
        toss = RandomUniformLike(x)  y = Round(toss) }""")
    plan = compile_text(model)
    assert {verify(plan).by_kernel for _ in range(30)} >= {True}


F = np.float32


@pytest.mark.parametrize(
    ("ours", "expected", "fault"),
    [
        (F([np.nan, np.inf, 1]), F([np.nan, np.inf, 1.00001]), None),
        (F([1, np.nan]), F([1, 2]), "differs in 1 of 2 elements, first at [1]: nan, not 2.0"),
        (F([np.inf]), F([-np.inf]), "differs"),
        (F([1]), np.float64([1]), "is float32[1], not float64[1]"),
        (F([1]), F([[1]]), "is float32[1], not float32[1, 1]"),
        (np.array(10**9), np.array(10**9 + 1), "differs"),
        (np.array(["a"], object), np.array(["b"], object), "differs"),
        ([F([1])], [F([1]), F([1])], "has 1 items, not 2"),
        ([{"a": 0.5}], [{"a": 0.6}], "differs"),
        ({"a": 0.5}, {"b": 0.5}, "other keys"),
        (None, F([1]), "is empty"),
        (None, None, None),
    ],
)
def test_what_counts_as_a_difference(ours, expected, fault):
    found = compare(ours, expected, 1e-4, 1e-4).fault
    assert found is None if fault is None else fault in found


def test_samples_are_seeded_and_fit_their_use():
    model = parse_model("""
        g (int64[batch, n] ids, int64[batch, n] mask, int64[batch] lengths, float[1] speed,
           float[1] preset) => (float[batch, n] y)
        <float[5] table = {1, 2, 3, 4, 5}, float[1] preset = {1}> {
            same = Identity(ids)  y = Gather(table, same) }""")
    graph = compile_text(model)._plan.graph
    samples = sample_inputs(graph, {"n": 100})
    assert list(samples) == ["ids", "mask", "lengths", "speed"]
    assert set(samples["ids"].ravel()) == {0, 1, 2, 3, 4}
    assert samples["mask"].tolist() == [[1] * 100]
    assert samples["lengths"].tolist() == [100]
    assert 0.5 < samples["speed"][0] < 2
    np.testing.assert_array_equal(samples["ids"], sample_inputs(graph, {"n": 100})["ids"])
    ids = np.zeros((3, 7), np.int64)
    samples = sample_inputs(graph, given={"ids": ids})
    assert samples["ids"] is ids
    assert samples["lengths"].tolist() == [7, 7, 7]


@pytest.mark.parametrize(
    ("mask", "cache", "dims", "new", "past"),
    [
        ("b, total", "b, 2, past, 4", {}, 24, 5),
        ("b, total", "b, 2, past, 4", {"n": 1, "past": 0}, 1, 0),
        ("b, total", "b, 2, past, 4", {"n": 1, "total": 9}, 1, 8),
        ("b, total", "b, 2, past, 4", {"past": 6, "total": 9}, 3, 6),
        ("?, ?", "2, ?, 2, ?, 4", {}, 24, 5),
        ("b, n", "b, 2, past, 4", {}, 24, 0),
    ],
)
def test_a_decoders_samples_agree_with_its_cache(mask, cache, dims, new, past):
    model = f"""g (int64[b, n] ids, int64[{mask}] attention_mask, int64[b, n] position_ids,
        float[{cache}] past_key) => (int64[b, n] y) {{ y = Identity(ids) }}"""
    samples = sample_inputs(compile_text(model)._plan.graph, dims)
    assert samples["ids"].shape == (1, new)
    assert samples["past_key"].shape[-2] == past
    assert samples["attention_mask"].shape == (1, past + new)
    assert not past or samples["position_ids"].tolist() == [list(range(past, past + new))]


def test_an_input_that_cannot_be_sampled_is_named():
    model = parse_model("g (map(int64, float) table, float x) => (float y) { y = Neg(x) }")
    with pytest.raises(InputError, match='input "table"'):
        sample_inputs(compile_text(model)._plan.graph)
