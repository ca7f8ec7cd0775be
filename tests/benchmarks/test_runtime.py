"""What the runtime itself costs, in time and in memory."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

from gepass.engines.executable import Binding, Executable
from gepass.engines.tasks import Task
from tests.support.models import real_inputs, real_model
from tests.support.plans import compile_text, parse_model
from tests.support.probe import BufferProbe, Probe, install
from tests.support.stock import assert_same, stock_session, stock_values

pytestmark = pytest.mark.bench

LAUNCHES = 200
X = np.ones(4, np.float32)


def chain(length):
    nodes = " ".join(f"t{i + 1} = Neg(t{i})" for i in range(length))
    return parse_model(f"g (float[N] t0) => (float[N] t{length}) {{ {nodes} }}")


class Idle(Task):
    def launch(self, feeds):
        return feeds


class IdleInBuffers(Executable):
    def bind(self, feeds):
        return Binding(lambda feeds, outputs, workspace, on_stop: outputs, [feeds[0].shape])


@pytest.mark.headline
@pytest.mark.parametrize("runs", [1, 25], ids=["after a pause", "in a row"])
@pytest.mark.parametrize(("base", "task"), [(Probe, Idle), (BufferProbe, IdleInBuffers)])
def test_cost_per_launch(race, monkeypatch, base, task, runs):
    """The kernels do nothing, so all the time is the runtime's. The peer runs a one-node model."""

    class Engine(base):
        def compile(self, kernel, bin):
            return task()

    plan = compile_text(chain(LAUNCHES), install(monkeypatch, Engine))
    session, feeds = stock_session(chain(1)), {"t0": X}
    plan.run(feeds)
    assert plan.stats()["compiles"] == LAUNCHES

    def ours():
        for _ in range(runs):
            plan.run(feeds)

    def peer():
        for _ in range(runs * LAUNCHES):
            session.run(None, feeds)

    race(ours, peer, goal=1.0, rounds=31)


def test_resident_memory_is_flat_under_changing_shapes(figure):
    model = parse_model("""g (float[N] x) => (float[N] y) {
        a = Mul(x, x)  b = Add(a, x)  c = Relu(b)  d = Neg(c)  y = Sub(d, a) }""")
    rules = """
        engine npu { backend = "ort"  memory = "npu" }
        rule fused { match n: Mul | Add | Sub\n place n on native\n scope n as "s" }
        rule numpy { match n: Neg\n place n on host\n stream n as "side" }"""
    x = np.ones(200_000, np.float32)
    lengths = np.random.default_rng(0).integers(1, len(x), 12_000)
    resident = []
    with compile_text(model, rules) as plan:
        for part in np.split(lengths, 6):
            for length in part:
                assert plan.run({"x": x[:length]})["y"][-1] == -3
            resident.append(psutil.Process().memory_info().rss)
    # The first reading follows 2,000 runs, in which malloc's own heaps reach their size.
    growth = (resident[-1] - resident[0]) / 2**20
    figure("MiB of growth over 10,000 runs", growth, goal="< 8")


TWELVE_KERNELS = r"""
rule twelve {
  match n
  let layer = int(capture(n.name, r"layer\.(\d+)") ?? "0")
  let late = matches(n.name, r"layer\.\d+/(intermediate|output)/")
  scope n as str(layer) + ("b" if late else "a")
}
"""


def peak_resident(cut):
    path, feeds = real_model("minilm"), real_inputs("minilm", 128)
    if cut:
        plan = compile_text(path, TWELVE_KERNELS, threads=2)
        assert len(plan.report()["kernels"]) >= 12
        outputs = [plan.run(feeds) for _ in range(3)]
    else:
        session = stock_session(path, threads=2)
        outputs = [stock_values(session, feeds) for _ in range(3)]
    # `ru_maxrss` would carry over the parent's peak.
    status = Path("/proc/self/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]), outputs[-1]


@pytest.mark.skipif(not psutil.LINUX, reason="reads the peak from /proc")
def test_peak_memory_of_minilm_in_twelve_kernels(figure):
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as processes:
        (ours, outputs), (stock, expected) = processes.map(peak_resident, [True, False])
    assert_same(outputs, expected, 1e-4)
    figure("peak resident memory over stock ONNX Runtime's", ours / stock, goal="< 1.5")
