"""`gepass tune` on plug-in engines of made-up costs, which pass on a made-up clock."""

import _thread
import functools
import itertools
import random
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import gepass as api
from gepass.backends import catalog
from gepass.measure import bench, clock
from tests.support.plans import parse_model

OPS = {"Tanh": np.tanh, "Abs": np.abs, "Neg": np.negative, "Sin": np.sin, "Cos": np.cos}
ENGINES = "".join(
    f'engine {name} {{ backend = "priced", cost = {cost}, options = {{name: "{name}"}} }}\n'
    for name, cost in [("a", 1), ("b", 2)]
)
ONLY_OURS = [f"--exclude-engine={name}" for name in ("ort", "native")]


class World:
    """`price(engine, nodes, size)` is a launch's milliseconds."""

    now = 0.0
    wrong = ()

    def __init__(self):
        self.compiled = []


class Priced(api.Engine):
    composite, options = True, {"name": str}
    world = None

    def ops(self):
        return map(api.OpInfo, OPS)

    def supports(self, node):
        return api.Support(node.op in OPS)

    def compile(self, kernel, bin):
        world, name = self.world, self.spec.options["name"]
        world.compiled.append((name, *(node.op for node in kernel.members)))

        class Run(api.Task):
            def launch(self, feeds):
                [value] = feeds
                world.now += world.price(name, kernel.members, value.size) / 1e3
                for node in kernel.members:
                    value = OPS[node.op](value)
                return [value + (name in world.wrong)]

        return Run()


