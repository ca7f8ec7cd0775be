"""Random rules on random graphs give what the reference model gives, in any order of writing."""

import os
from collections import Counter
from contextlib import closing
from math import prod
from random import Random

import numpy as np
import pytest

from gepass.backends.catalog import backends_for
from gepass.engines.registry import EngineRegistry
from gepass.planner.pipeline import run_passes
from gepass.support.diagnostics import PlanError
from gepass.targets.onnx.reader import read_onnx_text
from tests.support import random_rules, reference_precision
from tests.support.plans import compile_text
from tests.support.reference import Reference, Refused
from tests.support.reference_rewrites import rewritten
from tests.support.rules import load_program

CASES = int(os.environ.get("GEPASS_RANDOM_CASES", "150"))


def written_in_any_order(rules, folder, random):
    texts = [random_rules.ENGINES, *map(str, rules)]
    random.shuffle(texts)
    cut = random.randint(0, len(texts))
    paths = random.sample([folder / "a.ge", folder / "b.ge"], 2)
    for path, part in zip(paths, (texts[:cut], texts[cut:]), strict=True):
        text = "\n".join(part)
        called = [each for each in random_rules.function_texts() if f"{each.split()[1]}(" in text]
        path.write_text("\n".join([text, *called]))
    return load_program(paths)


def by_gepass(text, program):
    try:
        plan, registry, _ = run_passes(read_onnx_text(text), program, threads=1)
    except PlanError:
        return "refused"
    registry.close()
    return {
        node.name: (
            plan.engine_of[node].name,
            list(plan.marks.get(node, ())),
            round(node.attrs.get("alpha", 0), 3),
            kernel.stream,
            [each.name for each in kernel.nodes],
            kernel.scope if kernel.scope in (None, "p", "q") else "fused",
        )
        for node, kernel in sorted(plan.kernel_of.items(), key=lambda pair: pair[0].index)
    }


def by_reference(ops, rules, program, limits):
    try:
        ops, early = rewritten(ops, rules)
    except Refused:
        return "refused"
    text = random_rules.graph_text(ops)
    nodes, specs = read_onnx_text(text).nodes, program.engines
    with closing(EngineRegistry(backends_for(specs.values(), nodes[0].graph), 1)) as registry:
        model = Reference(
            ops,
            rules,
            {name: specs[name] for name in random_rules.ENGINE_NAMES},
            supports=lambda name, op: (
                registry.supports(specs[name], nodes[op.index])
                and all(each.lists(op) for each in limits if each.engine == name)
            ),
            can_fuse=lambda name, op: registry[specs[name]].can_fuse(nodes[op.index]),
            capacities={each.engine: each.capacity for each in limits if each.capacity is not None},
            weight_bytes={name: 4 * prod(shape) for name, shape in random_rules.WEIGHTS.items()},
        )
        try:
            model.run(early)
        except Refused:
            return "refused"
    return {
        op.name: (
            model.engine[op],
            sorted(label for marked, label in model.marks if marked is op),
            model.alpha.get(op, 0),
            model.stream[op],
            [each.name for each in kernel.nodes],
            "fused" if isinstance(kernel.scope, frozenset) else kernel.scope,
        )
        for op in ops
        for kernel in model.kernels
        if op in kernel.nodes
    }


def agreed(ops, rules, folder, random, limits=()):
    text = random_rules.graph_text(ops)
    for each in limits:
        (folder / f"{each.engine}.csv").write_text(each.table())
    written = [*rules, *limits]
    programs = [written_in_any_order(written, folder, random) for _ in range(2)]
    expected = by_reference(ops, rules, programs[0], limits)
    for program in programs:
        assert by_gepass(text, program) == expected, "\n".join([text, *map(str, written)])
    return expected


def test_gepass_agrees_with_the_reference(tmp_path):
    seen = Counter()
    for random in map(Random, range(CASES)):
        ops, rules = random_rules.random_graph(random), random_rules.random_policies(random)
        seen["refused" if agreed(ops, rules, tmp_path, random) == "refused" else "planned"] += 1
    assert 0 < seen["refused"] < seen["planned"]


def test_gepass_agrees_with_the_reference_about_rewriting(tmp_path):
    depths = Counter()
    for random in map(Random, range(CASES * 2 // 3)):
        ops = random_rules.random_graph(random, ["Relu", "Neg"] * 3 + ["LeakyRelu", "Add"])
        rules = random_rules.random_rewrites(random) + random_rules.random_policies(random)[:3]
        outcome = agreed(ops, rules, tmp_path, random)
        depths[outcome if outcome == "refused" else max(name.count(".") for name in outcome)] += 1
    assert 0 < depths["refused"] < depths[1]
    assert depths[2] > 0


def test_gepass_agrees_with_the_reference_about_op_tables_and_capacities(tmp_path):
    engines = Counter()
    for random in map(Random, range(CASES * 2 // 3)):
        ops = random_rules.random_graph(
            random, ["Add", "Mul", "MatMul"] * 2 + ["Relu", "LeakyRelu"]
        )
        random_rules.add_weights(ops, random)
        limits = [random_rules.random_limits(name, random) for name in ("npu", "dsp")]
        outcome = agreed(ops, random_rules.random_policies(random)[:4], tmp_path, random, limits)
        engines.update([] if outcome == "refused" else (each[0] for each in outcome.values()))
    assert min(engines[name] for name in ("npu", "dsp", "ort")) > CASES / 10


def test_gepass_agrees_with_the_reference_about_precision(tmp_path):
    (table := tmp_path / "half.csv").write_text(
        "op,dtypes\n" + "".join(f"{op},float16\n" for op in random_rules.ARITY)
    )
    engine = f'engine npu {{ backend = "ort", memory = "npu", ops = "{table.as_posix()}" }}\n'
    seen = Counter()
    for seed in range(CASES // 3):
        random = Random(seed)
        ops = random_rules.random_graph(random)
        random_rules.add_weights(ops, random)
        rules = random_rules.random_precisions(random)
        text, written = random_rules.graph_text(ops), engine + "".join(map(str, rules))
        try:
            expected = reference_precision.precisions(ops, rules)
        except Refused:
            seen["refused"] += 1
            with pytest.raises(PlanError):
                compile_text(text, written)
            continue
        seen.update(expected.values())
        x = np.random.default_rng(seed).uniform(-1, 1, (4, 4)).astype(np.float32)
        with compile_text(text, written) as plan:
            nodes, results = {n["name"]: n for n in plan.report()["nodes"]}, plan.run({"x": x})
        for op, precision in expected.items():
            assert nodes[op.name]["precision"] == precision, text + written
            assert (nodes[op.name]["engine"] == "npu") == (precision == "float16")
        count = sum(node["op"] == "Cast" for node in nodes.values())
        assert count == reference_precision.casts(ops, expected), text + written
        exact = reference_precision.values(ops, expected, x)
        tolerance = 2e-2 if "w8" in expected.values() else 1e-5
        for name, value in results.items():
            scale = np.abs(exact[name]).max()
            np.testing.assert_allclose(value, exact[name], 0, tolerance * scale, strict=True)
    assert min(seen[each] for each in ("refused", "float16", "float32", "w8")) > 0
