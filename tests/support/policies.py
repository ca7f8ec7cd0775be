"""Small graphs, and short ways to ask what a policy makes of them."""

import pytest

from gepass import GepassError
from tests.support.plans import compile_text

NPU = 'engine npu { backend = "ort", cost = 1, memory = "npu" }\n'

CHAIN = """g (float[N] x) => (float[N] y) {
  [a] ta = Relu(x)  [b] tb = Neg(ta)  [c] tc = Abs(tb)  [d] y = Tanh(tc)
}"""

DIAMOND = """g (float[N] x) => (float[N] y) {
  [a] ta = Relu(x)  [b] tb = Neg(ta)  [c] tc = Abs(ta)  [d] y = Add(tb, tc)
}"""

BRANCH = """g (float[N] x, bool flag) => (float[N] y) {
  [a] ta = Relu(x)
  [branch] y = If(flag) <
    then_branch = yes () => (float[N] p) { [b] tb = Neg(ta)  [c] p = Abs(tb) },
    else_branch = no () => (float[N] q) { [d] q = Tanh(ta) }>
}"""


class Outcome:
    def __init__(self, model, rules, **kwargs):
        with compile_text(model, rules, **kwargs) as plan:
            self.report = plan.report()
        nodes = self.report["nodes"]
        self.engines = {node["name"]: node["engine"] for node in nodes}
        self.streams = {node["name"]: node["stream"] for node in nodes}
        self.deciders = {node["name"]: node["rule"] for node in nodes}
        self.kernels = sorted(" ".join(kernel["nodes"]) for kernel in self.report["kernels"])
        self.super_kernels = sorted(
            (kernel["scope"], " ".join(kernel["nodes"]))
            for kernel in self.report["kernels"]
            if kernel["scope"] is not None
        )
        self.splits = [(split["node"], split["reason"]) for split in self.report["splits"]]
        self.messages = [diagnostic["message"] for diagnostic in self.report["diagnostics"]]
        self.counts = {
            rule["name"]: (rule["matches"], rule["applied"], rule["unknown"])
            for rule in self.report["rules"]
        }

    def on(self, engine):
        return " ".join(name for name, placed in self.engines.items() if placed == engine)


def failure(model, rules, **kwargs):
    """The text of the error with which the rules fail on the graph."""
    with pytest.raises(GepassError) as caught:
        compile_text(model, rules, **kwargs)
    assert caught.value.exit_status == 1
    return str(caught.value)
