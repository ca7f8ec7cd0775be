"""Real models under whole policies."""

import numpy as np
import onnx
import pytest

import gepass
from gepass.verify import sample_inputs, verify_values
from tests.support.models import LIGHT_CNNS, REAL_MODELS, real_inputs, real_model
from tests.support.plans import compile_text
from tests.support.stock import stock_session, stock_values

pytestmark = pytest.mark.models

NPU = """
engine npu { backend = "ort"  cost = 1  memory = "npu" }
rule limits {
  optional
  match n: Softmax | LRN | Sin | Cos | STFT | LSTM | CumSum | NonZero | Dropout
  forbid n on npu
}
rule shapes_on_host {
  optional
  match n: Shape
  place n on host
}
"""
FOUR_ENGINES = (
    NPU
    + """
rule gelu {
  match d: Div -> e: Erf -> a: Add -> m: Mul -> h: Mul
  place d, e, a, m, h on native
  fuse d, e, a, m, h
}
"""
)
PER_LAYER = r"""
param small = 8
engine npu { backend = "ort"  cost = 1  memory = "npu" }
def is_small(t: Tensor) = t.elements <= small
rule rank_limit {
  match n: Reshape | Transpose
  where (n.outputs[0].rank ?? 99) > 5
  forbid n on npu
}
rule shapes_start_on_host {
  match n: Shape | Size
  place n on host
}
rule shape_math_follows {
  match p -> n
  where p.engine == host and all(is_small(t) for t in n.outputs)
  where all(t.is_const or (is_small(t) and t.producer.engine == host) for t in n.inputs)
  place n on host
}
rule drop_crumbs {
  match kernel k
  where k.engine == npu and len(k.nodes) < 3 and not any(n.op == "MatMul" for n in k.nodes)
  evict k
}
rule one_kernel_per_layer {
  match n
  let layer = capture(n.name, r"layer\.(\d+)")
  where n.engine == npu and known(layer)
  scope n as "layer" + layer with {max_nodes: 64}
}
rule cut_after_softmax {
  match n: Softmax
  split after n
}
"""


def planned(name, rules):
    model = real_model(name)
    if name in LIGHT_CNNS:
        # All their weights are alike, so the final Softmax is the same whatever comes before it.
        model = onnx.load(model)
        if (last := model.graph.node[-1]).op_type == "Softmax":
            model.graph.output.add(name=last.input[0])
    return gepass.compile(model) if rules is None else compile_text(model, rules)


@pytest.mark.parametrize(
    ("rules", "engines"),
    [
        pytest.param(None, {"native"}, id="shipped"),
        pytest.param(PER_LAYER, {"npu", "host"}, id="per layer"),
        pytest.param(FOUR_ENGINES, {"npu", "ort", "host", "native"}, id="four engines"),
    ],
)
def test_one_plan_of_minilm_serves_every_batch_and_length(rules, engines):
    session = stock_session(real_model("minilm"))
    with planned("minilm", rules) as plan:
        assert engines <= {node["engine"] for node in plan.report()["nodes"]}
        for batch, length in [(1, 16), (3, 7), (2, 128), (1, 1), (1, 16)]:
            feeds = real_inputs("minilm", length, batch)
            expected = stock_values(session, feeds)["last_hidden_state"]
            ours = plan.run(feeds)["last_hidden_state"]
            np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-4, strict=True)
        assert plan.stats()["live_bytes"] == 0


@pytest.mark.parametrize("rules", [None, NPU], ids=["shipped", "npu"])
@pytest.mark.parametrize("name", REAL_MODELS)
def test_real_models_verify(name, rules):
    with planned(name, rules) as plan:
        verdict = verify_values(plan._plan, plan._executor, real_inputs(name))
        print(len(plan._plan.kernels), "kernels:", verdict.summary)
        assert "random" not in verdict.summary
        assert name in ("kokoro", "minilm_quantised") or not verdict.by_kernel
        assert plan.stats()["live_bytes"] == 0


@pytest.mark.parametrize("name", ["minilm", "piper", "kokoro"])
def test_samples_need_no_help(name):
    with planned(name, NPU) as plan:
        verdict = verify_values(plan._plan, plan._executor, sample_inputs(plan._plan.graph))
    print(verdict.summary)
    for output in verdict.outputs.values():
        assert np.isfinite(output).all()
        assert output.std() > 0