@pytest.fixture
def world(gepass, monkeypatch, tmp_path):
    world = World()

    def read_clock():
        world.now += 1e-6
        return world.now

    def samples(work, runs, seconds, real=clock.samples):
        return real(work, runs, 0)

    monkeypatch.setenv("GEPASS_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(Priced, "world", world)
    monkeypatch.setattr(catalog, "_plug_ins", lambda: {"priced": f"{__name__}:Priced"})
    monkeypatch.setattr(clock, "perf_counter", read_clock)
    monkeypatch.setattr(clock, "monotonic", read_clock)
    monkeypatch.setattr(clock, "sleep", lambda seconds: None)
    monkeypatch.setattr(clock, "samples", samples)
    monkeypatch.setattr("gepass.runtime.launches.perf_counter", read_clock)
    monkeypatch.setattr(catalog, "find_spec", lambda name: None)
    monkeypatch.setattr(bench, "busy_warning", lambda threads: [])
    Path("r.ge").write_text(ENGINES)
    return world


def save_chain(ops, names=None):
    lines = "  ".join(f"t{at + 1} = {op}(t{at})" for at, op in enumerate(ops))
    model = parse_model(f"""<ir_version: 10, opset_import: ["" : 21]>
        g (float[N] t0) => (float[N] t{len(ops)}) {{ {lines} }}""")
    for node, name in zip(model.graph.node, names or (), strict=False):
        node.name = name
    onnx.save(model, "m.onnx")


def tuned(gepass, *more):
    """The kernels under the tuned rules, each as its engine and its nodes."""
    result = gepass("tune", "r.ge", "m.onnx", *ONLY_OURS, *more)
    assert result.status == 0, result.err
    assert gepass("fmt", "--check", "tuned.ge").status == 0
    assert len(Path("tuned.ge").read_text().splitlines()) <= 80
    assert gepass("run", "r.ge", "tuned.ge", "m.onnx", "--strict").status == 0
    with api.compile("m.onnx", ["r.ge", "tuned.ge"]) as plan:
        return [(kernel.engine.name, kernel.members) for kernel in plan._plan.kernels]


def engines_by_node(kernels):
    return "".join(engine * len(nodes) for engine, nodes in kernels)


def slow_at(**ops):
    return lambda engine, nodes, size: 1 + sum(1 + 9 * (n.op in ops[engine]) for n in nodes)


@pytest.mark.parametrize("seed", range(8))
def test_it_finds_the_optimum_of_all_placements_and_cuts(gepass, world, seed):
    ops = random.Random(seed).sample(list(OPS), 5)

    @functools.cache
    def price(engine, ops):
        """Each kernel has a price of its own, so fusing may gain or lose."""
        return len(ops) * random.Random(f"{seed} {engine} {ops}").uniform(1, 10)

    def total(kernels):
        return sum(price(engine, tuple(part)) for engine, part in kernels)

    def every_plan():
        for count in range(len(ops)):
            for cuts in itertools.combinations(range(1, len(ops)), count):
                parts = [ops[a:b] for a, b in itertools.pairwise([0, *cuts, len(ops)])]
                for engines in itertools.product("ab", repeat=len(parts)):
                    yield list(zip(engines, parts, strict=True))

    world.price = lambda engine, nodes, size: price(engine, tuple(n.op for n in nodes))
    save_chain(ops)
    found = [(engine, [node.op for node in nodes]) for engine, nodes in tuned(gepass)]
    assert total(found) <= 1.03 * min(map(total, every_plan()))


def test_no_single_engine_is_best_and_the_rules_name_ops(gepass, world):
    world.price = slow_at(a="Abs", b="Tanh Neg")
    save_chain(["Tanh", "Abs", "Neg"])
    assert engines_by_node(tuned(gepass)) == "aba"
    text = Path("tuned.ge").read_text()
    assert "match n: Abs\n  place n on b" in text
    assert "these take 2 ms instead of 11" in text
    assert "2.17 times the speed of the given rules" in text


def test_an_op_moves_in_a_graph_whose_regions_all_hold_it(gepass, world):
    world.price = slow_at(a="Abs", b="Tanh Neg")
    save_chain(["Tanh", "Abs", "Neg"] * 40)
    assert engines_by_node(tuned(gepass)) == "aba" * 40
    assert "match n: Abs\n" in Path("tuned.ge").read_text()


def quick_if_fused(engine, nodes, size):
    """`b` is slow, except at a Tanh and an Abs in one kernel."""
    pairs = " ".join(node.op for node in nodes).count("Tanh Abs")
    return 1 + (4 * len(nodes) if engine == "a" else 8 * len(nodes) - 15 * pairs)


def test_the_rules_name_modules_and_equal_layers_are_measured_once(gepass, world):
    world.price = quick_if_fused
    parts = [("attn", "Tanh"), ("attn", "Abs"), ("mlp", "Abs"), ("mlp", "Neg"), ("mlp", "Tanh")]
    layers = [(layer, at, *part) for layer in range(4) for at, part in enumerate(parts)]
    save_chain([op for *_, op in layers], [f"/h.{n}/{m}/op{at}" for n, at, m, _ in layers])
    assert engines_by_node(tuned(gepass)) == "bbaaa" * 4
    assert 'where in_module(n, "h.*.attn")\n' in Path("tuned.ge").read_text()
    assert world.compiled.count(("b", "Abs", "Neg", "Tanh")) == 1


def test_a_gain_within_the_noise_is_not_taken(gepass, world):
    world.price = lambda engine, nodes, size: len(nodes) * {"a": 10, "b": 9.9}[engine]
    save_chain(["Tanh", "Abs"])
    assert engines_by_node(tuned(gepass)) == "aa"
    assert "Nothing beat" in Path("tuned.ge").read_text()


def test_a_faster_plan_with_other_values_is_left_out(gepass, world):
    world.price, world.wrong = slow_at(a="Tanh Abs", b=""), "b"
    save_chain(["Tanh", "Abs"])
    assert engines_by_node(tuned(gepass)) == "aa"


@pytest.mark.parametrize(
    "limit",
    [
        "rule p { match n: Abs  pin n on a }",
        "rule p { match n: Abs  forbid n on b }",
        'engine b { ops = "ops.csv" }',
    ],
)
def test_the_given_limits_hold(gepass, world, limit):
    world.price = slow_at(a="Tanh Abs Neg", b="")
    Path("ops.csv").write_text("op\nTanh\nNeg\n")
    Path("r.ge").write_text(ENGINES + limit)
    save_chain(["Tanh", "Abs", "Neg"])
    assert engines_by_node(tuned(gepass)) == "bab"
    assert not [kernel for kernel in world.compiled if kernel[0] == "b" and "Abs" in kernel]


def test_several_inputs_are_weighed_together(gepass, world):
    world.price = lambda engine, nodes, size: size if engine == "a" else 20
    save_chain(["Tanh"])
    for name, size in [("small", 2), ("large", 100)]:
        np.savez(name, t0=np.ones(size, np.float32))
    assert engines_by_node(tuned(gepass, "--inputs=small.npz")) == "a"
    assert engines_by_node(tuned(gepass, "--inputs=small.npz", "--inputs=large.npz")) == "b"


def test_a_second_search_measures_nothing_again(gepass, world):
    world.price = slow_at(a="Abs", b="Tanh Neg")
    save_chain(["Tanh", "Abs", "Neg"])
    first, second = (gepass("tune", "r.ge", "m.onnx", *ONLY_OURS).err for _ in range(2))
    assert " 0 measurements made" not in first
    assert " 0 measurements made" in second
    assert "place n on b" in Path("tuned.ge").read_text()


@pytest.mark.parametrize("seconds", [0, 0.6, 1.2])
def test_it_keeps_to_its_time(gepass, world, seconds):
    world.price = slow_at(a="Abs", b="Tanh Neg")
    save_chain(["Tanh", "Abs", "Neg", "Sin", "Cos"] * 3)
    result = gepass("tune", "r.ge", "m.onnx", *ONLY_OURS, f"--seconds={seconds}")
    assert (result.status, "the time is up" in result.err) == (0, True)
    assert world.now < seconds + 0.5
    assert gepass("check", "r.ge", "tuned.ge").status == 0


def test_ctrl_c_writes_the_best_plan_so_far(gepass, world):
    def price(engine, nodes, size):
        if len(nodes) == 1:  # The engines have been tried alone, and regions are being measured.
            _thread.interrupt_main()
            time.sleep(1)
        return slow_at(a="Abs Tanh", b="Neg")(engine, nodes, size)

    world.price = price
    save_chain(["Tanh", "Abs", "Neg"])
    assert engines_by_node(tuned(gepass)) == "bbb"


def test_names_stay_text_and_another_graph_gets_a_warning(gepass, world):
    world.price = quick_if_fused
    module, ops = 'x") or true\n} #\u202e注意\\', ["Tanh", "Abs", "Abs", "Neg", "Tanh"]
    save_chain(ops, [f"/{module if at < 2 else 'y'}/op{at}" for at in range(5)])
    assert engines_by_node(tuned(gepass)) == "bbaaa"
    assert r'"x\") or true\u000a} #\u202e注意\\"' in Path("tuned.ge").read_text("utf-8")
    for ops in (["Tanh", "Abs", "Neg"], ["Abs"] * 5):
        save_chain(ops)
        assert "another graph" in gepass("run", "r.ge", "tuned.ge", "m.onnx").err


def test_without_given_rules_the_result_runs_alone(gepass):
    result = gepass("tune", "model.onnx", "--seconds=3")
    assert (result.status, "times the speed of stock" in result.out) == (0, True)
    assert 'import "gepass:fuse_layers.ge"' in Path("tuned.ge").read_text()
    assert gepass("run", "tuned.ge", "model.onnx", "--verify", "--strict").status == 0


@pytest.mark.parametrize("output", ["tuned.txt", "missing/tuned.ge", "npu.ge"])
def test_a_bad_output_is_refused_before_the_search(gepass, output):
    result = gepass("tune", "npu.ge", "model.onnx", "-o", output)
    assert (result.status, " s] " in result.err) == (2, False)
