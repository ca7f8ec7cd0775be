import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import gepass as api
from gepass.engines import catalog
from gepass.tuning import search
from tests.support.plans import parse_model

OPS = {"Tanh": np.tanh, "Abs": np.abs, "Neg": np.negative}


class Sleepy(api.Engine):
    """It is slow at the ops that its option names."""

    composite, options = True, {"slow": str}

    def ops(self):
        return map(api.OpInfo, OPS)

    def supports(self, node):
        return api.Support(node.op in OPS)

    def compile(self, kernel, bin):
        slow = self.spec.options["slow"]

        class Sleep(api.Task):
            def launch(self, feeds):
                [value] = feeds
                for node in kernel.members:
                    time.sleep(0.04 * (node.op in slow))
                    value = OPS[node.op](value)
                return [value]

        return Sleep()


@pytest.mark.parametrize(("pin", "last"), [("", "a"), ("rule p { match n: Neg  pin n on b }", "b")])
def test_the_optimum_mixes_engines(gepass, monkeypatch, pin, last):
    monkeypatch.setattr(search, "_SETTLE_SECONDS", 0.001)
    monkeypatch.setattr(search, "_ROUNDS", 5)
    monkeypatch.setattr(catalog, "_plug_ins", lambda: {"sleepy": f"{__name__}:Sleepy"})
    model = """<ir_version: 10, opset_import: ["" : 21]>
        g (float[8] x) => (float[8] y) { p = Tanh(x)  q = Abs(p)  y = Neg(q) }"""
    onnx.save(parse_model(model), "m.onnx")
    Path("r.ge").write_text(
        'engine a { backend = "sleepy", options = {slow: "Abs"} }\n'
        'engine b { backend = "sleepy", options = {slow: "Tanh Neg"} }\n'
        'engine openvino { backend = "ort", cost = 9 }\n' + pin
    )
    others = [f"--exclude-engine={name}" for name in ("ort", "native", "openvino")]
    assert gepass("tune", "r.ge", "m.onnx", *others).status == 0
    found = gepass("query", "r.ge", "tuned.ge", "m.onnx", "-e", "[n.engine for n in graph.nodes]")
    assert (found.out.strip(), found.err) == (f"[a, b, {last}]", "")
    assert "another graph" in gepass("run", "r.ge", "tuned.ge", "--exclude-engine=a").err


def test_ctrl_c_writes_the_best_so_far(gepass, monkeypatch):
    def interrupted(self, given, engines):
        self.best = {"native": []}
        raise KeyboardInterrupt

    monkeypatch.setattr(search.Search, "run", interrupted)
    assert gepass("tune", "model.onnx").status == 0
    assert "place n on native" in Path("tuned.ge").read_text()
    assert gepass("fmt", "--check", "tuned.ge").status == 0
