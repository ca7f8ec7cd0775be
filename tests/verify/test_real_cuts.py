"""Cuts through real models, with inputs that gepass makes up."""

import pytest

from gepass.lowering import steps
from gepass.verify import sample_inputs, verify_values
from tests.support.models import real_model
from tests.support.plans import compile_text
from tests.support.policies import NPU

pytestmark = pytest.mark.models

NO_SOFTMAX = NPU + "rule no_softmax { match n: Softmax  forbid n on npu }\n"


def verdict(plan):
    return verify_values(plan._plan, plan._executor, sample_inputs(plan._plan.graph))


def test_a_decoder_with_a_cache_verifies_and_transposes_its_embedding_in_the_last_kernel():
    with compile_text(real_model("smollm2"), NO_SOFTMAX) as plan:
        assert not verdict(plan).by_kernel
        launched = [s.kernel for s in plan._lowered.root.main if isinstance(s, steps.Launch)]
        (turn,) = (
            n for n in plan._plan.graph.nodes if n.op == "Transpose" and n.inputs[0].is_const
        )
        assert plan._plan.kernel_of[turn] is launched[-1]


def test_a_quantised_model_keeps_stocks_values_and_only_whole_numbers_leave_the_npu():
    rules = 'import "gepass:quantised_units.ge"\n' + NO_SOFTMAX
    with compile_text(real_model("minilm_qdq"), rules) as plan:
        assert plan.report()["diagnostics"] == []
        assert {copy.tensor.dtype for copy in plan._plan.copies} == {"int8"}
        assert verdict(plan).summary.startswith("the values match stock ONNX Runtime's (")
