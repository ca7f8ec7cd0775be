"""What a cut in every layer costs: Softmax is forbidden on a stand-in NPU, which the CPU runs."""

import pytest

from gepass.support.shipped import default_rules
from gepass.verify import verify_values
from tests.benchmarks.test_running import sides
from tests.support.models import real_inputs, real_model

pytestmark = pytest.mark.bench

POLICY = """
engine npu { backend = "ort", cost = 1, memory = "npu" }
rule no_softmax { match n: Softmax  forbid n on npu }
"""


@pytest.mark.parametrize("others", ["alone", "with the shipped rules"])
@pytest.mark.parametrize(
    ("name", "length", "past"),
    [("minilm", 128, 0), ("minilm_qdq", 128, 0), ("smollm2", 16, 0), ("smollm2", 1, 16)],
)
def test_softmax_off_the_npu(race, tmp_path, name, length, past, others):
    policy, feeds = tmp_path / "npu.ge", real_inputs(name, length, past=past)
    policy.write_text(POLICY)
    rules = [policy] if others == "alone" else [policy, *default_rules()]

    def check(plan, actual, expected):
        verify_values(plan._plan, plan._executor, feeds)

    race(*sides(real_model(name), feeds, check, rules), goal=0.8, rounds=25)
