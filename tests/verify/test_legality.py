"""Each check of the verifier fails on a legal plan that was damaged in one way."""

import ast
import re
from pathlib import Path

import pytest

import gepass.verify
from gepass.lowering import lower, steps
from gepass.support.diagnostics import PlanError
from gepass.verify import check_plan
from tests.support.plans import compile_text, parse_model

MODEL = parse_model("""g (float[8] x, bool c) => (float[8] y)
    <float[8] w = {1, 1, 1, 1, 1, 1, 1, 1}> {
    [fold] k = Neg(w)  [top] t = Relu(x)  [left] l = Add(t, k)  [right] r = Abs(t)
    [mid] m = Neg(r)  [join] j = Mul(l, m)
    [branch] y = If(c) <then_branch = a () => (float[8] p) { [inner] p = Neg(j) },
                        else_branch = b () => (float[8] q) { q = Abs(j) }> }""")
RULES = """
engine npu { backend = "ort"  memory = "npu"  composite = false }
rule a { pin node("fold"), node("inner") on host }
rule b { stream node("right"), node("mid") as "side" }
"""


class Patient:
    def __init__(self):
        compiled = compile_text(MODEL, RULES)
        self.plan, self.registry, self.lowered = (
            compiled._plan,
            compiled._registry,
            compiled._lowered,
        )
        self.root, self.main = self.lowered.root, self.lowered.root.main
        self.nodes = {node.name: node for node in self.plan.graph.compute_nodes()}

    def kernel(self, name):
        return self.plan.kernel_of[self.nodes[name]]

    def launch(self, name):
        launches = (s for s in self.main if isinstance(s, steps.Launch | steps.Control))
        return next(step for step in launches if step.kernel is self.kernel(name))

    def frees(self, name):
        return [s for s in self.main if isinstance(s, steps.Free) and s.buffer.tensor.name == name]

    def first(self, kind):
        return next(step for step in self.main if isinstance(step, kind))

    def move(self, step, before):
        self.main.remove(step)
        self.main.insert(self.main.index(before), step)

    def drop_event(self, position):
        del self.plan.events[position]
        self.lowered = lower(self.plan, self.registry)

    def forget_a_holder(self):
        one, other = self.frees("t")
        self.main.remove(other if other.stream else one)
        one.holders = other.holders = 1

    def free_kept_in_main(self):
        self.main.append(self.root.deinit.pop(0))

    def place(self, name, engine):
        self.plan.engine_of[self.nodes[name]] = self.plan.engines[engine]

    def check(self):
        check_plan(self.plan, self.lowered, self.registry)


DAMAGE = {
    '"top" has no engine': lambda p: p.plan.engine_of.pop(p.nodes["top"]),
    "aicore, which refuses it": lambda p: p.place("top", "aicore"),
    '"top" is on host, but in kernel': lambda p: p.place("top", "host"),
    '"top" is in 0 kernels': lambda p: p.plan.kernels.remove(p.kernel("top")),
    '"top" is in 2 kernels': lambda p: p.plan.kernels.append(p.kernel("top")),
    "recorded elsewhere": lambda p: p.plan.kernel_of.update({p.nodes["top"]: p.kernel("mid")}),
    "out of order, or form a cycle": lambda p: p.plan.kernels.reverse(),
    "not its members and the bodies": lambda p: setattr(p.kernel("branch"), "runs_bodies", False),
    "over the edge of a body": lambda p: setattr(p.kernel("inner"), "graph", p.plan.graph),
    '"t", which is none of its inputs': lambda p: p.kernel("right").inputs.clear(),
    'keeps "r" to itself': lambda p: p.kernel("right").outputs.clear(),
    'wait until "t" in memory npu is written': lambda p: p.drop_event(0),
    'wait until "m" in memory npu is written': lambda p: p.drop_event(1),
    "waits for event 0 before it is sent": lambda p: p.main.remove(p.first(steps.Send)),
    "is launched 0 times": lambda p: p.main.remove(p.launch("branch")),
    "runs on stream 1": lambda p: setattr(p.launch("left"), "stream", 1),
    "wired to other tensors": lambda p: p.launch("join").feeds.reverse(),
    "the return is wired": lambda p: p.root.outputs.clear(),
    "works in memory npu, but is given": lambda p: p.launch("top").feeds.__setitem__(
        0, p.root.inputs[0]
    ),
    "is copied to": lambda p: setattr(p.first(steps.Copy), "source", p.launch("top").outputs[0]),
    "is read, but never made": lambda p: p.main.remove(p.first(steps.Copy)),
    "is written 2 times": lambda p: p.main.append(p.first(steps.Copy)),
    '"l" in memory npu is never freed': lambda p: p.main.remove(p.frees("l")[0]),
    '"t" in memory npu is never freed': lambda p: p.main.remove(p.frees("t")[0]),
    "is freed more than once": lambda p: p.main.append(p.frees("l")[0]),
    '"l" in memory npu may be freed before kernel': lambda p: p.move(
        p.frees("l")[0], p.launch("join")
    ),
    '"t" in memory npu may be freed before kernel': Patient.forget_a_holder,
    '"j" in memory npu may be freed before kernel': lambda p: p.move(
        p.frees("j")[-1], p.launch("branch")
    ),
    "may be freed before it is written": lambda p: p.move(p.frees("l")[0], p.launch("left")),
    "freed in the wrong part": Patient.free_kept_in_main,
    "freed by a block that does not make it": lambda p: (
        p.launch("branch").bodies["then_branch"].main.extend(p.frees("l"))
    ),
}


@pytest.mark.parametrize("said", DAMAGE)
def test_damage_is_found(said):
    patient = Patient()
    patient.check()
    DAMAGE[said](patient)
    with pytest.raises(PlanError, match=re.escape(said)):
        patient.check()


def test_the_verifier_imports_nothing_from_the_passes():
    files = Path(gepass.verify.__file__).parent.glob("*.py")
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert "gepass.ir" in modules
    assert not any(module.startswith("gepass.passes") for module in modules)
