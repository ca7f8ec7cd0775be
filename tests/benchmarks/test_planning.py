"""What rules and passes cost on the largest graphs."""

import gc
import json
import os
import statistics
import subprocess
import sys
import time

import onnx
import pytest

import gepass
from gepass.support.shipped import default_rules
from tests.benchmarks.goals import LEAST_ROUNDS
from tests.benchmarks.turns import inverses
from tests.support.ladder import ladder

pytestmark = pytest.mark.bench

SMALL, LARGE = 10_000, 100_000
NPU = 'engine npu { backend = "ort", cost = 1, memory = "npu" }\n'
POLICIES = {
    "one scope": 'rule r { match n  where n.op != "MatMul"  scope n as "all" }',
    "a travelling reassignment": """
        rule start { match n  where n.index == 0  place n on host }
        rule follow { match p -> n  where p.engine == host  place n on host }""",
    "a scope per block": r'rule r { match n  scope n as capture(n.name, r"block(\d+)") }',
    "scopes of distant nodes": """
        let scopes = len(graph.nodes) // 10
        rule r { match n  scope n as str(n.index % scopes) }""",
    "many evictions": NPU
    + """
        rule no { match n: MatMul  forbid n on npu }
        rule out { match kernel k  where k.engine == npu and len(k.nodes) < 5  evict k }""",
}
CHILD = """
import json, sys, psutil, gepass
gepass.compile(sys.argv[1], [sys.argv[3]]).close()
before = psutil.Process().memory_info().rss
gepass.compile(sys.argv[2], [sys.argv[3]])
status = dict(line.split(":") for line in open("/proc/self/status"))
print(json.dumps([before, int(status["VmHWM"].split()[0]) * 1024]))
"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    paths = {size: tmp_path_factory.mktemp("ladder") / "model.onnx" for size in (10, SMALL, LARGE)}
    for size, path in paths.items():
        onnx.save(ladder(size), path)
    return paths


@pytest.fixture
def rules(tmp_path):
    def write(text):
        (tmp_path / "rules.ge").write_text(text)
        return tmp_path / "rules.ge"

    return write


def memory(models, size, rules):
    """Resident bytes before a compile and at its peak, in a new process that has its imports."""
    if sys.platform != "linux":
        pytest.skip("reads the peak resident memory from /proc")
    command = [sys.executable, "-c", CHILD, models[10], models[size], rules]
    return json.loads(subprocess.check_output(command))


def test_a_pattern_against_the_onnxscript_rewriter(benchmark, figure, models, rules):
    import onnx_ir
    from onnxscript.rewriter import pattern

    path = rules("rule r { match a: Add -> b: Relu -> c: Tanh  fuse a, b, c }")
    found = []
    rewriter = pattern.RewriteRuleSet(
        [
            pattern.RewriteRule(
                lambda op, x, y: op.Tanh(op.Relu(op.Add(x, y))),
                lambda op, x, y: x,
                # Refusing each match leaves the peer with the matching alone.
                lambda context, **_: bool(found.append(None)),
            )
        ]
    )
    peer_model, ratios = onnx_ir.load(models[LARGE]), []

    def both():
        found.clear()
        start = time.perf_counter()
        rewriter.apply_to_model(peer_model)
        peer = time.perf_counter() - start
        report = gepass.compile(models[LARGE], [path]).report()
        assert report["rules"][0]["matches"] == len(found) == LARGE // 10
        ratios.append(peer / report["seconds"]["rules"])

    benchmark.pedantic(both, rounds=LEAST_ROUNDS)
    figure("a three-node pattern, times as fast as onnxscript", ratios, ">= 3")


def test_compile_against_loading_with_onnx_ir(race, figure, models, rules):
    import onnx_ir

    path = rules(POLICIES["one scope"])
    ratios = race(
        lambda: gepass.compile(models[LARGE], [path]),
        lambda: onnx_ir.load(models[LARGE]),
        rounds=LEAST_ROUNDS,
    )
    figure("compile, times onnx-ir's load", inverses(ratios), "<= 3")
    figure("compile, peak resident MB", memory(models, LARGE, path)[1] // 10**6, "< 1000")


def test_the_shipped_rules_against_loading_with_onnx_ir(race, figure, models):
    import onnx_ir

    ratios = race(
        lambda: gepass.compile(models[LARGE]),
        lambda: onnx_ir.load(models[LARGE]),
        rounds=LEAST_ROUNDS,
    )
    figure("compile under the shipped rules, times onnx-ir's load", inverses(ratios), "<= 5")


@pytest.mark.parametrize("policy", POLICIES)
def test_ten_times_the_nodes(benchmark, figure, models, rules, policy):
    path, ratios = rules(POLICIES[policy]), []

    def seconds(size):
        gc.collect()
        start = time.perf_counter()
        plan = gepass.compile(models[size], [path])
        elapsed = time.perf_counter() - start
        assert max(rule["applied"] for rule in plan.report()["rules"]) >= size // 10
        return elapsed

    def both():
        ratios.append(seconds(LARGE) / statistics.median(seconds(SMALL) for _ in range(3)))

    benchmark.pedantic(both, rounds=LEAST_ROUNDS)
    small, large = (memory(models, size, path) for size in (SMALL, LARGE))
    figure(f"{policy}: time for 10x the nodes", ratios, "<= 13")
    figure(f"{policy}: added memory", (large[1] - large[0]) / (small[1] - small[0]), "<= 13")


def test_check_against_importing_onnx(race, tmp_path):
    # Both sides run from compiled bytecode, as an installed package does.
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(tmp_path)}

    def python(*arguments):
        def run():
            subprocess.run([sys.executable, *arguments], env=env, check=True, capture_output=True)

        run()
        return run

    race(python("-m", "gepass", "check", *default_rules()), python("-c", "import onnx"), goal=1)
