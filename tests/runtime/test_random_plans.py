"""A rule cannot break the model. `GEPASS_SEEDS=0:5000` tries more seeds."""

import os

import numpy as np
import pytest

from gepass.verify import check_plan
from tests.support.plans import compile_text
from tests.support.random_models import RandomModel
from tests.support.stock import assert_same, stock_session, stock_values


@pytest.mark.parametrize("seed", range(*map(int, os.getenv("GEPASS_SEEDS", "0:40").split(":"))))
def test_any_policy_gives_onnx_runtimes_values_and_a_legal_plan(seed):
    case = RandomModel(seed)
    session = stock_session(case.model)
    with compile_text(case.model, case.policy()) as plan:
        check_plan(plan._plan, plan._lowered, plan._registry)
        runs = [(feeds, plan.run(feeds)) for feeds in (case.feeds() for _ in range(3))]
        assert plan.stats()["live_bytes"] == 0
    for feeds, outputs in runs:
        expected = stock_values(session, feeds)
        scale = max(1, *(np.abs(value).max() for value in expected.values()))
        assert_same(outputs, expected, 1e-4 * scale)
