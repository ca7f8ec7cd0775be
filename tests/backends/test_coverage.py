"""What each engine takes agrees with stock ONNX Runtime, by the survey."""

from contextlib import closing

import numpy as np
import pytest

from gepass.backends.host.engine import HostEngine
from gepass.backends.native.trace.ops import OPS
from gepass.backends.openvino.coverage import Limit
from gepass.ir import EngineSpec
from gepass.targets.onnx.reader import read_onnx
from tests.support.onnx_nodes import assert_same, launch, on_stock, one_node
from tests.support.openvino_engine import needs_openvino, openvino
from tests.support.stock import wrong_in_older_stock
from tests.support.survey.forms import seeds
from tests.support.survey.search import survey
from tests.support.survey.subjects import SUBJECTS
from tests.support.survey.tables import contradictions, entry, wrong_values
from tests.support.survey.trials import Runner

SHARDS = 4
ENGINES = ["host", pytest.param("openvino", marks=needs_openvino)]
HOST = HostEngine(EngineSpec("host", "host"), 1)


@pytest.mark.conformance
@needs_openvino
@pytest.mark.parametrize("shard", range(SHARDS))
def test_what_the_table_of_openvino_covers_agrees_with_stock(shard):
    """OpenVINO compiles slowly, so it gets the survey's seeds alone."""
    found, count = [], 0
    with closing(Runner("openvino")) as runner:
        for op, listed in list(SUBJECTS["openvino"].coverage.ops.items())[shard::SHARDS]:
            trials = list(filter(None, map(runner.trial, seeds()[op][:6])))
            count += len(trials)
            found += contradictions(listed, trials)
    assert not found, "\n".join(found)
    assert count > 100


@pytest.mark.conformance
@wrong_in_older_stock("has other values at the edges", (1, 32))
@pytest.mark.parametrize("shard", range(SHARDS))
def test_what_host_runs_without_onnx_runtime_agrees_with_stock(shard):
    with closing(Runner("host")) as runner:
        trials = [t for op in list(seeds())[shard::SHARDS] for t in survey(runner, op, 1, rounds=0)]
    assert list(wrong_values(trials)) == []
    assert sum(not trial.fault for trial in trials) > 0.9 * len(trials) > 100


@pytest.mark.conformance
@wrong_in_older_stock("has other values at the edges", (1, 32))
@pytest.mark.parametrize("shard", range(SHARDS))
def test_what_native_does_not_hand_over_agrees_with_stock(shard):
    ops = [op for _, op in OPS if op in seeds()][shard::SHARDS]
    with closing(Runner("native")) as runner:
        trials = [trial for op in ops for trial in survey(runner, op, 1, rounds=0)]
    assert list(wrong_values(trials)) == []
    assert sum(not trial.fault for trial in trials) > 0.9 * len(trials) > 300


@pytest.mark.conformance
def test_the_survey_draws_fractional_attributes_on_integers():
    with closing(Runner("reference")) as runner:
        covered = entry(survey(runner, "Shrink", 1, rounds=0))["covered"].split()
    assert {"bias=fraction/int8", "lambd=fraction/uint32"} <= set(covered)


@pytest.mark.conformance
def test_the_survey_finds_known_faults():
    with closing(Runner("reference")) as runner:
        roi_align, maximum = (survey(runner, op, 1) for op in ("RoiAlign", "ReduceMax"))
    assert "opset=10" not in entry(roi_align)["covered"].split()
    listed = entry(maximum)
    assert listed["limits"]["float32"] == "inf"
    assert not any(contradictions(listed, maximum))
    assert any(contradictions(listed | {"limits": {}}, maximum))


@pytest.mark.conformance
@pytest.mark.parametrize("shard", range(SHARDS))
def test_inferred_shapes_are_those_that_stock_gives(shard):
    with closing(Runner("inference")) as runner:
        forms = [form for op in list(seeds())[shard::SHARDS] for form in seeds()[op][:12]]
        trials = [runner.trial(form.varied(dynamic=on)) for form in forms for on in (False, True)]
    assert sum(map(bool, trials)) > 200
    assert [f"{trial.form}: {trial.fault}" for trial in trials if trial and trial.fault] == []


@pytest.fixture(params=ENGINES)
def engine(request):
    return HOST if request.param == "host" else openvino()


def signs(*shape):
    return np.random.default_rng(shape).choice(np.float32([-1, 1]), shape)


@pytest.mark.parametrize(
    ("op", "inputs", "settings"),
    [
        ("MatMul", [signs(64, 11), signs(11)], {}),
        ("MatMul", [signs(64, 11), signs(11).tolist()], {}),
        ("Gemm", [signs(1, 40), signs(64, 40)], {"transB": 1}),
        ("Einsum", [signs(64, 40), signs(40)], {"equation": "ij,j->i"}),
        ("ConvTranspose", [signs(1, 8, 40), signs(8, 2, 5)], {}),
        ("ReduceSum", [signs(64, 40), [1]], {}),
    ],
)
def test_partial_sums_overflow_where_those_of_stock_do(engine, op, inputs, settings):
    """The terms are exact, and any two of one sign overflow, so only their order decides."""
    model, feeds = one_node(op, [inputs[0] * np.float32(2**127), *inputs[1:]], **settings)
    graph = read_onnx(model)
    assert engine.supports(graph.nodes[0])
    assert_same(launch(engine, graph, feeds), on_stock(model, feeds))


@pytest.mark.parametrize(
    ("values", "admitted"),
    [([-3, 2], 3), ([1, -33], 2), ([np.inf], 1), ([1, np.nan], 0), ([], 0)],
)
def test_limits(values, admitted):
    limits = [Limit(magnitude, empty=False) for magnitude in (32, 1e308, np.inf)]
    assert sum(limit.admits(np.float32(values)) for limit in limits) == admitted
